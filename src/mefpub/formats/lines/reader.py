"""Reads a meta file or report: each block strictly if it is clean, and else leniently, line by line."""

import re
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple, Protocol, TypeVar

from mefpub.errors import DamagedFileError
from mefpub.formats.limits import MAX_LINE_BYTES, MAX_LIST_BYTES, MAX_STRAY_LINES
from mefpub.formats.lines.headings import count_titles, is_note
from mefpub.formats.lines.lenient import Reading, read_line
from mefpub.formats.lines.strict import CleanBlock, Entry, blocks, read_clean
from mefpub.formats.names import MefName
from mefpub.formats.packed import pieces
from mefpub.formats.ranges import GtcRange
from mefpub.formats.text import as_utf8, plain_lines, wide_encoding

# From the first byte of a line that an empty row would not have, to the line's end.
_FILLED = re.compile(rb"""[^\s,;|"'\x1a][^\n]*""")
_INVISIBLE = " \t,;|\"'\u00a0\u200b\ufeff"
_MOST_TITLE_LINES = 50
_TOO_LONG = Reading(doubt=f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes")
TOO_MANY_STRAYS = f"more than {MAX_STRAY_LINES:,} lines name no MEF, so this is no report or meta file"


class _HasLines(Protocol):
    @property
    def files(self) -> int: ...


Block = TypeVar("Block", bound=_HasLines)


@dataclass(frozen=True, slots=True)
class BadLine:
    """A line that cannot be read, or not wholly. Lines are numbered from 1."""

    number: int
    cause: str

    def __str__(self) -> str:
        return f"line {self.number}: {self.cause}"


@dataclass(frozen=True, slots=True)
class Columns:
    """A file's entries as parallel lists, in its own order."""

    min_gtcs: list[int] = field(default_factory=list)
    max_gtcs: list[int] = field(default_factory=list)
    events: list[int | None] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    bad_lines: list[BadLine] = field(default_factory=list)


class Line(NamedTuple):
    """A line outside a clean block. A title, header or comment has an empty reading."""

    number: int
    raw: bytes
    reading: Reading


def read_lines(data: bytes) -> Iterator[Entry | BadLine]:
    """What a meta file or report says, in its own order.

    A line that names a MEF but is otherwise doubtful gives both an `Entry` and a `BadLine`.
    """
    for part in read_parts(data):
        if isinstance(part, CleanBlock):
            for low, high, events, name in zip(*part, strict=True):
                time = int(name[4 : name.index("_", 4)])
                yield Entry(MefName(GtcRange(low, high), time, name), int(events))
            continue
        yield from (Entry(mef, part.reading.events) for mef in part.reading.mefs)
        if part.reading.doubt:
            yield BadLine(part.number, part.reading.doubt)


def read_columns(data: bytes) -> Columns:
    """The same as `read_lines`, without an object for each line."""
    columns = Columns()
    for part in read_parts(data):
        if isinstance(part, CleanBlock):
            columns.min_gtcs.extend(part.min_gtcs)
            columns.max_gtcs.extend(part.max_gtcs)
            columns.events.extend(map(int, part.events))
            columns.names.extend(part.names)
            continue
        for mef in part.reading.mefs:
            columns.min_gtcs.append(mef.gtcs.min_gtc)
            columns.max_gtcs.append(mef.gtcs.max_gtc)
            columns.events.append(part.reading.events)
            columns.names.append(mef.text)
        if part.reading.doubt:
            columns.bad_lines.append(BadLine(part.number, part.reading.doubt))
    return columns


def read_counts(data: bytes) -> Iterator[Iterable[tuple[str, str | None]] | BadLine]:
    """The same again for an index, in bounded memory: runs of MEFs' names with their counts as text."""
    for part in read_parts(data):
        if isinstance(part, CleanBlock):
            yield zip(part.names, part.events, strict=True)
            continue
        events = None if part.reading.events is None else str(part.reading.events)
        yield [(mef.text, events) for mef in part.reading.mefs]
        if part.reading.doubt:
            yield BadLine(part.number, part.reading.doubt)


def normalised(data: bytes | Iterable[bytes]) -> Iterator[bytes]:
    """The file as its lines are read: UTF-8, or its own 8-bit encoding, with LF. In pieces of whole lines."""
    waiting: list[bytes] = []
    for piece in _in_utf8(pieces(data)):
        # Near the piece's end, a CR may be the first half of a line end.
        if end := piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -4) + 1:
            yield plain_lines(b"".join([*waiting, piece[:end]]))
            waiting = []
        waiting.append(piece[end:])
    yield plain_lines(b"".join(waiting))


def _in_utf8(rest: Iterator[bytes]) -> Iterator[bytes]:
    if not wide_encoding(first := next(rest, b"")):
        return chain([first], rest)
    # Zeros that a crash left at the start look like UTF-32. Converting must not hide the names after them.
    converted = as_utf8(data := b"".join([first, *rest]))
    return pieces(converted if converted.count(b"mef_") >= data.count(b"mef_") else data)


def read_parts(data: bytes | Iterable[bytes]) -> Iterator[CleanBlock | Line]:
    return read_parts_with(data, read_clean)


def read_parts_with(
    data: bytes | Iterable[bytes], read_block: Callable[[bytes], Block | None]
) -> Iterator[Block | Line]:
    """`read_block` answers for the same blocks as `read_clean`."""
    # Most meta files are one small clean block.
    if isinstance(data, bytes) and (clean := read_block(data)):
        yield clean
        return
    if isinstance(data, Sized):
        require_within_limit(data)
    rest = normalised(data)
    # The first piece is short if a long line follows it.
    head = b"".join(islice(rest, 2))
    titles = _titles(head)
    if any(title.strip() for title in titles):
        yield from (Line(number, raw, Reading()) for number, raw in enumerate(titles, 1))
    number, strays = 1, 0
    for block in chain.from_iterable(map(blocks, chain([head], rest))):
        if clean := read_block(block):
            yield clean
            number += clean.files
            continue
        for line in _lines(block, number, skip=len(titles)):
            strays += not line.reading.mefs
            if strays > MAX_STRAY_LINES:
                yield Line(line.number, b"", Reading(doubt=TOO_MANY_STRAYS))
                return
            yield line
        number += block.count(b"\n")


def require_within_limit(data: Sized) -> None:
    if len(data) > MAX_LIST_BYTES:
        raise DamagedFileError(f"the file is larger than the limit of {MAX_LIST_BYTES:,} bytes")


def _titles(data: bytes) -> list[bytes]:
    """The lines of the file's heading. Words with no table under them are not one."""
    above: list[bytes] = []
    for raw in data[:MAX_LINE_BYTES].split(b"\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]:
        if b"mef_" in raw:
            return above[: count_titles([_decoded(line) for line in above])]
        above.append(raw)
    # A table without rows still has its header.
    while above and not is_note(_decoded(above[-1])):
        above.pop()
    return above[: count_titles([_decoded(line) for line in above])] if len(data) <= MAX_LINE_BYTES else []


def _lines(block: bytes, number: int, skip: int) -> Iterator[Line]:
    """The filled lines of a block that begins with line `number`, after the file's first `skip`."""
    counted = 0
    for match in _FILLED.finditer(block):
        start = block.rfind(b"\n", 0, match.start()) + 1
        number += block.count(b"\n", counted, start)
        counted = start
        raw = block[start : match.end()]
        if len(raw) > MAX_LINE_BYTES:
            yield Line(number, raw, _TOO_LONG)
        elif number > skip and (text := _decoded(raw)).strip(_INVISIBLE):
            reading = read_line(text)
            yield Line(number, raw, Reading() if not reading.mefs and is_note(text) else reading)


def _decoded(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")
