"""A target's reports: those of the period, and as few of the others as a question needs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import chain, groupby, zip_longest

from mefpub.audit.files import Unparsed, read_unparsed
from mefpub.audit.period import Period
from mefpub.formats.findings import Finding
from mefpub.formats.names import ReportName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.receipts import filing_day
from mefpub.report.files import find_reports
from mefpub.statement.day_list import DayList, Line, lowest_gtc, time_of, touches
from mefpub.statement.parser import ReportParser
from mefpub.storage.filesystem import FileInfo
from mefpub.storage.target import Target

# The time in a name may be wrong. So a search goes at least this many reports past the GTC that it wants.
_REPORTS_PAST = 7
_DAYS_KEPT = 16


class Reports:
    def __init__(self, target: Target, period: Period, parser: ReportParser) -> None:
        self.target, self._parser = target, parser
        self.findings: dict[date | None, list[Finding]] = {}
        """About the period's reports."""
        self.unreadable: dict[date | None, list[Finding]] = {}
        """The other reports that a search has met and could not read."""
        self._period = period
        self._listed: dict[date, list[tuple[ReportName, FileInfo]]] = defaultdict(list)
        for name, file in find_reports(target.control.filesystem, target.layout):
            self._listed[name.day].append((name, file))
        self._earlier = [day for day in reversed(self._listed) if period.first and day < period.first]
        self._later = [day for day in self._listed if period.last and day > period.last]
        self._kept: dict[date, DayList] = {}
        self._runs: dict[date, list[GtcRange]] = {}
        self.days = {each.day: each for each in self._read(period, chain(*self._listed.values()))}

    @property
    def is_whole(self) -> bool:
        """Whether a MEF that the period's lines lack is known not to have been reported in it."""
        return not any(each.kind == "unreadable-file" for each in chain(*self.findings.values()))

    def has_report(self, day: date | None = None) -> bool:
        return day in self._listed if day else bool(self._listed)

    def written_at(self, day: date) -> float:
        return max((file.mtime_ns / 1e9 for _, file in self._listed.get(day, ())), default=math.inf)

    def coverage(self) -> GtcSet:
        """Of all the days that have been read."""
        return GtcSet(sorted(chain(*self._runs.values())))

    def earlier(self, gtc: int) -> Iterator[DayList]:
        """The days before the period, latest first, as far back as they may reach up to `gtc`.

        Days may list only old MEFs that came late. But no MEF is reported before a lower one was made.
        """
        below, made = 0, date.min
        for each in map(self._day, self._earlier):
            if not each.runs:
                continue
            yield each
            if max(run.max_gtc for run in each.runs) < gtc:
                below, made = below + 1, max(made, filing_day(time_of(each.names[-1])))
            else:
                below = 0
            if below >= _REPORTS_PAST and each.day < made:
                return

    def later(self) -> Iterator[DayList]:
        return (each for each in map(self._day, self._later) if each.runs)

    def around(self, gtc: int) -> Iterator[DayList]:
        """Both, nearest first."""
        return filter(None, chain.from_iterable(zip_longest(self.earlier(gtc), self.later())))

    def find(self, names: Iterable[str]) -> dict[str, Line]:
        """The lines of MEFs that `days` lacks."""
        wanted, found = set(names), dict[str, Line]()
        if not wanted:
            return found
        for each in chain(self.around(lowest_gtc(wanted)), self._grown()):
            listed = each.names
            hits = wanted.intersection(listed)
            counts = dict(zip(listed, each.events, strict=True)) if hits else {}
            found.update((name, Line(name, counts[name], each.day)) for name in hits)
            wanted -= hits
            if not wanted:
                break
        return found

    def touching(self, gtcs: GtcSet, last_day: date | None = None) -> list[Line]:
        """The lines with any of these GTCs, by day, of all the days that have been read."""
        days = [
            day
            for day, runs in sorted(self._runs.items())
            if day <= (last_day or day) and any(touches(gtcs, run) for run in runs)
        ]
        return [line for day in days for line in (self.days.get(day) or self._day(day)).touching(gtcs)]

    def _grown(self) -> Iterator[DayList]:
        """The period's open days as they are now, since a publisher may have added to them."""
        for day in self.days:
            if not all(name.closed for name, _ in self._listed.get(day, ())):
                yield self._day(day)

    def _day(self, day: date) -> DayList:
        if day in self._kept:
            return self._kept[day]
        [read] = self._read(Period(day, day), self._listed[day]) or [DayList(day)]
        if len(self._kept) < _DAYS_KEPT and day not in self._period:
            self._kept[day] = read
        return read

    def _read(self, period: Period, listed: Iterable[tuple[ReportName, FileInfo]]) -> list[DayList]:
        return read_unparsed(self.target, lambda reports: list(self._by_day(reports)), list(listed), period)

    def _by_day(self, reports: Iterator[Unparsed]) -> Iterator[DayList]:
        for day, group in groupby(reports, key=lambda report: report.day):
            lists, files = zip(
                *(self._parser.parse(each, remember=day in self._period) for each in group), strict=True
            )
            found = [finding for file in files for finding in file.findings(self.target.name)]
            if day in self._period:
                self.findings[day] = found
            elif failed := [each for each in found if each.kind == "unreadable-file"]:
                self.unreadable[day] = failed
            lines = sum(lists[1:], lists[0])
            self._runs[day] = lines.runs
            yield lines
