"""A consumer that takes each MEF as soon as it shows, and keeps every copy that it got."""

import gzip
import re
import threading
import zlib

from servers.store import FolderStore


def events_in(content):
    try:
        return re.findall(rb"<id>(.*?)</id>", gzip.decompress(content))
    except (OSError, EOFError, zlib.error):
        return []


class Consumer:
    def __init__(self, *, waits_for_whole):
        self._waits_for_whole = waits_for_whole
        self.rejected = set()
        """The MEFs that it saw in part and did not take, on a server that writes them in place."""
        self.taken = []
        """Each name with its content, once for each time that it showed."""
        self.names = set()
        self.lock = threading.Lock()
        """Held while the server is down. A delete with no reply would leave the consumer itself in doubt."""
        self.wake = threading.Event()
        self.error = None
        self._ended = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self, store, folder):
        self._store, self._own = store, folder / "taken"
        self._thread.start()

    def stop(self):
        self._ended = True
        self.wake.set()
        self._thread.join()

    def drain(self):
        with self.lock:
            names = self._store.names("mef_")
        for name in names:
            with self.lock:
                try:
                    content = self._take(name)
                except FileNotFoundError:
                    continue
                self.taken.append((name, content))
                self.names.add(name)

    def discard_if_partial(self, path):
        """For a file that nobody is still writing."""
        if not events_in(path.read_bytes()):
            self.rejected.add(path.name)
            path.unlink()

    def has(self, name):
        """The answer to an operator, who may ask only about a file that mefpub has named."""
        return name in self.names

    def _take(self, name):
        if isinstance(self._store, FolderStore):
            return (self._store.folder / name).replace(self._own).read_bytes()
        content = self._store.get(name)
        if self._waits_for_whole and not events_in(content):
            self.rejected.add(name)
            raise FileNotFoundError(name)
        self._store.remove(name)
        return content

    def _run(self):
        try:
            while not self._ended:
                self.wake.wait(1)
                self.wake.clear()
                self.drain()
        except Exception as error:
            self.error = error
