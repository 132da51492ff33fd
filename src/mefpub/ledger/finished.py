"""The spool files that were found finished since the last full reconcile, in a file beside the ledger.

A routine pass does not look at them again. Nothing is lost with that file.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mefpub.ledger.database import Ledger
from mefpub.spool.folder import LARGE_SPOOL, MOST_REMEMBERED, mef_names

_VERSION = 1
_END = "end"


def names_file(ledger: Path) -> Path:
    return ledger.with_suffix("").with_suffix(".finished")


class FinishedNames:
    """For one listing, under the ledger's lock."""

    def __init__(self, ledger: Ledger, file: Path, spool: Path) -> None:
        self._ledger, self._file, self._spool = ledger, file, spool
        header = ledger.header
        self._stamp = f"{_VERSION} {header.id} {header.reconciled_at!r} {str(spool.absolute())!a}"
        self._text = self._read()
        self._added: list[str] = []

    def others(self) -> Iterator[str]:
        """The names of the spool's other MEFs, whatever their times."""
        known = set(self._text.split("\n"))
        if self._text:
            known -= self._ledger.open_names()
        return mef_names(self._spool, but=known)

    def add(self, names: list[str]) -> None:
        if len(self._added) < MOST_REMEMBERED:
            self._added += names

    def save(self) -> None:
        with suppress(OSError):
            if len(self._added) >= LARGE_SPOOL and self._text.count("\n") < MOST_REMEMBERED:
                # No sync, since a file that a crash has cut short lacks its last line.
                self._file.write_text("\n".join((self._stamp, self._text, *self._added, _END)))
            elif not self._text:
                self._file.unlink(missing_ok=True)

    def _read(self) -> str:
        try:
            stamp, _, rest = self._file.read_text().partition("\n")
        except (OSError, ValueError):
            return ""
        return rest.removesuffix(f"\n{_END}") if stamp == self._stamp and rest.endswith(f"\n{_END}") else ""
