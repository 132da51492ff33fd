"""The lines of many reports, side by side in columns, and what they add up to on each day."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby, pairwise

from mefpub.audit.reports import ReportFile, unreadable_file, unreadable_lines
from mefpub.audit.results import DayTotal
from mefpub.errors import ConfigError, DamagedFileError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Columns, read_columns


@dataclass(frozen=True, slots=True)
class Days:
    """The days that were asked for. An end that is None is open."""

    first: date | None = None
    last: date | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise ConfigError(f"the first day, {self.first}, is after the last, {self.last}; swap them")

    def __contains__(self, day: date | None) -> bool:
        if day is None:
            return not (self.first or self.last)
        return (self.first or day) <= day <= (self.last or day)

    def without(self, reported: Iterable[date]) -> list[tuple[date, date]]:
        """The runs of these days that have no report. An open end stops at the outermost report."""
        ends = [day for day in (self.first, self.last) if day]
        if not ends:
            return []
        present = {day for day in reported if day in self}
        low, high = min([*ends, *present]), max([*ends, *present])
        marks = [low.toordinal() - 1, *sorted(day.toordinal() for day in present), high.toordinal() + 1]
        return [
            (date.fromordinal(before + 1), date.fromordinal(after - 1))
            for before, after in pairwise(marks)
            if after - before > 1
        ]


@dataclass(frozen=True, slots=True)
class _Part:
    """The positions of one day's lines."""

    day: date | None
    start: int
    stop: int
    shown: bool


@dataclass
class Listing:
    """Every line. The days that are shown come first, so a file listed twice counts on one of them."""

    min_gtcs: list[int] = field(default_factory=list)
    max_gtcs: list[int] = field(default_factory=list)
    events: list[int | None] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    reported: set[date] = field(default_factory=set)
    archived: list[ReportFile] = field(default_factory=list)
    """They are in no finding yet, since that depends on the coverage."""
    _empty: list[ReportFile] = field(default_factory=list)
    _parts: list[_Part] = field(default_factory=list)

    @classmethod
    def read(cls, reports: Iterable[ReportFile], days: Days, target: str | None) -> "Listing":
        listing = cls()
        read: list[tuple[date | None, Columns]] = []
        for report in reports:
            if report.day:
                listing.reported.add(report.day)
            if report.archived:
                listing.archived.append(report)
                continue
            try:
                if report.failure is not None:
                    raise DamagedFileError(report.failure)
                columns = read_columns(report.data)
            except DamagedFileError as error:
                # On any day, since the coverage of the days that are shown depends on it.
                listing.findings.append(unreadable_file(report.name, error, target))
                continue
            read.append((report.day, columns))
            if report.day in days:
                listing.findings += unreadable_lines(report.name, list(columns.bad_lines), target)
                if not (columns.names or columns.bad_lines):
                    listing._empty.append(report)
        read.sort(key=lambda pair: (pair[0] not in days, pair[0] is None, pair[0]))
        for day, pairs in groupby(read, key=lambda pair: pair[0]):
            listing._extend(day, (columns for _, columns in pairs), shown=day in days)
        listing._share_counts()
        return listing

    def _share_counts(self) -> None:
        """A line without a count takes that of another line for the same MEF."""
        if None in self.events:
            lines = list(zip(self.names, self.events, strict=True))
            counts = {name: events for name, events in lines if events is not None}
            self.events = [counts.get(name) if events is None else events for name, events in lines]

    def _extend(self, day: date | None, files: Iterable[Columns], *, shown: bool) -> None:
        start = len(self.names)
        for columns in files:
            self.min_gtcs += columns.min_gtcs
            self.max_gtcs += columns.max_gtcs
            self.events += columns.events
            self.names += columns.names
        self._parts.append(_Part(day, start, len(self.names), shown))

    @property
    def first_day(self) -> date | None:
        """The first day that has a line."""
        return min((part.day for part in self._parts if part.day and part.stop > part.start), default=None)

    def empty_at_the_end(self) -> list[str]:
        """The shown reports without a line, unless a later day's lines would show their loss as a gap."""
        filled = [part.day for part in self._parts if part.shown and part.stop > part.start]
        last = max(filter(None, filled), default=None)
        return [each.name for each in self._empty if not (each.day and last and each.day <= last)]

    def all_days(self) -> list[DayTotal]:
        """The GTCs of each day, shown or not, with nothing counted."""
        return [DayTotal(part.day, 0, 0, *self._span(part)) for part in self._parts]

    def _span(self, part: _Part) -> tuple[int | None, int | None]:
        return (
            min(self.min_gtcs[part.start : part.stop], default=None),
            max(self.max_gtcs[part.start : part.stop], default=None),
        )

    def shown_days(self, names: set[str]) -> dict[str, date | None]:
        """The day of each of `names` that is listed on a day that is shown."""
        found: dict[str, date | None] = {}
        for part in reversed(self._parts if names else []):
            if part.shown:
                found |= dict.fromkeys(names.intersection(self.names[part.start : part.stop]), part.day)
        return found

    def totals(self, repeats: Iterable[int]) -> tuple[list[DayTotal], int]:
        """Each day that is shown, and how many of their files have no count. `repeats` are left out."""
        skipped = sorted(repeats)
        totals, uncounted = [], 0
        for part in (part for part in self._parts if part.shown):
            again = skipped[bisect_left(skipped, part.start) : bisect_left(skipped, part.stop)]
            events, unknown = _add_up(self.events[part.start : part.stop])
            events_again, unknown_again = _add_up([self.events[at] for at in again])
            uncounted += unknown - unknown_again
            files = part.stop - part.start - len(again)
            totals.append(DayTotal(part.day, files, events - events_again, *self._span(part)))
        return totals, uncounted


def _add_up(counts: Sequence[int | None]) -> tuple[int, int]:
    return sum(filter(None, counts)), counts.count(None)
