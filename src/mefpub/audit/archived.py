"""Tells which gaps may be no more than old reports that were archived."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, timedelta
from itertools import accumulate

from mefpub.audit.results import DayTotal
from mefpub.formats.days import day_of
from mefpub.formats.ranges import GtcRange
from mefpub.storage.target import Target

_DAY = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class _Span:
    day: date
    min_gtc: int
    max_gtc: int


class History:
    """The days of a target whose reports could be read."""

    def __init__(self, target: Target, days: Iterable[DayTotal]) -> None:
        totals = list(days)
        self.days = {each.day for each in totals}
        # In UTC, since an audit need not know the target's zone. So it may be one day off.
        self.last_old_day = day_of(target.clock.time() - target.settings.meta_retention, UTC) - _DAY
        self._last_absent = self.last_old_day
        while self._last_absent in self.days and self._last_absent > date.min:
            self._last_absent -= _DAY
        self._spans = sorted(
            (
                _Span(each.day, each.min_gtc, each.max_gtc)
                for each in totals
                if each.day and each.min_gtc is not None and each.max_gtc is not None
            ),
            key=lambda span: span.day,
        )
        self._reach = list(accumulate((span.max_gtc for span in self._spans), max))

    def may_hide(self, gap: GtcRange) -> bool:
        """Whether an old day without a report may have listed these GTCs.

        That is any day from the one before the gap opened, since a MEF is often delivered a day late.
        """
        passed = bisect_right(self._reach, gap.max_gtc)
        for at in range(min(passed, len(self._spans) - 1), -1, -1):
            if self._spans[at].min_gtc < gap.min_gtc:
                return self._spans[at].day - self._last_absent <= _DAY
        return True
