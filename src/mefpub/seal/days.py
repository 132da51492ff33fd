"""A day's report beside its last seal and the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from mefpub.formats.names import ReportName
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Record
from mefpub.report.changes import Changes, Counts, report_of
from mefpub.report.index import Index
from mefpub.seal.digests import as_sent, counted_events, is_first_hand, was_committed_here
from mefpub.seal.document import FileDigest, Seal, SealedMef, sha256


@dataclass(frozen=True)
class Day:
    name: ReportName
    report: bytes | None
    """None if there is no such file."""
    counts: Counts
    sealed: Seal | None
    ledger: Ledger
    index: Index

    @property
    def date(self) -> date:
        return self.name.day

    @cached_property
    def records(self) -> Mapping[str, Record]:
        return self.ledger.records(list({*self.counts, *self.sealed_counts}))

    @cached_property
    def sealed_counts(self) -> Counts:
        return self.sealed.counts if self.sealed else {}

    @cached_property
    def changes(self) -> Changes:
        return Changes.between(self.sealed_counts, self.counts)

    @property
    def digest(self) -> FileDigest | None:
        return None if self.report is None else FileDigest(sha256(self.report), str(self.name))

    @property
    def is_as_sealed(self) -> bool:
        return self.sealed is not None and self.sealed.report == self.digest

    def was_published(self, mef: str) -> bool:
        """Whether anything but a report line says so."""
        return (mef in self.records and is_first_hand(self.records[mef])) or self.index.is_named(mef)

    @property
    def has_only_grown(self) -> bool:
        """Since its last seal, the report has changed only in the ways in which a publisher changes it."""
        assert self.sealed
        changes, before = self.changes, self.sealed.report
        if changes.removed or changes.recounted or self.counts == self.sealed_counts:
            return False
        # Another program's lines are kept as they are, so such a report cannot be made again to compare.
        was_ours = before is None or before.sha256 == sha256(report_of(self.sealed_counts))
        return all(map(self.was_published, changes.added)) and (
            not was_ours or self.report == report_of(self.counts)
        )

    def with_ledger_counts(self, counts: Counts) -> dict[str, int | None]:
        """What the ledger counted itself stands, so that an edit on the open day is not sealed."""
        rows = {name: counted_events(row) for name, row in self.records.items()}
        return {name: events if rows.get(name) is None else rows[name] for name, events in counts.items()}

    @cached_property
    def resent(self) -> dict[str, SealedMef]:
        """The sealed MEFs that have been sent again since, as other bytes or to another path."""
        if self.sealed is None:
            return {}
        made = self.sealed.made
        newer = (row for row in self.records.values() if was_committed_here(row) and (row.time or 0) >= made)
        sent = {mef.name: mef for mef in map(as_sent, newer) if mef}
        return {
            old.name: new
            for old in self.sealed.mefs
            if (new := sent.get(old.name)) and (new.sha256, new.file) != (old.sha256, old.file)
        }
