"""Keeps the target's receipts and the ledger's copy of them in step, under the lease."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta

from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MefName
from mefpub.formats.receipts import Answer, DayReceipts, Receipt
from mefpub.ledger.pruned import PrunedDays
from mefpub.ledger.receipts import ReceiptTables
from mefpub.ledger.rows import State
from mefpub.publish.session import Session
from mefpub.receipts.pruned import differing, recall_receipts, without_rows
from mefpub.receipts.store import (
    StoredReceipts,
    by_filing_day,
    day_of_path,
    read_answers,
    unreadable_finding,
    write_answers,
)

# A day's files are merged at this many. More would slow a statement, and fewer a poll.
_MOST_FILES = 8


class ReceiptRecord:
    def __init__(self, session: Session) -> None:
        self._session, self._target, self._ledger = session, session.target, session.ledger
        self.tables = ReceiptTables(session.ledger)
        self.tables.create()

    @property
    def is_current(self) -> bool:
        """Whoever else had the lease has caused a reconcile, which changes this time."""
        return self.tables.totals.copied_at == self._ledger.header.reconciled_at

    def catch_up(self) -> list[Finding]:
        """Copy the files that the ledger lacks, and restore what the target has lost."""
        stored, copied = StoredReceipts(self._target), set(self.tables.stored_paths())
        gone = copied.difference(*stored.paths.values())
        findings: list[Finding] = []
        counted, last_time = set(map(day_of_path, copied)), self.tables.totals.last_time or 0
        for filed, paths in stored.paths.items():
            if new := [path for path in paths if path not in copied]:
                read, errors = self._read(new)
                findings += (unreadable_finding(self._target, path, str(e)) for path, e in errors.items())
                with self._ledger.transaction():
                    self._copy(read, last_time if filed in counted else 0)
                    self.tables.note_stored(path for path in new if path not in errors)
                self._session.lease.keep()
        recall_receipts(self._target, self._ledger, self.tables.recalled())
        if gone:
            self._restore(stored, {day for path in gone if (day := day_of_path(path))})
            self.tables.note_stored((), gone)
        for old, paths in stored.paths.items():
            if len(paths) > 1 and old < self._session.lease.calendar.today - timedelta(days=2):
                self._merge(old, 2)
        self.tables.note_copied(self._ledger.header.reconciled_at)
        return findings

    def add(self, answers: Mapping[str, Sequence[Answer]]) -> None:
        """First on the target, so that the ledger never has an answer that would not outlive it."""
        for day, names in sorted(by_filing_day(answers).items()):
            recall_receipts(self._target, self._ledger, names)
            self.tables.note_copied(None)
            path = self._write(day, own := {name: answers[name] for name in names})
            with self._ledger.transaction():
                self.tables.add(own)
                self.tables.watch([name for name in names if own[name][-1].status != "accepted"])
                self.tables.note_stored([path])
            self._merge(day, _MOST_FILES)
            self.tables.note_copied(self._ledger.header.reconciled_at)

    def _copy(self, read: DayReceipts, counted_until: float) -> None:
        """The receipts of pruned MEFs only pass through, for the totals, unless they are findings.

        A merged file brings them again, also for MEFs that have rows again, and they must count once.
        """
        passed: dict[str, Receipt] = {}
        for receipts in in_groups(read.receipts()):
            answers = {each.name: each.answers for each in receipts}
            pruned = without_rows(self._ledger, answers)
            again = {
                name: counted
                for name in PrunedDays(self._ledger).among(answers)
                if (counted := [each for each in answers[name] if each.time <= counted_until])
            }
            self.tables.restore(again)
            self.tables.add(answers)
            self.tables.forget(list(pruned))
            passed.update((each.name, each) for each in receipts if each.name in pruned)
            self._watch_unknown(list(answers))
        if passed:
            recall_receipts(self._target, self._ledger, differing(self._target, self._ledger, passed))

    def _watch_unknown(self, names: Sequence[str]) -> None:
        """A MEF below all of the ledger's may be on a report that was archived."""
        states = self._ledger.states(names)
        receipts = self.tables.of(name for name in names if states.get(name) != State.DELIVERED)
        mefs = [MefName.parse(name) for name, each in receipts.items() if not each.is_accepted]
        for span in self._ledger.coverage_outline(0):
            self.tables.watch([mef.text for mef in mefs if mef and mef.gtcs.max_gtc >= span.min_gtc])

    def _read(self, paths: Sequence[str]) -> tuple[DayReceipts, dict[str, Exception]]:
        found = read_answers(self._target, paths)
        groups = [group for each in found.values() if isinstance(each, list) for group in each]
        return DayReceipts(groups), {
            path: each for path, each in found.items() if isinstance(each, Exception)
        }

    def _write(self, day: date, answers: Mapping[str, Sequence[Answer]]) -> str:
        self._session.lease.check()
        return write_answers(self._target, day, answers)

    def _merge(self, day: date, least: int) -> None:
        paths = self.tables.stored_paths(f"{self._target.control.layout.receipts}/{day.isoformat()}")
        if len(paths) < least:
            return
        receipts, errors = self._read(paths)
        if len(paths := [path for path in paths if path not in errors]) > 1:
            merged = self._write(day, {each.name: each.answers for each in receipts.receipts()})
            self._target.control.writable_filesystem.rm(paths)
            self.tables.note_stored([merged], paths)

    def _restore(self, stored: StoredReceipts, days: set[date]) -> None:
        """Mostly another publisher has merged these days' files, and nothing is lacking."""
        wanted: dict[date, list[str]] = {day: [] for day in sorted(days)}
        for names in in_groups(self.tables.names()):
            for day, own in by_filing_day(names).items():
                wanted.get(day, []).extend(own)
        for day, names in wanted.items():
            there = {each.name: each for each in stored.read(day).receipts()}
            lacking = {n: each.answers for n, each in self.tables.of(names).items() if each != there.get(n)}
            if lacking:
                self.tables.note_stored([self._write(day, lacking)])
