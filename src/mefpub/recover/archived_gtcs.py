"""The GTCs of gaps that a repair must leave alone, since only their old report may be missing."""

from datetime import timedelta

from mefpub.audit.archived import ReportedDays
from mefpub.audit.results import Audit, DatedGap
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.pruned import PrunedDays
from mefpub.ledger.rows import Record
from mefpub.storage.target import Target

# `ReportedDays` goes by UTC, and a pass by the target's zone.
_ZONE_MARGIN = timedelta(days=2)


def archived_gtcs(target: Target, audit: Audit, ledger: Ledger) -> GtcSet:
    """Those that the ledger knows as delivered long ago, and those of which it cannot tell."""
    reported = ReportedDays(target, audit.days)

    def is_old(record: Record) -> bool:
        if record.day is None or not record.reported:
            return False
        may_be_old = target.settings.drained or record.day not in reported.days
        return record.day - reported.last_old_day <= (_ZONE_MARGIN if may_be_old else timedelta())

    archived = GtcSet()
    if any(ledger.coverage(gap.gtcs) for gap in audit.gaps):
        recent = GtcSet()
        for record in ledger.delivered():
            (archived if is_old(record) else recent).add(record.mef.gtcs)
        for day in PrunedDays(ledger).days.values():
            for run in ledger.coverage(day.gtcs):
                within = GtcRange(max(run.min_gtc, day.gtcs.min_gtc), min(run.max_gtc, day.gtcs.max_gtc))
                for part in recent.missing(within):
                    archived.add(part)
    all_read = not any(finding.kind == "unreadable-file" for finding in audit.findings)
    if target.settings.complete_history and all_read:
        return archived
    inherited = GtcSet(ledger.header.inherited_gtcs)
    for gap in audit.gaps:
        if not reported.may_hide(gap.gtcs):
            continue
        unknown = GtcSet(ledger.coverage(gap.gtcs)).missing(gap.gtcs)
        sent_both_sides = _sent_both_sides(ledger, gap)
        for part in unknown:
            if not sent_both_sides or inherited.missing(part) != [part]:
                archived.add(part)
    return archived


def _sent_both_sides(ledger: Ledger, gap: DatedGap) -> bool:
    """A ledger that sent the MEFs on both sides would know of any delivery between them."""
    names = [name for name in (gap.before, gap.after) if name]
    records = ledger.records(names)
    return all(name in records and records[name].meta and records[name].digest for name in names)
