"""One day's report lines, in a form that is small, and quick to compare as a whole."""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import chain, compress, count, islice, pairwise, repeat
from operator import ne, sub
from typing import NamedTuple, Self

from mefpub.formats.lines import Columns
from mefpub.formats.ranges import GtcRange, GtcSet

_GTCS = re.compile(r"mef_[0-9]+_([0-9]+)_([0-9]+)")


def gtcs_of(name: str) -> GtcRange:
    """Of a name that is known to be a MEF's."""
    match = _GTCS.match(name)
    assert match
    return GtcRange(int(match[1]), int(match[2]))


def touches(known: GtcSet, gtcs: GtcRange) -> bool:
    return known.missing(gtcs) != [gtcs]


class Line(NamedTuple):
    name: str
    events: int | None
    day: date


@dataclass(frozen=True, slots=True)
class DayList:
    day: date
    joined_names: str
    """A string for each would take three times the memory."""
    events: list[int | None]
    runs: list[GtcRange]
    """Of lines that follow each other with no gap or overlap. Most days are one run."""

    @classmethod
    def of(cls, day: date, reports: Iterable[Columns]) -> Self:
        every = list(reports)
        names = "\n".join(chain.from_iterable(each.names for each in every))
        events = list(chain.from_iterable(each.events for each in every))
        return cls(day, names, events, [run for each in every for run in _runs(each)])

    @property
    def names(self) -> list[str]:
        return self.joined_names.split("\n") if self.events else []

    def has_lines_of(self, other: "DayList") -> bool:
        return self.joined_names == other.joined_names and self.events == other.events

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
        return DayList(self.day, "\n".join(kept), list(kept.values()), list(GtcSet(map(gtcs_of, kept))))


def _runs(columns: Columns) -> list[GtcRange]:
    lows, highs = columns.min_gtcs, columns.max_gtcs
    breaks = compress(count(1), map(ne, map(sub, islice(lows, 1, None), highs), repeat(1)))
    ends = [0, *breaks, len(lows)] if lows else []
    return [GtcRange(lows[start], highs[stop - 1]) for start, stop in pairwise(ends)]
