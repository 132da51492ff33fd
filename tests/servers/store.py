"""An empty target, with a way to its files that does not go through mefpub."""

import os


class Store:
    url: str
    options: dict
    can_set_mtime = False

    def settings(self, **more):
        """A `[targets.NAME]` table for this store."""
        return {"url": self.url, "options": self.options, **more}

    def all_names(self):
        """Every file directly in the target, mefpub's own included, sorted."""
        raise NotImplementedError

    def names(self, prefix=""):
        return [name for name in self.all_names() if name.startswith(prefix) and not name.startswith(".")]

    def get(self, name):
        raise NotImplementedError

    def put(self, name, data, mtime=None):
        raise NotImplementedError

    def remove(self, name):
        raise NotImplementedError

    def mtime(self, name):
        raise NotImplementedError


class FolderStore(Store):
    """A directory on this machine, reached directly or through a server."""

    can_set_mtime = True

    def __init__(self, folder, url=None, options=None):
        self.folder = folder
        self.url = url or str(folder)
        self.options = options or {}
        folder.mkdir(parents=True, exist_ok=True)

    def all_names(self):
        return sorted(os.listdir(self.folder))

    def get(self, name):
        return (self.folder / name).read_bytes()

    def put(self, name, data, mtime=None):
        (self.folder / name).write_bytes(data)
        if mtime is not None:
            os.utime(self.folder / name, (mtime, mtime))

    def remove(self, name):
        (self.folder / name).unlink()

    def mtime(self, name):
        return (self.folder / name).stat().st_mtime
