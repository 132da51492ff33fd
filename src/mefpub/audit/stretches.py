"""A report in a few values. Lines whose GTCs follow one another need not be told apart."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from operator import attrgetter, le, sub
from typing import NamedTuple

import msgspec

from mefpub.formats.lines.reader import BadLine, read_parts_with
from mefpub.formats.lines.strict import BLOCK_BYTES, CleanBlock, read_clean
from mefpub.formats.names import MEF_SUFFIX_PATTERN
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.report.summaries import Lines, lines_of_part

# A clean line, except that leading zeros are left for the JSON decoder to refuse.
# Each is atomic: a suffix can match in two ways, so a bad line would double the time for each one above it.
_NUMBER = "[0-9]{1,20}+"
_LINES = re.compile(
    rf"(?>({_NUMBER}),({_NUMBER}),{_NUMBER},mef_{_NUMBER}_\1_\2{MEF_SUFFIX_PATTERN}\n)++".encode()
)
_NAME = re.compile(rb"mef_[^\n]*+\n")


class Stretch(NamedTuple):
    """One line or more of a report, in which each MEF begins just after the one before."""

    min_gtc: int
    max_gtc: int
    first: str
    last: str
    files: int
    events: int
    uncounted: int
    """How many of its lines have no event count."""

    def meets(self, gtcs: GtcSet) -> bool:
        return bool(gtcs) and gtcs.missing(own := GtcRange(self.min_gtc, self.max_gtc)) != [own]


def read_stretches(data: bytes, apart: GtcSet) -> Iterator[Stretch | BadLine]:
    """What `read_lines` gives, a block or a line at a time. A line that meets `apart` comes alone."""

    def read_block(block: bytes) -> Stretch | CleanBlock | None:
        whole = _as_one(block)
        return whole if whole and not whole.meets(apart) else read_clean(block)

    for part in read_parts_with(data, read_block):
        if isinstance(part, Stretch):
            yield part
            continue
        for lines in lines_of_part(part):
            yield from _cut(lines, apart) if isinstance(lines, Lines) else [lines]


def _as_one(block: bytes) -> Stretch | None:
    """Nearly every block is one stretch. Making no text for its lines saves a third of the time."""
    if len(block) > BLOCK_BYTES or not _LINES.fullmatch(block):
        return None
    try:
        numbers = msgspec.json.decode(b"[%b]" % b"".join(_NAME.split(block))[:-1])
    except msgspec.DecodeError:
        return None
    lows, highs = numbers[0::3], numbers[1::3]
    if not (set(map(sub, lows[1:], highs)) <= {1} and all(map(le, lows, highs)) and highs[-1] <= MAX_GTC):
        return None
    first, last = block[: block.index(b"\n")], block[:-1]
    first_name, last_name = (text[text.rindex(b",") + 1 :].decode() for text in (first, last))
    return Stretch(lows[0], highs[-1], first_name, last_name, len(lows), sum(numbers[2::3]), 0)


def _cut(lines: Lines, apart: GtcSet) -> Iterator[Stretch]:
    lows, highs, events, names = lines

    def stretch(start: int, end: int) -> Stretch:
        counts, files = list(map(int, filter(None, events[start:end]))), end - start
        ends = lows[start], highs[end - 1], names[start], names[end - 1]
        return Stretch(*ends, files, sum(counts), files - len(counts))

    steps = map(sub, islice(lows, 1, None), highs)
    for start, end in pairwise([0, *(at for at, step in enumerate(steps, 1) if step != 1), len(names)]):
        if (whole := stretch(start, end)).files > 1 and whole.meets(apart):
            yield from (stretch(at, at + 1) for at in range(start, end))
        else:
            yield whole


def joined(stretches: Iterable[Stretch], apart: GtcSet) -> list[Stretch]:
    """In GTC order, and as few as can be without joining one that meets `apart`."""
    result: list[Stretch] = []
    edge = None
    for each in sorted(stretches, key=attrgetter("min_gtc")):
        is_apart = each.meets(apart)
        if each.min_gtc == edge and not is_apart:
            low, _, first, _, files, events, uncounted = result[-1]
            sums = (files + each.files, events + each.events, uncounted + each.uncounted)
            result[-1] = Stretch(low, each.max_gtc, first, each.last, *sums)
        else:
            result.append(each)
        edge = None if is_apart else each.max_gtc + 1
    return result


def doubled_gtcs(stretches: Iterable[Stretch]) -> GtcSet:
    """The GTCs that more than one of them covers."""
    doubled, furthest = GtcSet(), -1
    for each in sorted(stretches, key=attrgetter("min_gtc")):
        if each.min_gtc <= furthest:
            doubled.add(GtcRange(each.min_gtc, min(each.max_gtc, furthest)))
        furthest = max(furthest, each.max_gtc)
    return doubled
