"""The ledger, the lease and the journal of one pass, written in the order that keeps them in step."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from mefpub.errors import DamagedFileError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Entry
from mefpub.ledger.database import Ledger
from mefpub.ledger.journal import journal_of
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.report.daily import update_report
from mefpub.report.tally import Tally
from mefpub.storage.journal import Journal
from mefpub.storage.lease import Lease
from mefpub.storage.target import Target


@dataclass(frozen=True)
class Books:
    lease: Lease
    ledger: Ledger
    tally: Tally
    journal: Journal

    @property
    def target(self) -> Target:
        return self.lease.target

    @property
    def quoted_name(self) -> str:
        """The target, as a command takes it."""
        return shlex.quote(self.target.name)

    @property
    def has_forced_commits(self) -> bool:
        """The journal names a commit that no report line can show to have ended."""
        journal = self.journal.record
        return journal is not None and any(entry.forced for entry in journal.committing)

    def advance(self, records: Sequence[Record]) -> None:
        """Save records as a step that the target also shows, which proves that the lease is still ours.

        A backup of the ledger from before the step then no longer matches the target, and is rebuilt. So
        this comes before any MEF is made visible, and before a committing MEF's staged copy is removed.
        A drained target shows the step in its journal, and any other in its lease.
        """
        journal = self.journal.record
        standing = self.ledger.standing.advanced(journal.ledger if journal else self.lease.record.ledger)
        with self.ledger.transaction():
            self.ledger.save(records)
            self.ledger.save_standing(standing)
        if self.target.settings.drained:
            self.journal.write(journal_of(self.ledger))
        else:
            self.lease.advance(standing.mark)

    def record_delivered(
        self, records: Sequence[Record], evidence: Evidence | None = Evidence.ANSWERED, *, sent: bool = True
    ) -> None:
        if not records:
            return
        now = self.target.clock.time()
        for record in records:
            record.state, record.time, record.evidence = State.DELIVERED, now, evidence
            record.token = record.target_time = record.note = record.witness = record.atomic = None
            record.forced = False
        with self.ledger.transaction():
            self.ledger.save(records)
            self.ledger.cover(record.mef.gtcs for record in records)
        for record in records:
            self.tally.failures.pop(record.name, None)
        if sent:
            self.tally.published += len(records)
            self.tally.events += sum(record.events or 0 for record in records)
            self.tally.bytes += sum(record.size or 0 for record in records)

    def report(self) -> None:
        """Add each delivered MEF that no report lists yet to the report of its meta file's day."""
        by_day: dict[date, list[Record]] = defaultdict(list)
        for record in self.ledger.unreported(State.DELIVERED):
            by_day[record.day or self.lease.calendar.today].append(record)
        for day, records in sorted(by_day.items()):
            known = self.ledger.report_of(day)
            entries = [record.entry for record in records]
            try:
                update = update_report(self.lease, day, entries, [known] if known else [])
            except DamagedFileError as error:
                self.tally.add_findings([Finding("unreadable-file", str(error), None, self.target.name)])
                continue
            with self.ledger.transaction():
                self.ledger.save_reports([update.name])
                self.ledger.mark_reported(record.name for record in records)
                # Not sooner: until the lease was seen again, the meta file may lie in an empty mount point.
                if meta := records[-1].meta:
                    last = records[-1].name
                    self.ledger.save_standing(replace(self.ledger.standing, last_meta=meta, last_mef=last))
            self.tally.add_report(update, len(entries))
            self.announce(zip(records, entries, strict=True))

    def announce(self, reported: Iterable[tuple[Record, Entry]]) -> None:
        if not self.target.plugins.is_heard("mefpub_batch_published"):
            return
        by_meta: dict[str, list[Entry]] = defaultdict(list)
        for record, entry in reported:
            by_meta[record.meta or ""].append(entry)
        for meta, entries in by_meta.items():
            batch = tuple(sorted(entries, key=lambda entry: entry.mef))
            self.target.plugins.notify(
                "mefpub_batch_published", target=self.target.name, meta_file=meta, entries=batch
            )
