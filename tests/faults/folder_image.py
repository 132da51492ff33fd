"""All that a local folder holds at one moment."""

import os


class FolderImage:
    def __init__(self, folder):
        self._folder, self.files, self.folders = folder, {}, set()
        for at, _, names in os.walk(folder):
            self.folders.add(at)
            for name in names:
                with open(f"{at}/{name}", "rb", buffering=0) as file:
                    self.files[file.name] = file.read(), os.fstat(file.fileno()).st_mtime_ns

    def restore(self):
        now = FolderImage(self._folder)
        for path in now.files.keys() - self.files.keys():
            os.unlink(path)
        for path in sorted(now.folders - self.folders, reverse=True):
            os.rmdir(path)
        for path in sorted(self.folders - now.folders):
            os.mkdir(path)
        for path, (data, _) in self.files.items() - now.files.items():
            with open(path, "wb") as file:
                file.write(data)
        # No ctime can be put back. With a new one for each, every run from here takes the same steps.
        for path, (_, mtime) in self.files.items():
            os.utime(path, ns=(mtime, mtime))
