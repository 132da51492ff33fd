"""The lines of many reports, side by side in columns, and what they add up to on each day."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from mefpub.audit.files import ListFile
from mefpub.audit.period import Period
from mefpub.audit.results import DayTotal


@dataclass(frozen=True, slots=True)
class _Day:
    """The positions of one day's lines."""

    day: date | None
    start: int
    stop: int


class ReportLines:
    """Every line. The days that are shown come first, so a file listed twice counts on one of them."""

    def __init__(self, reports: Iterable[ListFile], period: Period) -> None:
        self.min_gtcs: list[int] = []
        self.max_gtcs: list[int] = []
        self.names: list[str] = []
        self._events: list[int | None] = []
        self._days: list[_Day] = []
        ordered = sorted(reports, key=lambda each: (each.day not in period, each.day is None, each.day))
        for day, files in groupby(ordered, key=lambda each: each.day):
            start = len(self.names)
            for file in files:
                self.min_gtcs += file.columns.min_gtcs
                self.max_gtcs += file.columns.max_gtcs
                self.names += file.columns.names
                self._events += file.columns.events
            self._days.append(_Day(day, start, len(self.names)))
        self._shown = [each for each in self._days if each.day in period]
        if None in self._events:
            # A line without a count takes that of another line for the same MEF.
            lines = list(zip(self.names, self._events, strict=True))
            counts = {name: events for name, events in lines if events is not None}
            self._events = [counts.get(name) if events is None else events for name, events in lines]

    def all_days(self) -> list[DayTotal]:
        """The GTCs of each day, shown or not, with nothing counted."""
        return [self._total(each, 0, 0) for each in self._days]

    def shown_days(self, names: set[str]) -> dict[str, date | None]:
        """The day of each of `names` that is listed on a day that is shown."""
        found: dict[str, date | None] = {}
        for each in reversed(self._shown if names else []):
            found |= dict.fromkeys(names.intersection(self.names[each.start : each.stop]), each.day)
        return found

    def totals(self, repeats: Iterable[int]) -> tuple[list[DayTotal], int]:
        """Each day that is shown, and how many of their files have no count. `repeats` are left out."""
        skipped = sorted(repeats)
        totals, uncounted = [], 0
        for each in self._shown:
            counts = self._events[each.start : each.stop]
            repeated = skipped[bisect_left(skipped, each.start) : bisect_left(skipped, each.stop)]
            for at in repeated:
                counts[at - each.start] = 0
            uncounted += counts.count(None)
            totals.append(self._total(each, len(counts) - len(repeated), sum(filter(None, counts))))
        return totals, uncounted

    def _total(self, day: _Day, files: int, events: int) -> DayTotal:
        lowest = min(self.min_gtcs[day.start : day.stop], default=None)
        highest = max(self.max_gtcs[day.start : day.stop], default=None)
        return DayTotal(day.day, files, events, lowest, highest)
