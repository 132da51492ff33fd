"""Corrected transactions. Each lies beside the tree's files, which keep the invalid one as it came."""

import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from mefpub.backend import Transaction
from mefpub.errors import StateError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange
from mefpub.generate.validity import EventCheck
from mefpub.system import disk
from mefpub.tree.locks import names_lock, own_folder
from mefpub.tree.record_layout import decode_transaction
from mefpub.tree.runs import (
    joined,
)
from mefpub.tree.store import EventStore

_STEM = "corrected-"


class Corrections:
    def __init__(self, store: EventStore) -> None:
        self.check = EventCheck(store.config.events, store.plugins)
        self._root = store.root

    def applied(self, stored: Transaction) -> Transaction:
        """The correction of an invalid transaction, or else that transaction."""
        path = self._path(stored)
        try:
            return decode_transaction(path.read_bytes())
        except FileNotFoundError:
            return stored
        except ValueError as error:
            raise StateError(f"{path}: is damaged ({error}); remove it and correct that GTC again") from None

    def accepts(self, stored: Transaction, new: Transaction) -> bool:
        """Whether `new` corrects `stored`. A valid correction is final, since it may have been sent."""
        if not self.check.fault(stored.events):
            return False
        current = self.applied(stored).events
        return current == new.events or self.check.fault(current) is not None

    def add(self, stored: Transaction, new: Transaction) -> None:
        with names_lock(self._root):
            disk.replace_file(self._path(stored), msgspec.json.encode(new) + b"\n")

    def _path(self, stored: Transaction) -> Path:
        # The checksum keeps it from being applied to another sequence's transaction.
        return own_folder(self._root) / f"{_STEM}{stored.gtc}-{zlib.crc32(joined(stored.events)):08x}.json"


def correction_times(root: Path) -> list[tuple[str, int]]:
    """Changes whenever a correction is stored."""
    return sorted((path.name, os.stat(path).st_mtime_ns) for path in own_folder(root).glob(f"{_STEM}*.json"))


def invalid_events(gtcs: Iterable[GtcRange], causes: Mapping[int, str], *, then: str = "") -> list[Finding]:
    """A finding for each transaction that has a cause, and one for all the rest."""
    findings = [_invalid_event(gtc, cause, then) for gtc, cause in causes.items()]
    if more := sum(each.width for each in gtcs) - len(causes):
        message = (
            f"{more:,} more transactions are kept out of the MEFs, and are named once those are corrected; "
            "if the events are valid in another format, set format under [events]"
        )
        findings.append(Finding("invalid-event", message))
    return findings


def _invalid_event(gtc: int, cause: str, then: str) -> Finding:
    gtcs = f"--from {gtc} --to {gtc}"
    return Finding(
        "invalid-event",
        f"the transaction with GTC {gtc} is kept out of the MEFs: {cause}; run "
        f"`mefpub stream read {gtcs} > corrected.jsonl`, correct the events in that file, and run "
        f"`mefpub stream fill --log corrected.jsonl {gtcs}`{then}",
    )
