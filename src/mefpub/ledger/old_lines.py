"""What a reconcile learns from report lines beyond the retention: their days' spans, and no rows."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date

from mefpub.formats.calendar import Calendar
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.pruned import PrunedDay, PrunedDays
from mefpub.ledger.pruning import first_retained_day
from mefpub.report.index import Index, OldReport, ReportLine
from mefpub.storage.target import Target


class OldLines:
    """For one reconcile."""

    def __init__(self, target: Target, ledger: Ledger, index: Index, calendar: Calendar) -> None:
        self._ledger, self._index = ledger, index
        self._pruned, self._first = PrunedDays(ledger), first_retained_day(target, calendar)
        self._is_rebuild = ledger.header.needs_rebuild
        self._trimmed = set(map(target.layout.trimmed_mef, index.own_files))
        unreadable = set(index.unreadable())
        self._readable = {report.day for name, report in index.reports.items() if name not in unreadable}
        self._days: dict[date, PrunedDay] = {}
        self._last = ""

    def unlearnt(self) -> Iterator[list[ReportLine]]:
        """The lines of the old reports that are new or changed, but for those whose summaries will do."""
        for report in self._index.unlearnt(self._ledger.header.reconciled_at):
            if not (span := report.summary.span):
                continue
            if self._needs_lines(report):
                yield from in_groups(self._index.lines_of(report))
                continue
            self._ledger.cover(report.summary.gtcs)
            gtcs, files, events = (
                GtcRange(span.min_gtc, span.max_gtc),
                report.summary.lines,
                report.summary.events,
            )
            self._add(report.day, PrunedDay(span.first_time, span.last_time, gtcs, files, events))

    def sift(self, lines: Sequence[ReportLine], known: Container[str]) -> list[ReportLine]:
        """Take in the old lines that have no row, and return the others. Their GTCs are covered after it."""
        kept, by_day = [], defaultdict(list)
        for line in lines:
            if not self._is_pruned(line.day) or line.mef in known or line.mef in self._trimmed:
                kept.append(line)
            elif line.mef != self._last and (mef := MefName.parse(line.mef)):
                by_day[line.day].append((mef, line.events))
                self._last = line.mef
        for day, own in by_day.items():
            repeats = self._counted_elsewhere(day, [mef for mef, _ in own])
            if own := [(mef, events) for mef, events in own if mef.text not in repeats]:
                self._add(day, PrunedDay.of(own))
        return kept

    def _is_pruned(self, day: date) -> bool:
        return day < self._first or day in self._pruned.days

    def _needs_lines(self, report: OldReport) -> bool:
        """Whether any of its MEFs may have a row, need one, have a second line, or lack its count."""
        summary, before = report.summary, self._pruned.days.get(report.day)
        first, last = summary.names
        if not (self._is_pruned(report.day) and summary.is_rising) or any(self._index.uncounted(report.day)):
            return True
        query = "SELECT 1 FROM mefs WHERE name BETWEEN ? AND ? LIMIT 1"
        if self._ledger.connection.execute(query, (first, last)).fetchall():
            return True
        is_counted = before and (before.files >= summary.lines or not self._is_rebuild)
        may_repeat = not is_counted and any(map(self._ledger.coverage, summary.gtcs))
        return may_repeat or any(first <= name <= last for name in self._trimmed if name)

    def _counted_elsewhere(self, day: date, mefs: list[MefName]) -> set[str]:
        """A MEF is on two days once its meta file is re-dated, and counts on one."""
        if day in self._pruned.days and not self._is_rebuild:
            return set()
        covered = GtcSet(self._ledger.coverage(PrunedDay.of((mef, None) for mef in mefs).gtcs))
        lines = self._index.lines_naming([mef.text for mef in mefs if covered.covers(mef.gtcs)])
        others = (self._pruned.days.keys() | self._days.keys()) - {day}
        return {line.mef for line in lines if line.day in others}

    def _add(self, day: date, more: PrunedDay) -> None:
        self._days[day] = more.joined(self._days.get(day))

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
