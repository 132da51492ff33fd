"""Lets a world run on a real backend, seen through one of the tests' stores."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from clocks import ClockedDisk
from faults.folder_image import FolderImage
from faults.memory import File
from faults.world import FAST_FOLDER, RealTime, Time
from mefpub import open_target
from servers.store import FolderStore

_UNWATCHED = (".mefpub-stage", ".mefpub-lease")


class RealStore:
    def __init__(self, store):
        self.store = store
        self.url, self.time, self.plugins = store.url, RealTime(), ()
        for name in self._paths():
            store.remove(name)

    def _paths(self):
        if not isinstance(self.store, FolderStore):
            return self.store.all_names()
        start = len(str(self.store.folder)) + 1
        return sorted(f"{at}/{name}"[start:] for at, _, names in os.walk(self.store.folder) for name in names)

    def connector(self, drained):
        target = open_target(self.url, options=self.store.options, drained=drained, plugins=self.plugins)
        return target.connection._make_backend

    def snapshot(self):
        return {
            name: File(self.store.get(name), self.store.mtime(name) if name.startswith("lst_") else 0)
            for name in self._paths()
            if not name.startswith(_UNWATCHED)
        }

    def put(self, name, data):
        self.store.put(name, data)

    def remove(self, name):
        self.store.remove(name)

    def leftovers(self):
        return [
            name for name in self.store.all_names() if name.startswith((".mefpub-stage", ".mefpub-aside"))
        ]


class Bucket(RealStore):
    """Looked at with one listing, and a read only of what is new."""

    def __init__(self, store):
        super().__init__(store)
        self._contents = {}

    def snapshot(self):
        store, files = self.store, {}
        for entry in store.client.list_objects_v2(Bucket=store.bucket).get("Contents", ()):
            name, version = entry["Key"].removeprefix(store.prefix), entry["ETag"]
            if not name.startswith(_UNWATCHED):
                if version not in self._contents:
                    self._contents[version] = store.get(name)
                mtime = entry["LastModified"].timestamp() if name.startswith("lst_") else 0
                files[name] = File(self._contents[version], mtime)
        return files


class Disk(RealStore):
    """The local backend, with mtimes that follow the world's time."""

    def __init__(self, store):
        super().__init__(store)
        self.url, self.time = f"clocked://{store.folder}", Time()
        self.plugins = [ClockedDisk(self.time)]

    def checkpoint(self):
        return FolderImage(self.store.folder).restore

    def state(self):
        image = FolderImage(self.store.folder)
        return sorted(image.files.items()), sorted(image.folders)


@contextmanager
def fast_disk():
    with tempfile.TemporaryDirectory(dir=FAST_FOLDER) as folder:
        yield Disk(FolderStore(Path(folder)))
