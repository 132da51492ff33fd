"""The lines of many reports, side by side in columns, and what they add up to on each day."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from itertools import groupby

from mefpub.audit.files import ListFile
from mefpub.audit.period import Period
from mefpub.audit.results import DayTotal
from mefpub.formats.lines import Columns


class ReportLines:
    """Every line. The days that are shown come first, so a file listed twice counts on one of them."""

    def __init__(self, reports: Iterable[ListFile], period: Period) -> None:
        """`reports` come by day."""
        self.min_gtcs: list[int] = []
        self.max_gtcs: list[int] = []
        self.names: list[str] = []
        self._events: list[int | None] = []
        self.files: list[ListFile] = []
        """The reports, with only their bad lines."""
        self.days: dict[date | None, DayTotal] = {}
        """Each day that could be read, shown or not, with its GTCs and nothing counted."""
        self._shown: dict[date | None, slice] = {}
        self._empty: list[ListFile] = []
        not_shown: list[Columns] = []
        # Day by day, while the lines are still in the processor's cache.
        for day, group in groupby(reports, key=lambda report: report.day):
            files = list(group)
            self.files += (replace(each, columns=Columns(bad_lines=each.columns.bad_lines)) for each in files)
            if not (read := [each for each in files if each.failure is None]):
                continue
            filled = [each.columns for each in read if each.columns.names]
            lowest = min((min(each.min_gtcs) for each in filled), default=None)
            highest = max((max(each.max_gtcs) for each in filled), default=None)
            self.days[day] = DayTotal(day, 0, 0, lowest, highest)
            if day in period:
                self._shown[day] = self._append(filled)
                self._empty += (each for each in read if not (each.columns.names or each.columns.bad_lines))
            else:
                not_shown += filled
        self._append(not_shown)
        if None in self._events:
            # A line without a count takes that of another line for the same MEF.
            lines = list(zip(self.names, self._events, strict=True))
            counts = {name: events for name, events in lines if events is not None}
            self._events = [counts.get(name) if events is None else events for name, events in lines]

    def _append(self, files: Iterable[Columns]) -> slice:
        start = len(self.names)
        for columns in files:
            self.min_gtcs += columns.min_gtcs
            self.max_gtcs += columns.max_gtcs
            self.names += columns.names
            self._events += columns.events
        return slice(start, len(self.names))

    def empty_at_the_end(self) -> list[str]:
        """The shown reports without a line, unless a later day's lines would show their loss as a gap."""
        last = max((day for day, at in self._shown.items() if day and at.stop > at.start), default=None)
        return [each.name for each in self._empty if not (each.day and last and each.day <= last)]

    def shown_days(self, names: set[str]) -> dict[str, date | None]:
        """The day of each of `names` that is listed on a day that is shown."""
        found: dict[str, date | None] = {}
        for day, at in reversed(self._shown.items()) if names else ():
            found |= dict.fromkeys(names.intersection(self.names[at]), day)
        return found

    def counts(self, names: set[str]) -> dict[str, int | None]:
        """None also for a MEF whose lines disagree."""
        found: dict[str, int | None] = {}
        for name, events in zip(self.names, self._events, strict=True):
            if name in names and found.setdefault(name, events) != events:
                found[name] = None
        return found

    def totals(self, repeats: Iterable[int]) -> tuple[list[DayTotal], int]:
        """Each day that is shown, and how many of their files have no count. `repeats` are left out."""
        skipped = sorted(repeats)
        totals, uncounted = [], 0
        for day, at in self._shown.items():
            counts = self._events[at]
            repeated = skipped[bisect_left(skipped, at.start) : bisect_left(skipped, at.stop)]
            for position in repeated:
                counts[position - at.start] = 0
            uncounted += counts.count(None)
            files = len(counts) - len(repeated)
            totals.append(replace(self.days[day], files=files, events=sum(filter(None, counts))))
        return totals, uncounted
