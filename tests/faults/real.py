"""Lets a world run on a real backend, seen through one of the tests' stores."""

from clocks import ClockedDisk
from faults.memory import File
from faults.world import RealTime, Time
from mefpub import open_target
from servers.store import FolderStore


class RealStore:
    def __init__(self, store):
        self.store = store
        self.url, self.time, self.plugins = store.url, RealTime(), ()
        for name in self._paths():
            store.remove(name)

    def _paths(self):
        if not isinstance(self.store, FolderStore):
            return self.store.all_names()
        folder = self.store.folder
        return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())

    def connector(self, drained):
        target = open_target(self.url, options=self.store.options, drained=drained, plugins=self.plugins)
        return target.connection._make_backend

    def snapshot(self):
        return {
            name: File(self.store.get(name), self.store.mtime(name) if name.startswith("lst_") else 0)
            for name in self._paths()
            if not name.startswith((".mefpub-stage", ".mefpub-lease"))
        }

    def put(self, name, data):
        self.store.put(name, data)

    def remove(self, name):
        self.store.remove(name)

    def leftovers(self):
        return [
            name for name in self.store.all_names() if name.startswith((".mefpub-stage", ".mefpub-aside"))
        ]


class Disk(RealStore):
    """The local backend, with mtimes that follow the world's time."""

    def __init__(self, store):
        super().__init__(store)
        self.url, self.time = f"clocked://{store.folder}", Time()
        self.plugins = [ClockedDisk(self.time)]
