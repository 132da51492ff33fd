"""Clean lines, exactly as we write them. They are read a block at a time, so Python never visits each one."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from operator import le, lt
from typing import NamedTuple

from mefpub.formats.names import MEF_SUFFIX_PATTERN, MefName
from mefpub.formats.ranges import MAX_GTC

# Small enough for a block's strings to stay in the processor's cache.
BLOCK_BYTES = 64 * 1024
_NUMBER = "([1-9][0-9]{0,19}+|0)"
_LINE = re.compile(rf"{_NUMBER},{_NUMBER},{_NUMBER},(mef_[0-9]{{1,20}}+_\1_\2{MEF_SUFFIX_PATTERN})\n")

SortKey = tuple[int, int, str]
"""A line's place in a report: its lowest GTC, its highest, and its MEF's name."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One MEF as a line lists it. `events` is None where a line in another layout gives no count."""

    mef: MefName
    events: int | None

    def __str__(self) -> str:
        events = "" if self.events is None else self.events
        return f"{self.mef.gtcs.min_gtc},{self.mef.gtcs.max_gtc},{events},{self.mef.text}"


def write_lines(entries: Iterable[Entry]) -> bytes:
    return "".join(f"{entry}\n" for entry in entries).encode()


class CleanBlock(NamedTuple):
    min_gtcs: list[int]
    max_gtcs: list[int]
    events: list[str]
    names: list[str]

    @property
    def files(self) -> int:
        return len(self.names)


def blocks(data: bytes) -> Iterator[bytes]:
    """`data` in pieces of whole lines. A line longer than a piece comes alone."""
    start = 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + BLOCK_BYTES) + 1 or data.find(b"\n", start) + 1 or len(data)
        yield data[start:end]
        start = end


def read_clean(block: bytes) -> CleanBlock | None:
    """The columns of a block, if every line of it is clean."""
    if len(block) > BLOCK_BYTES or not (first := _LINE.match(text := block.decode("latin-1"))):
        return None
    if first.end() == len(text):
        low, high = int(first[1]), int(first[2])
        return CleanBlock([low], [high], [first[3]], [first[4]]) if low <= high <= MAX_GTC else None
    parts = _LINE.split(text)
    if any(parts[0::5]):
        return None
    lows, highs = list(map(int, parts[1::5])), list(map(int, parts[2::5]))
    if max(highs) > MAX_GTC or not all(map(le, lows, highs)):
        return None
    return CleanBlock(lows, highs, parts[3::5], parts[4::5])


def is_clean_and_sorted(data: bytes) -> bool:
    last: SortKey = (0, 0, "")
    for block in map(read_clean, blocks(data)):
        if block is None:
            return False
        lows, highs, _, names = block
        if (lows[0], highs[0], names[0]) < last:
            return False
        rising = all(map(lt, lows, islice(lows, 1, None)))
        if not rising and any(a > b for a, b in pairwise(zip(lows, highs, names, strict=True))):
            return False
        last = (lows[-1], highs[-1], names[-1])
    return True


def place_of(data: bytes, key: SortKey, start: int) -> int | None:
    """The offset, from `start` on, at which `key` belongs in a clean sorted file. None if it is there."""
    end = len(data)
    # The last line is tried first, since new lines nearly always go after it.
    probe = end - 1
    while start < end:
        begins = data.rfind(b"\n", 0, probe) + 1
        ends = data.index(b"\n", probe)
        low, high, _, name = data[begins:ends].split(b",")
        found = (int(low), int(high), name.decode())
        if found == key:
            return None
        start, end = (ends + 1, end) if found < key else (start, begins)
        probe = (start + end) // 2
    return start
