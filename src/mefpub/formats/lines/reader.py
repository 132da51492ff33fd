"""The lines of meta files and reports: `minGtc,maxGtc,eventCount,mefName`."""

import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby

from mefpub.errors import DamagedFileError
from mefpub.formats.limits import MAX_LINE_BYTES, MAX_LIST_BYTES, MAX_STRAY_LINES
from mefpub.formats.lines.headings import count_titles, is_note
from mefpub.formats.lines.lenient import Reading, read_line
from mefpub.formats.lines.strict import CleanBlock, SortKey, blocks, is_clean_and_sorted, place_of, read_clean
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange
from mefpub.formats.text import as_utf8, plain_lines, wide_encoding

# From the first byte of a line that an empty row would not have, to the line's end.
_FILLED = re.compile(rb"""[^\s,;|"'\x1a][^\n]*""")
_INVISIBLE = " \t,;|\"'\u00a0\u200b\ufeff"
_MOST_TITLE_LINES = 50
_TOO_LONG = Reading(doubt=f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes")
_TOO_STRAY = f"more than {MAX_STRAY_LINES:,} lines name no MEF, so this is no report or meta file"

# Fingerprints of the latest reports that we made. One that comes back needs no second check.
_made: deque[tuple[int, int]] = deque(maxlen=64)


@dataclass(frozen=True, slots=True)
class Entry:
    """One MEF as a line lists it. `events` is None where a line in another layout gives no count."""

    mef: MefName
    events: int | None

    def __str__(self) -> str:
        events = "" if self.events is None else self.events
        return f"{self.mef.gtcs.min_gtc},{self.mef.gtcs.max_gtc},{events},{self.mef.text}"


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


@dataclass(frozen=True, slots=True)
class _Line:
    """A line outside a clean block. A title, header or comment has an empty reading."""

    number: int
    raw: bytes
    reading: Reading


def read_lines(data: bytes) -> Iterator[Entry | BadLine]:
    """What a meta file or report says, in its own order.

    A line that names a MEF but is otherwise doubtful gives both an `Entry` and a `BadLine`.
    """
    for part in _parts(data):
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
    for part in _parts(data):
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
    for part in _parts(data):
        if isinstance(part, CleanBlock):
            yield zip(part.names, part.events, strict=True)
            continue
        events = None if part.reading.events is None else str(part.reading.events)
        yield [(mef.text, events) for mef in part.reading.mefs]
        if part.reading.doubt:
            yield BadLine(part.number, part.reading.doubt)


def write_lines(entries: Iterable[Entry]) -> bytes:
    return "".join(f"{entry}\n" for entry in entries).encode()


def merge_report(versions: Sequence[bytes], entries: Iterable[Entry], *, add_counts: bool = False) -> bytes:
    """One report from a day's files and the entries that they do not list yet, by minimum GTC.

    No line is lost. A single file that gains nothing comes back byte for byte. Raises
    `DamagedFileError` for a file that is past a limit, since its lines could not all be kept.

    With `add_counts`, an entry is also added if only lines without a count list its MEF. It replaces such
    a line if that says nothing more, and otherwise stands before it.
    """
    new: dict[SortKey, Entry] = {}
    for entry in entries:
        new.setdefault(_key(entry.mef), entry)
    if len(versions) == 1 and not new:
        return versions[0]
    only = versions[0] if versions else b""
    if len(versions) <= 1 and ((len(only), hash(only)) in _made or is_clean_and_sorted(only)):
        return _insert(only, new)
    return _rewrite(versions, new, add_counts)


def _key(mef: MefName) -> SortKey:
    return mef.gtcs.min_gtc, mef.gtcs.max_gtc, mef.text


def _insert(report: bytes, new: dict[SortKey, Entry]) -> bytes:
    """Add lines to a clean sorted report, and only copy the rest of it."""
    pieces: list[bytes | memoryview] = []
    start = 0
    keys = sorted(new)
    for at, key in enumerate(keys):
        if start == len(report):
            pieces += b"", write_lines(map(new.__getitem__, keys[at:]))
            break
        if (place := place_of(report, key, start)) is not None:
            pieces += memoryview(report)[start:place], write_lines([new[key]])
            start = place
    if not pieces:
        return report
    merged = b"".join([*pieces, memoryview(report)[start:]])
    if is_clean_and_sorted(b"".join(pieces[1::2])):
        _made.append((len(merged), hash(merged)))
    return merged


@dataclass
class _Sorted:
    """A file's lines by kind. A row has its sort key in front, as bytes, to keep a million rows small."""

    headings: list[bytes] = field(default_factory=list)
    rows: list[bytes] = field(default_factory=list)
    strays: list[bytes] = field(default_factory=list)
    restated: set[bytes] = field(default_factory=set)
    """The clean rows that lines in another layout stand for."""
    uncounted: dict[bytes, bool] = field(default_factory=dict)
    """The rows that are to get a count, each with whether it is bare."""


def _rewrite(versions: Sequence[bytes], new: dict[SortKey, Entry], add_counts: bool) -> bytes:
    """Headings first, then every line that names a MEF, then the lines that cannot be read."""
    files = [_sort_out(data, new, add_counts) for data in versions]
    if len(versions) == 1 and not new:
        return versions[0]
    restated = set().union(*(file.restated for file in files))
    whole = _Sorted(rows=sorted(_row(key, str(entry).encode()) for key, entry in new.items()))
    while files:
        file = files.pop(0)
        whole.uncounted |= file.uncounted
        said_elsewhere = restated - file.restated
        whole.rows = list(_union(whole.rows, [row for row in file.rows if row not in said_elsewhere]))
        # One file's title can be another's stray line, so the two kinds share a tally.
        kept = Counter(line for line in chain(whole.headings, whole.strays) if line.strip())
        headings = _beyond(kept, file.headings)
        whole.headings += headings if any(line.strip() for line in headings) else []
        whole.strays += _beyond(kept, file.strays)
    rows = (row.split(b"\n")[1] for row in _without_replaced(whole))
    output = io.BytesIO()
    output.writelines(line + b"\n" for line in chain(whole.headings, rows, whole.strays))
    merged = output.getvalue()
    # Kept bytes that look like UTF-16 must not change how the whole file is read.
    return b"\n" * 4 + merged if wide_encoding(merged) else merged


def _without_replaced(file: _Sorted) -> Iterator[bytes]:
    """The rows, without the bare ones whose MEF has a count. That count comes first, for other readers."""
    if not file.uncounted:
        yield from file.rows
        return
    for _, group in groupby(file.rows, key=lambda row: row.partition(b"\n")[0]):
        rows = list(group)
        counted = [row for row in rows if row not in file.uncounted]
        yield from counted
        yield from (row for row in rows if row in file.uncounted and not (counted and file.uncounted[row]))


def _row(key: SortKey, line: bytes) -> bytes:
    return b"%020d%020d%b\n%b" % (key[0], key[1], key[2].encode(), line)


def _beyond(copies: Counter[bytes], lines: list[bytes]) -> list[bytes]:
    """The lines, in order, that are left after each has used up one of its `copies`."""
    left = []
    for line in lines:
        copies[line] -= 1
        if copies[line] < 0:
            left.append(line)
    return left


def _union(left: list[bytes], right: list[bytes]) -> Iterator[bytes]:
    """Each row of two sorted lists as often as the list that has it most often, so none is doubled."""
    at = 0
    for row in left:
        while at < len(right) and right[at] < row:
            yield right[at]
            at += 1
        at += at < len(right) and right[at] == row
        yield row
    yield from right[at:]


def _sort_out(data: bytes, new: dict[SortKey, Entry], add_counts: bool) -> _Sorted:
    """The entries that add nothing to the file are taken out of `new`."""
    file = _Sorted()
    for part in _parts(data):
        if isinstance(part, CleanBlock):
            for low, high, events, name in zip(*part, strict=True):
                new.pop((low, high, name), None)
                file.rows.append(_row((low, high, name), f"{low},{high},{events},{name}".encode()))
        elif (reading := part.reading).doubt == _TOO_STRAY:
            raise DamagedFileError(f"{_TOO_STRAY}; move it out of the target")
        elif reading.mefs:
            lacks_count = add_counts and reading.events is None
            for key in map(_key, reading.mefs):
                if key in new and (not lacks_count or new[key].events is None):
                    del new[key]
            key = _key(reading.mefs[0])
            clean = _row(key, str(Entry(reading.mefs[0], reading.events)).encode())
            file.rows.append(clean if reading.standard else _row(key, part.raw))
            if lacks_count:
                file.uncounted[file.rows[-1]] = reading.bare
            if not reading.standard and not reading.doubt:
                file.restated.add(clean)
        else:
            (file.strays if reading.doubt else file.headings).append(part.raw)
    file.rows.sort()
    return file


def normalised(data: bytes) -> bytes:
    """The file as its lines are read: UTF-8, or its own 8-bit encoding, with LF."""
    # Zeros that a crash left at the start look like UTF-32. Converting must not hide the names after them.
    if (converted := as_utf8(data)) is not data and converted.count(b"mef_") >= data.count(b"mef_"):
        data = converted
    return plain_lines(data)


def _parts(data: bytes) -> Iterator[CleanBlock | _Line]:
    # Most meta files are one small clean block.
    if clean := read_clean(data):
        yield clean
        return
    if len(data) > MAX_LIST_BYTES:
        raise DamagedFileError(f"the file is larger than the limit of {MAX_LIST_BYTES:,} bytes")
    data = normalised(data)
    titles = _titles(data)
    if any(title.strip() for title in titles):
        yield from (_Line(number, raw, Reading()) for number, raw in enumerate(titles, 1))
    number, strays = 1, 0
    for block in blocks(data):
        if clean := read_clean(block):
            yield clean
            number += len(clean.names)
            continue
        for line in _lines(block, number, skip=len(titles)):
            strays += not line.reading.mefs
            if strays > MAX_STRAY_LINES:
                yield _Line(line.number, b"", Reading(doubt=_TOO_STRAY))
                return
            yield line
        number += block.count(b"\n")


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


def _lines(block: bytes, number: int, skip: int) -> Iterator[_Line]:
    """The filled lines of a block that begins with line `number`, after the file's first `skip`."""
    counted = 0
    for match in _FILLED.finditer(block):
        start = block.rfind(b"\n", 0, match.start()) + 1
        number += block.count(b"\n", counted, start)
        counted = start
        raw = block[start : match.end()]
        if len(raw) > MAX_LINE_BYTES:
            yield _Line(number, raw, _TOO_LONG)
        elif number > skip and (text := _decoded(raw)).strip(_INVISIBLE):
            reading = read_line(text)
            yield _Line(number, raw, Reading() if not reading.mefs and is_note(text) else reading)


def _decoded(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")
