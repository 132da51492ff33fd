"""Gaps and overlaps among named GTC ranges, in one pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import le

from mefpub.formats.ranges import GtcRange, GtcSet


@dataclass(frozen=True, slots=True)
class Gap:
    """A maximal run of GTCs that no file covers, with the file on each side."""

    min_gtc: int
    max_gtc: int
    before: str | None
    """None if the gap is at the start of the sequence."""
    after: str

    @property
    def gtcs(self) -> GtcRange:
        return GtcRange(self.min_gtc, self.max_gtc)


@dataclass(frozen=True, slots=True)
class Overlap:
    """A maximal run of GTCs that more than one file covers, with every file that reaches into it."""

    min_gtc: int
    max_gtc: int
    files: tuple[str, ...]

    @property
    def gtcs(self) -> GtcRange:
        return GtcRange(self.min_gtc, self.max_gtc)


@dataclass(frozen=True, slots=True)
class Coverage:
    files: int = 0
    min_gtc: int | None = None
    max_gtc: int | None = None
    gaps: tuple[Gap, ...] = ()
    overlaps: tuple[Overlap, ...] = ()
    lost_if_deleted: Mapping[str, tuple[GtcRange, ...]] = field(default_factory=dict)
    """For each file of an overlap, the GTCs that no other file covers."""
    repeats: tuple[int, ...] = ()
    """The input's positions that were skipped, since an earlier one has the same name and start."""


def coverage_of(files: Iterable[tuple[str, GtcRange]], *, start: int | None = None) -> Coverage:
    """The coverage of named ranges in any order. See `coverage_of_columns` for `start`."""
    pairs = list(files)
    lows, highs = [gtcs.min_gtc for _, gtcs in pairs], [gtcs.max_gtc for _, gtcs in pairs]
    return coverage_of_columns(lows, highs, [name for name, _ in pairs], start=start)


def coverage_of_columns(
    min_gtcs: Sequence[int], max_gtcs: Sequence[int], names: Sequence[str], *, start: int | None = None
) -> Coverage:
    """The coverage of parallel lists, which spare a million files an object each.

    With `start`, no GTC below it is missed, and those from it up to the first file are.
    """
    if not names:
        return Coverage()
    order: Sequence[int] = range(len(names))
    # Reports are nearly always in order already, and finding that out is far cheaper than sorting.
    if not all(map(le, min_gtcs, islice(min_gtcs, 1, None))):
        order = sorted(order, key=min_gtcs.__getitem__)
    lowest = min_gtcs[order[0]]
    floor = lowest if start is None else start
    gaps = [Gap(floor, lowest - 1, None, names[order[0]])] if floor < lowest else []
    doubled = _Overlaps(min_gtcs, max_gtcs, names)
    # `furthest` is the file that reaches the highest GTC so far, and `edge` the first GTC past it.
    furthest, edge = order[0], lowest
    for at in order:
        low = min_gtcs[at]
        if low != edge:
            if low < edge:
                doubled.add(at, furthest)
                if max_gtcs[at] < edge:
                    continue
            elif low > floor:
                gaps.append(Gap(max(edge, floor), low - 1, names[furthest], names[at]))
        furthest, edge = at, max_gtcs[at] + 1
    return Coverage(
        files=len(names) - len(doubled.repeats),
        min_gtc=lowest,
        max_gtc=edge - 1,
        gaps=tuple(gaps),
        overlaps=doubled.overlaps(),
        lost_if_deleted=doubled.lost_if_deleted(),
        repeats=tuple(doubled.repeats),
    )


@dataclass(slots=True)
class _Run:
    low: int
    high: int
    members: list[int]


class _Overlaps:
    """Collects the overlaps, from files that come in order of their first GTC.

    At most one file of a run begins before it, so the runs' lists together stay linear in size.
    """

    def __init__(self, min_gtcs: Sequence[int], max_gtcs: Sequence[int], names: Sequence[str]) -> None:
        self._lows, self._highs, self._names = min_gtcs, max_gtcs, names
        self._runs: list[_Run] = []
        self._start = -1
        self._starting: set[str] = set()
        self.repeats: list[int] = []

    def add(self, at: int, furthest: int) -> None:
        """Take a file that begins inside `furthest`."""
        low, name = self._lows[at], self._names[at]
        if low != self._start:
            self._start = low
            self._starting = {self._names[furthest]} if self._lows[furthest] == low else set()
        if name in self._starting:
            self.repeats.append(at)
            return
        self._starting.add(name)
        high = min(self._highs[at], self._highs[furthest])
        if self._runs and low <= self._runs[-1].high + 1:
            run = self._runs[-1]
            run.high = max(run.high, high)
            run.members += (furthest, at)
        else:
            self._runs.append(_Run(low, high, [furthest, at]))

    def overlaps(self) -> tuple[Overlap, ...]:
        def in_order(members: list[int]) -> tuple[str, ...]:
            files = {(self._lows[at], self._highs[at], self._names[at]) for at in members}
            return tuple(name for _, _, name in sorted(files))

        return tuple(Overlap(run.low, run.high, in_order(run.members)) for run in self._runs)

    def lost_if_deleted(self) -> dict[str, tuple[GtcRange, ...]]:
        doubled = GtcSet(GtcRange(run.low, run.high) for run in self._runs)
        members = dict.fromkeys(at for run in self._runs for at in run.members)
        return {
            self._names[at]: tuple(doubled.missing(GtcRange(self._lows[at], self._highs[at])))
            for at in members
        }
