"""Runs of GTCs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

MAX_GTC = 2**64


@dataclass(frozen=True, order=True, slots=True)
class GtcRange:
    """The GTCs from `min_gtc` to `max_gtc`, both included."""

    min_gtc: int
    max_gtc: int

    def __str__(self) -> str:
        return f"{self.min_gtc}-{self.max_gtc}"

    def __contains__(self, gtc: int) -> bool:
        return self.min_gtc <= gtc <= self.max_gtc

    @property
    def width(self) -> int:
        return self.max_gtc - self.min_gtc + 1

    def overlaps(self, other: "GtcRange") -> bool:
        return self.min_gtc <= other.max_gtc and other.min_gtc <= self.max_gtc


def parse_range(low: str, high: str) -> GtcRange | None:
    """The range between two runs of digits, if there can be one."""
    min_gtc, max_gtc = int(low), int(high)
    return GtcRange(min_gtc, max_gtc) if min_gtc <= max_gtc <= MAX_GTC else None


class GtcSet:
    """A set of GTCs, kept as maximal runs in order."""

    def __init__(self, ranges: Iterable[GtcRange] = ()) -> None:
        self._mins: list[int] = []
        self._maxes: list[int] = []
        for gtcs in ranges:
            self.add(gtcs)

    def __iter__(self) -> Iterator[GtcRange]:
        return map(GtcRange, self._mins, self._maxes)

    def __bool__(self) -> bool:
        return bool(self._mins)

    def add(self, gtcs: GtcRange) -> None:
        low, high = gtcs.min_gtc, gtcs.max_gtc
        first = bisect_left(self._maxes, low - 1)
        last = bisect_right(self._mins, high + 1)
        if first < last:
            low, high = min(low, self._mins[first]), max(high, self._maxes[last - 1])
        self._mins[first:last] = [low]
        self._maxes[first:last] = [high]

    def covers(self, gtcs: GtcRange) -> bool:
        at = bisect_right(self._mins, gtcs.min_gtc) - 1
        return at >= 0 and self._maxes[at] >= gtcs.max_gtc

    def missing(self, gtcs: GtcRange) -> list[GtcRange]:
        """The maximal runs inside `gtcs` that the set lacks."""
        runs = []
        low = gtcs.min_gtc
        for at in range(bisect_left(self._maxes, low), bisect_right(self._mins, gtcs.max_gtc)):
            if self._mins[at] > low:
                runs.append(GtcRange(low, self._mins[at] - 1))
            low = self._maxes[at] + 1
        if low <= gtcs.max_gtc:
            runs.append(GtcRange(low, gtcs.max_gtc))
        return runs
