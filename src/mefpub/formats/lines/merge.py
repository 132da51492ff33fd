"""Adds entries to a report, and merges a day's reports, without losing a line."""

import io
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby

from mefpub.errors import DamagedFileError
from mefpub.formats.lines.reader import TOO_MANY_STRAYS, read_parts
from mefpub.formats.lines.strict import CleanBlock, Entry, SortKey, is_clean_and_sorted, place_of, write_lines
from mefpub.formats.names import MefName
from mefpub.formats.text import wide_encoding

# Fingerprints of the latest reports that we made. One that comes back needs no second check.
_made: deque[tuple[int, int]] = deque(maxlen=64)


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
class _Report:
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
    files = [_classify(data, new, add_counts) for data in versions]
    if len(versions) == 1 and not new:
        return versions[0]
    restated = set().union(*(file.restated for file in files))
    whole = _Report(rows=sorted(_row(key, str(entry).encode()) for key, entry in new.items()))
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


def _without_replaced(file: _Report) -> Iterator[bytes]:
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


def _classify(data: bytes, new: dict[SortKey, Entry], add_counts: bool) -> _Report:
    """The entries that add nothing to the file are taken out of `new`."""
    file = _Report()
    for part in read_parts(data):
        if isinstance(part, CleanBlock):
            for low, high, events, name in zip(*part, strict=True):
                new.pop((low, high, name), None)
                file.rows.append(_row((low, high, name), f"{low},{high},{events},{name}".encode()))
        elif (reading := part.reading).doubt == TOO_MANY_STRAYS:
            raise DamagedFileError(f"{TOO_MANY_STRAYS}; move it out of the target")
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
