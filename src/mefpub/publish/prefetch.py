"""Lists and counts new spool files during the waits for connecting and for the lease."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from mefpub.errors import StateError
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.finished import names_file
from mefpub.spool.folder import SpoolFile, mef_names
from mefpub.spool.scanner import Scanner

_MOST_FILES = 10_000
# More might leave the page cache before it is sent.
_MOST_BYTES = 256 * 1024 * 1024
_FIRST_FILES = 1000
_FRESH_SECONDS = 2.0


class Prefetch:
    """It keeps quiet about what is wrong, which the pass finds for itself."""

    def __init__(
        self, spool: Path, ledger: Path, look_at: Callable[[list[str]], Iterable[SpoolFile]], scanner: Scanner
    ) -> None:
        self._look_at, self._scanner = look_at, scanner
        self._files: dict[str, SpoolFile] = {}
        self._bytes = 0
        self._began = time.monotonic()
        names: list[str] = []
        with suppress(StateError), ledger_errors(ledger):
            # By name, and so by time. That is nearly the order of the batches, and needs no parsing.
            names = sorted(_new_names(spool, ledger))
        self._take(names[:_FIRST_FILES])
        self._thread = threading.Thread(target=self._take, args=(names[_FIRST_FILES:],), daemon=True)
        if len(names) > _FIRST_FILES:
            self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def files(self) -> Mapping[str, SpoolFile]:
        """Those that were seen only a moment ago, and so need no second look."""
        self.close()
        return self._files if time.monotonic() - self._began < _FRESH_SECONDS else {}

    def _take(self, names: list[str]) -> None:
        for start in range(0, len(names), _FIRST_FILES):
            counted = []
            for file in self._look_at(names[start : start + _FIRST_FILES]):
                # A newer one may still be growing.
                if file.mtime_ns < (time.time() - _FRESH_SECONDS) * 1e9:
                    self._files[file.name] = file
                if self._bytes < _MOST_BYTES:
                    self._bytes += file.size
                    counted.append(file)
            self._scanner.start(counted)


def _new_names(spool: Path, ledger: Path) -> set[str]:
    if names_file(ledger).exists():
        # Among so many finished files, the first of the listing are not the new ones.
        return set()
    names = set(islice(mef_names(spool), _MOST_FILES))
    if not ledger.exists():
        return names
    with closing(Ledger.for_reading(ledger)) as opened:
        return names - opened.states(list(names)).keys()
