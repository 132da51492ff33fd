"""A consumer that takes each MEF as soon as it shows, and keeps every copy that it got."""

import gzip
import hashlib
import re
import threading
import zlib
from collections import Counter
from contextlib import suppress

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
        self.announced, self.early = Counter(), set()
        """How often each MEF's done file has shown, and the MEFs whose done files showed before them."""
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
            with self.lock, suppress(FileNotFoundError):
                self._receive(name)

    def discard_if_partial(self, path):
        """For a file that nobody is still writing."""
        if not events_in(path.read_bytes()):
            self.rejected.add(path.name)
            path.unlink()

    def has(self, name):
        """The answer to an operator, who may ask only about a file that mefpub has named."""
        return name in self.names

    def _receive(self, name):
        self.taken.append((name, self._take(name)))
        self.names.add(name)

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


class PartnerConsumer(Consumer):
    """It decrypts each MEF with GnuPG, and compares it with its done file."""

    def __init__(self, gpg, *, waits, mode):
        super().__init__(waits_for_whole=False)
        self._gpg, self._waits, self._mode = gpg, waits, mode
        self._lines = {}

    def has(self, name):
        """A whole file that only waits for its done file counts."""
        with self.lock, suppress(FileNotFoundError, AssertionError):
            return super().has(name) or bool(self._gpg.decrypt(self._store.get(f"{name}.gpg")))
        return False

    def _receive(self, name):
        if not name.endswith(".done"):
            return None if self._waits else self._receive_mef(name)
        path = name.removesuffix(".done")
        mef = path.removesuffix(".gpg")
        # A direct upload may still be writing it.
        if self._waits and not self._store.get(name).endswith(b"\n"):
            return None
        line = self._take(name)
        with suppress(FileNotFoundError):
            self._receive_mef(path)
        if mef not in self._lines:
            self.early.add(mef)
            return None
        assert line == self._lines[mef], f"{name} has {line}"
        self.announced[mef] += 1

    def _receive_mef(self, path):
        message, name = self._take(path), path.removesuffix(".gpg")
        content, signer = self._gpg.decrypt(message)
        assert signer, f"{path} is not signed"
        self._lines[name] = f"{hashlib.sha256(message).hexdigest()}  {path}\n".encode()
        self.taken.append((name, content))
        self.names.add(name)

    def _take(self, name):
        content = super()._take(name)
        assert not self._mode or self._own.stat().st_mode & 0o777 == self._mode, f"{name} has another mode"
        return content
