"""The stretches of many reports, and what they add up to on each day."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from itertools import groupby

from mefpub.audit.files import ListFile
from mefpub.audit.period import Period
from mefpub.audit.results import DayTotal
from mefpub.audit.stretches import Stretch
from mefpub.audit.summaries import Report
from mefpub.formats.coverage import Coverage, coverage_of_columns


class ReportLines:
    """Every line. The days that are shown come first, so a file listed twice counts on one of them.

    A stretch stands for its first MEF. Any MEF of an overlap, or with two lines, is a stretch by itself.
    """

    def __init__(self, reports: Iterable[Report], period: Period) -> None:
        """`reports` come by day."""
        self._stretches: list[Stretch] = []
        self.days: dict[date | None, DayTotal] = {}
        """Each day that could be read, shown or not, with its GTCs and nothing counted."""
        self._shown: dict[date | None, slice] = {}
        self._empty: list[ListFile] = []
        not_shown: list[Stretch] = []
        for day, group in groupby(reports, key=lambda report: report.file.day):
            if not (read := [each for each in group if each.file.failure is None]):
                continue
            own = [each for report in read for each in report.summary.stretches]
            lowest = min((each.min_gtc for each in own), default=None)
            highest = max((each.max_gtc for each in own), default=None)
            self.days[day] = DayTotal(day, 0, 0, lowest, highest)
            if day in period:
                self._shown[day] = slice(len(self._stretches), len(self._stretches) + len(own))
                self._stretches += own
                self._empty += (file for file, lines in read if not (lines.stretches or lines.problems))
            else:
                not_shown += own
        self._stretches += not_shown
        # A line without a count takes that of another line for the same MEF.
        counted = {each.first: each for each in self._stretches if not each.uncounted}
        self._stretches = [
            counted.get(each.first, each) if each.uncounted else each for each in self._stretches
        ]

    def coverage(self, start_gtc: int | None) -> Coverage:
        lows, highs = [each.min_gtc for each in self._stretches], [each.max_gtc for each in self._stretches]
        found = coverage_of_columns(lows, highs, [each.first for each in self._stretches], start=start_gtc)
        last = {each.first: each.last for each in self._stretches}
        gaps = (replace(gap, before=gap.before and last[gap.before]) for gap in found.gaps)
        return replace(found, gaps=tuple(gaps))

    def empty_at_the_end(self) -> list[str]:
        """The shown reports without a line, unless a later day's lines would show their loss as a gap."""
        last = max((day for day, at in self._shown.items() if day and at.stop > at.start), default=None)
        return [each.name for each in self._empty if not (each.day and last and each.day <= last)]

    def shown_days(self) -> dict[str, date | None]:
        """The first day that is shown of each MEF after a gap or in an overlap, and of some others."""
        return {each.first: day for day, at in reversed(self._shown.items()) for each in self._stretches[at]}

    def counts(self, names: set[str]) -> dict[str, int | None]:
        """For MEFs of overlaps. None also for one whose lines disagree."""
        found: dict[str, int | None] = {}
        for each in self._stretches:
            events = None if each.uncounted else each.events
            if each.first in names and found.setdefault(each.first, events) != events:
                found[each.first] = None
        return found

    def totals(self, repeats: Iterable[int]) -> tuple[list[DayTotal], int]:
        """Each day that is shown, and how many of their files have no count. `repeats` are left out."""
        skipped = set(repeats)
        totals, uncounted = [], 0
        for day, at in self._shown.items():
            own = [self._stretches[place] for place in range(at.start, at.stop) if place not in skipped]
            uncounted += sum(each.uncounted for each in own)
            files, events = sum(each.files for each in own), sum(each.events for each in own)
            totals.append(replace(self.days[day], files=files, events=events))
        return totals, uncounted
