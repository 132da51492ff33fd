"""One day's report lines, in a form that is small, and quick to compare as a whole."""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from itertools import chain, compress, count, islice, pairwise, repeat
from operator import ne, sub
from typing import NamedTuple, Self

from mefpub.formats.lines import Columns
from mefpub.formats.packed import Packed
from mefpub.formats.ranges import GtcRange, GtcSet

_GTCS = re.compile(r"mef_[0-9]+_([0-9]{1,20})_([0-9]{1,20})")


def gtcs_of(name: str) -> GtcRange:
    """Of a name that is known to be a MEF's."""
    match = _GTCS.match(name)
    assert match
    return GtcRange(int(match[1]), int(match[2]))


def time_of(name: str) -> int:
    return int(name[4 : name.index("_", 4)])


def lowest_gtc(names: Iterable[str]) -> int:
    return min((int(name.split("_", 3)[2]) for name in names), default=0)


def touches(known: GtcSet, gtcs: GtcRange) -> bool:
    return known.missing(gtcs) != [gtcs]


class Line(NamedTuple):
    name: str
    events: int | None
    day: date


@dataclass(frozen=True, slots=True)
class DayList:
    day: date
    packed_names: Packed = field(default_factory=lambda: Packed(b""))
    """A line for each. A string for each would take over ten times the memory."""
    events: list[int | None] = field(default_factory=list)
    runs: list[GtcRange] = field(default_factory=list)
    """Of lines that follow each other with no gap or overlap. Most days are one run."""

    @classmethod
    def of(cls, day: date, columns: Columns) -> Self:
        return cls(day, _as_lines(columns.names), columns.events, _runs(columns))

    @property
    def joined_names(self) -> str:
        return bytes(self.packed_names).decode()

    @property
    def names(self) -> list[str]:
        return self.joined_names.split("\n")[:-1]

    def __add__(self, other: "DayList") -> "DayList":
        names = Packed(chain(self.packed_names, other.packed_names))
        return DayList(self.day, names, self.events + other.events, self.runs + other.runs)

    def part(self, lines: slice) -> "DayList":
        """Some lines of a list that is one run."""
        names = self.names[lines]
        run = GtcRange(gtcs_of(names[0]).min_gtc, gtcs_of(names[-1]).max_gtc)
        return DayList(self.day, _as_lines(names), self.events[lines], [run])

    def not_in(self, other: "DayList") -> list[Line]:
        shared = shared_lines(self.joined_names, other.joined_names)
        if shared and self.events[shared.ours] == other.events[shared.theirs]:
            ours, theirs = self._outside(shared.ours), other._outside(shared.theirs)
        else:
            ours, theirs = self._outside(slice(0, 0)), other._outside(slice(0, 0))
        return [Line(name, events, self.day) for name, events in ours - theirs]

    def touching(self, gtcs: GtcSet) -> Iterator[Line]:
        for name, events in zip(self.names, self.events, strict=True):
            if touches(gtcs, gtcs_of(name)):
                yield Line(name, events, self.day)

    def without(self, names: Container[str]) -> "DayList":
        """Each other MEF once, with a count if any of its lines has one."""
        kept: dict[str, int | None] = {}
        for name, events in zip(self.names, self.events, strict=True):
            if name not in names and kept.get(name) is None:
                kept[name] = events
        return DayList(self.day, _as_lines(kept), list(kept.values()), list(GtcSet(map(gtcs_of, kept))))

    def _outside(self, lines: slice) -> set[tuple[str, int | None]]:
        names, after = self.joined_names, len(self.events) - lines.stop
        first = names.split("\n", lines.start)[: lines.start]
        last = names.rsplit("\n", after + 1)[-after - 1 : -1]
        return set(zip(first + last, self.events[: lines.start] + self.events[lines.stop :], strict=True))


class SharedLines(NamedTuple):
    """Where two texts have the same lines, by line and, in the first, by character."""

    ours: slice
    theirs: slice
    start: int
    stop: int


def shared_lines(ours: str, theirs: str) -> SharedLines | None:
    """For texts of whole lines that differ only at their ends, as two targets' days do around midnight."""
    start, their_start = _start_in(ours, theirs), 0
    if start < 0:
        start, their_start = 0, _start_in(theirs, ours)
    stop = min(len(ours), start + len(theirs) - their_start)
    if their_start < 0 or not (
        ours[start:stop].endswith("\n") and theirs.startswith(ours[start:stop], their_start)
    ):
        return None
    first, their_first = ours.count("\n", 0, start), theirs.count("\n", 0, their_start)
    lines = ours.count("\n", start, stop)
    return SharedLines(slice(first, first + lines), slice(their_first, their_first + lines), start, stop)


def _start_in(text: str, other: str) -> int:
    """Where `text` has the first line of `other`, or -1."""
    line = other[: other.find("\n") + 1]
    if text.startswith(line):
        return 0
    at = text.find(f"\n{line}")
    return at + (at >= 0)


def _as_lines(names: Iterable[str]) -> Packed:
    return Packed("\n".join([*names, ""]).encode())


def _runs(columns: Columns) -> list[GtcRange]:
    lows, highs = columns.min_gtcs, columns.max_gtcs
    breaks = compress(count(1), map(ne, map(sub, islice(lows, 1, None), highs), repeat(1)))
    ends = [0, *breaks, len(lows)] if lows else []
    return [GtcRange(lows[start], highs[stop - 1]) for start, stop in pairwise(ends)]
