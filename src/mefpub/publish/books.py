"""The ledger and the lease of one pass, written in the order that keeps them in step."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from mefpub.errors import DamagedFileError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Entry
from mefpub.publish.ledger import Ledger
from mefpub.publish.records import Evidence, Record, Standing, State
from mefpub.report.daily import update_report
from mefpub.report.tally import Tally
from mefpub.target.connection import Target
from mefpub.target.lease import Lease

_ADVICE = {
    State.IN_DOUBT: "ask the consumer whether it has the file, then run "
    "`mefpub recover --delivered {name}` or `mefpub recover --resend {name}`",
    State.HELD: "run `mefpub recover --delivered {name}` to leave it unsent, "
    "or `mefpub recover --resend {name}` to send it all the same",
    State.CONFLICT: "both copies were left alone; find out which is right, and move the other away",
    State.DAMAGED: "it was not sent; put a sound copy in the spool",
}


def finding_for(record: Record, target: str) -> Finding:
    """For a record that is in doubt, held, in conflict or damaged."""
    cause = (record.note or "").rpartition("\n")[2]
    return Finding(
        record.state.value, f"{cause}; {_ADVICE[record.state].format(name=record.name)}", record.name, target
    )


def standing_findings(target: Target, standing: Standing) -> list[Finding]:
    """What stays wrong with a target from one pass to the next."""
    if not standing.has_undeclared_consumer or target.is_declared_drained:
        return []
    message = (
        "its MEFs vanish soon after delivery, so it is treated as drained; if a consumer takes them, set "
        f"drained = true; if they were lost, run `mefpub report --adopt {shlex.quote(target.name)}`"
    )
    return [Finding("undeclared-consumer", message, None, target.name)]


@dataclass(frozen=True)
class Books:
    lease: Lease
    ledger: Ledger
    tally: Tally

    @property
    def target(self) -> Target:
        return self.lease.target

    def advance(self, records: Sequence[Record]) -> None:
        """Save records as a step that the lease also shows, which proves that the lease is still ours.

        A backup of the ledger from before the step then no longer matches the lease, and is rebuilt. So
        this comes before any MEF is made visible, and before a committing MEF's staged copy is removed.
        """
        standing = self.ledger.standing.advanced(self.lease.record.ledger)
        with self.ledger.transaction():
            self.ledger.save(records)
            self.ledger.save_standing(standing)
        self.lease.advance(standing.mark)

    def record_delivered(
        self, records: Sequence[Record], evidence: Evidence = Evidence.ANSWERED, *, sent: bool = True
    ) -> None:
        if not records:
            return
        now = self.target.clock.time()
        for record in records:
            record.state, record.time, record.evidence = State.DELIVERED, now, evidence
            record.token = record.target_time = record.note = None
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
                    self.ledger.save_standing(replace(self.ledger.standing, last_meta=meta))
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
