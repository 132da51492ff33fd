"""What a reconcile learns from report lines beyond the retention: their days' spans, and no rows."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from datetime import date

from mefpub.formats.calendar import Calendar
from mefpub.formats.names import MefName
from mefpub.ledger.database import Ledger
from mefpub.ledger.pruned import PrunedDay, PrunedDays
from mefpub.ledger.pruning import first_retained_day
from mefpub.report.index import Index, ReportLine
from mefpub.storage.target import Target


class OldLines:
    """For one reconcile."""

    def __init__(self, target: Target, ledger: Ledger, index: Index, calendar: Calendar) -> None:
        self._pruned, self._first = PrunedDays(ledger), first_retained_day(target, calendar)
        self._is_rebuild = ledger.header.needs_rebuild
        self._trimmed = set(map(target.layout.trimmed_mef, index.own_files))
        unreadable = set(index.unreadable())
        self._readable = {report.day for name, report in index.reports.items() if name not in unreadable}
        self._days: dict[date, PrunedDay] = {}
        self._last = ""

    def sift(self, lines: Sequence[ReportLine], known: Container[str]) -> list[ReportLine]:
        """Take in the old lines that have no row, and return the others."""
        kept, by_day = [], defaultdict(list)
        for line in lines:
            is_old = line.day < self._first or line.day in self._pruned.days
            if not is_old or line.mef in known or line.mef in self._trimmed:
                kept.append(line)
            # A MEF that is on two days counts once.
            elif line.mef != self._last and (mef := MefName.parse(line.mef)):
                by_day[line.day].append((mef, line.events))
                self._last = line.mef
        self._days |= {day: PrunedDay.of(own).joined(self._days.get(day)) for day, own in by_day.items()}
        return kept

    def save(self) -> None:
        days = {}
        for day, listed in self._days.items():
            before = self._pruned.days.get(day)
            # Only another publisher can have added to a day that this ledger has counted.
            most = before if before and (before.files >= listed.files or not self._is_rebuild) else listed
            days[day] = replace(listed.joined(before), files=most.files, events=most.events)
        self._pruned.save(days)

    def unlisted(self, names: Iterable[str]) -> set[str]:
        """Those that may be pruned deliveries whose reports are archived."""
        found = self._pruned.days_of(filter(None, map(MefName.parse, names)))
        return {mef.text for mef, days in found.items() if not self._readable.issuperset(days)}
