"""What the index keeps of an old closed report in place of its lines."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import sub
from typing import NamedTuple, Self

from mefpub.formats.lines import BadLine
from mefpub.formats.lines.reader import Line, read_parts
from mefpub.formats.lines.strict import CleanBlock
from mefpub.formats.names import MefName
from mefpub.formats.packed import Packed
from mefpub.formats.ranges import GtcRange, GtcSet


class Lines(NamedTuple):
    """Some lines of a file, as columns. Counts are text, since one may not fit SQLite's integers."""

    min_gtcs: list[int]
    max_gtcs: list[int]
    events: list[str] | list[None]
    names: list[str]


def lines_in(data: bytes | Packed) -> Iterator[Lines | BadLine]:
    """What a meta file or report says, in bounded memory."""
    for part in read_parts(data):
        yield from lines_of_part(part)


def lines_of_part(part: CleanBlock | Line) -> Iterator[Lines | BadLine]:
    if isinstance(part, CleanBlock):
        yield Lines(*part)
        return
    events = part.reading.events
    for mef in part.reading.mefs:
        counts: list[str] | list[None] = [None] if events is None else [str(events)]
        yield Lines([mef.gtcs.min_gtc], [mef.gtcs.max_gtc], counts, [mef.text])
    if part.reading.doubt:
        yield BadLine(part.number, part.reading.doubt)


class Span(NamedTuple):
    """No MEF of the report has a name with a time or a GTC outside it."""

    first_time: int
    last_time: int
    min_gtc: int
    max_gtc: int

    def holds(self, mef: MefName) -> bool:
        is_within = self.min_gtc <= mef.gtcs.min_gtc and mef.gtcs.max_gtc <= self.max_gtc
        return is_within and self.first_time <= mef.time <= self.last_time


@dataclass
class Summary:
    lines: int = 0
    events: int = 0
    span: Span | None = None
    """None if it lists no MEF."""
    gtcs: GtcSet = field(default_factory=GtcSet)
    names: tuple[str, ...] = ()
    """The first and the last of its MEFs' names, sorted as text."""
    is_rising: bool = True
    """Each line's GTCs lie above those of all lines before it, so no MEF has two lines."""

    def add(self, lines: Lines) -> None:
        lows, highs, events, names = lines
        times = [int(name[4 : name.index("_", 4)]) for name in names]
        new = Span(min(times), max(times), min(lows), max(highs))
        steps = set(map(sub, islice(lows, 1, None), highs))
        self.is_rising &= min(steps, default=1) > 0 and (not self.span or self.span.max_gtc < lows[0])
        ends = (*self.names, min(names), max(names))
        self.names = min(ends), max(ends)
        old = self.span or new
        self.span = Span(min(old[0], new[0]), max(old[1], new[1]), min(old[2], new[2]), max(old[3], new[3]))
        self.lines += len(names)
        self.events += sum(map(int, filter(None, events)))
        for run in [GtcRange(lows[0], highs[-1])] if steps <= {1} else map(GtcRange, lows, highs):
            self.gtcs.add(run)

    def encode(self) -> tuple[str, str]:
        """The span comes apart, since the runs may be as many as the lines."""
        runs = [(run.min_gtc, run.max_gtc) for run in self.gtcs]
        rest = [self.lines, self.events, runs, self.names, self.is_rising]
        return json.dumps(self.span), json.dumps(rest, separators=(",", ":"))

    @classmethod
    def decode(cls, span: str, rest: str) -> Self:
        lines, events, runs, names, is_rising = json.loads(rest)
        gtcs = GtcSet(GtcRange(*run) for run in runs)
        return cls(lines, events, decode_span(span), gtcs, tuple(names), is_rising)


def decode_span(text: str) -> Span | None:
    return Span(*numbers) if (numbers := json.loads(text)) else None
