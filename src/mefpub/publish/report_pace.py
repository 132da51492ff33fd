"""Bounds how often a large report is uploaded, since each upload is of the whole file."""

import math
from collections.abc import Mapping
from datetime import date

from mefpub.report.daily import ReportUpdate
from mefpub.storage.target import Target

LARGE_BYTES = 256 * 1024
INTERVAL = 30.0
# So many passes in a row may upload it without waiting, so that a MEF which comes alone is reported at once.
_BURST = 3
# The lines are due within `_BURST` intervals. One more is for the batch under way, and for the upload.
LONGEST_WAIT = (_BURST + 1) * INTERVAL
# Lines wait until they are about a quarter of the report, and no longer than fits in memory.
_BYTES_FOR_A_WAITING_LINE = 256
_MOST_WAITING = 25_000


class ReportPace:
    """For one process. `is_first` means that the pass has not updated a report yet."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._day: date | None = None
        self._size = 0
        self._spent_until = -math.inf
        """Each upload uses up an `INTERVAL`."""
        self.has_waiting = False
        """Lines were held back, and may still be."""

    @property
    def next_pass_at(self) -> float:
        """When a new pass would write the lines that wait, by the monotonic clock."""
        return self._due_at(is_first=True) if self.has_waiting else math.inf

    def note(self, update: ReportUpdate, *, is_first: bool) -> None:
        if self._day and update.name.day < self._day and update.name.closed:
            return
        self._day, self._size, now = update.name.day, update.size, self._target.clock.monotonic()
        if update.size > LARGE_BYTES:
            spent_until = max(self._spent_until + (INTERVAL if is_first else 0), now + INTERVAL)
            self._spent_until = min(spent_until, now + _BURST * INTERVAL)

    def is_early(self, today: date, *, is_first: bool) -> bool:
        is_large = self._day == today and self._size > LARGE_BYTES
        return is_large and self._target.clock.monotonic() < self._due_at(is_first=is_first)

    def may_hold(self, lines: Mapping[date | None, int]) -> bool:
        """Whether so many lines, by day, may wait. Those of another day never do."""
        if self._target.settings.drained:
            # Each write of the journal lists them. Beyond this, that costs more than the report does.
            most = math.isqrt(self._size) // 2
        else:
            most = min(self._size // _BYTES_FOR_A_WAITING_LINE, _MOST_WAITING)
        return self._day is not None and lines.keys() == {self._day} and lines[self._day] < most

    def _due_at(self, *, is_first: bool) -> float:
        return self._spent_until - ((_BURST - 1) * INTERVAL if is_first else 0)
