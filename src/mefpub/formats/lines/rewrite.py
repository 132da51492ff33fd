"""Merges reports of any layout and order, line by line. The lines wait compressed, in sorted runs."""

import heapq
import marshal
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, repeat
from operator import itemgetter

from mefpub.errors import DamagedFileError
from mefpub.formats.groups import in_groups
from mefpub.formats.lines.reader import TOO_MANY_STRAYS, read_parts
from mefpub.formats.lines.strict import CleanBlock, Entry, SortKey, read_clean
from mefpub.formats.names import MefName
from mefpub.formats.packed import Packed
from mefpub.formats.text import wide_encoding

_RUN_ROWS = 20_000
_PAGE_ROWS = 400
_PIECE_LINES = 4000
_NEW = 0

_Row = tuple[int, int, str, bytes, int, bytes, bool, bool]
"""A `SortKey`, the line, and the number of its file. Then the clean line that it stands for, if it is in
another layout; whether it is to get a count; and whether it says nothing else. Plain, for `marshal`."""


def sort_key(mef: MefName) -> SortKey:
    return mef.gtcs.min_gtc, mef.gtcs.max_gtc, mef.text


class Rewrite:
    """Headings first, then every line that names a MEF, then the lines that cannot be read."""

    def __init__(self, new: dict[SortKey, Entry], *, add_counts: bool = False) -> None:
        self.new = new
        """The entries that add something to the files so far."""
        self._add_counts, self._files = add_counts, 0
        self._headings: list[bytes] = []
        self._strays: list[bytes] = []
        self._rows = _SortedRows()

    def add(self, data: bytes | Iterable[bytes]) -> None:
        self._files += 1
        headings: list[bytes] = []
        strays: list[bytes] = []
        for part in read_parts(data):
            if isinstance(part, CleanBlock):
                self._add_clean(part)
            elif (reading := part.reading).doubt == TOO_MANY_STRAYS:
                raise DamagedFileError(f"{TOO_MANY_STRAYS}; move it out of the target")
            elif reading.mefs:
                lacks_count = self._add_counts and reading.events is None
                for key in map(sort_key, reading.mefs):
                    if key in self.new and (not lacks_count or self.new[key].events is None):
                        del self.new[key]
                clean = str(Entry(reading.mefs[0], reading.events)).encode()
                line, restated = (
                    (clean, b"") if reading.standard else (part.raw, b"" if reading.doubt else clean)
                )
                key = sort_key(reading.mefs[0])
                self._rows.add([(*key, line, self._files, restated, lacks_count, reading.bare)])
            else:
                (strays if reading.doubt else headings).append(part.raw)
        # One file's title can be another's stray line, so the two kinds share a tally.
        kept = Counter(line for line in chain(self._headings, self._strays) if line.strip())
        headings = _beyond(kept, headings)
        self._headings += headings if any(line.strip() for line in headings) else []
        self._strays += _beyond(kept, strays)

    def finish(self) -> Packed:
        self._rows.add(
            (*key, str(entry).encode(), _NEW, b"", False, False) for key, entry in self.new.items()
        )
        groups = in_groups(chain(self._headings, self._lines(), self._strays), _PIECE_LINES)
        pieces = (b"\n".join(lines) + b"\n" for lines in groups)
        first = next(pieces, b"")
        # Kept bytes that look like UTF-16 must not change how the whole file is read.
        return Packed(chain([b"\n" * 4 + first if wide_encoding(first) else first], pieces))

    def _add_clean(self, block: CleanBlock) -> None:
        lows, highs, _, names = block
        for key in self.new.keys() & zip(lows, highs, names, strict=True) if self.new else ():
            del self.new[key]
        lines = map(str.encode, map("{},{},{},{}".format, *block))
        self._rows.add(_clean_rows(block, lines, self._files))

    def _lines(self) -> Iterator[bytes]:
        for _, group in groupby(self._rows.take(), key=itemgetter(2)):
            rows = list(group)
            # Two files of one day share nearly all their lines.
            if len(rows) == 1 or (len(rows) == 2 and rows[0][3] == rows[1][3] and rows[0][4] != rows[1][4]):
                yield rows[0][3]
            else:
                yield from _lines_of_one_mef(rows)


class _SortedRows:
    def __init__(self) -> None:
        self._waiting: list[_Row] = []
        self._runs: list[list[Packed]] = []
        self._last: _Row | None = None

    def add(self, rows: Iterable[_Row]) -> None:
        self._waiting += rows
        if len(self._waiting) < _RUN_ROWS:
            return
        waiting, self._waiting = sorted(self._waiting), []
        if self._last is None or waiting[0] < self._last:
            self._runs.append([])
        pages = (waiting[at : at + _PAGE_ROWS] for at in range(0, len(waiting), _PAGE_ROWS))
        self._runs[-1] += map(_pack, pages)
        self._last = waiting[-1]

    def take(self) -> Iterator[_Row]:
        """In order. Each page is freed once it is read."""
        return heapq.merge(sorted(self._waiting), *(chain.from_iterable(_pages(run)) for run in self._runs))


def _clean_rows(block: CleanBlock, lines: Iterable[bytes], file: int) -> Iterator[_Row]:
    rest = map(repeat, (file, b"", False, False))
    return zip(block.min_gtcs, block.max_gtcs, block.names, lines, *rest, strict=False)


def _pack(page: list[_Row]) -> Packed:
    """Clean lines of one file are kept as their text, which is far smaller than their rows."""
    lines, file = list(map(itemgetter(3), page)), page[0][4]
    text = b"\n".join(lines) + b"\n"
    is_clean = (block := read_clean(text)) is not None and list(_clean_rows(block, lines, file)) == page
    return Packed(marshal.dumps((text, file, []) if is_clean else (b"", file, page)))


def _pages(run: list[Packed]) -> Iterator[Iterable[_Row]]:
    while run:
        text, file, page = marshal.loads(bytes(run.pop(0)))
        yield _clean_rows(block, text.split(b"\n"), file) if (block := read_clean(text)) else page


def _lines_of_one_mef(rows: list[_Row]) -> list[bytes]:
    """Each line as often as the file that has it most often, so none is doubled.

    A bare line goes if the MEF has a count. That count comes first, for other readers.
    """
    files: dict[int, Counter[bytes]] = defaultdict(Counter)
    restating: dict[bytes, set[int]] = defaultdict(set)
    uncounted: dict[bytes, bool] = {}
    for _, _, _, line, file, restated, lacks_count, is_bare in rows:
        files[file][line] += 1
        restating[restated].add(file)
        if lacks_count:
            uncounted[line] = is_bare
    copies: dict[bytes, int] = {}
    for file, lines in files.items():
        for line, count in lines.items():
            if file == _NEW or line not in restating or file in restating[line]:
                copies[line] = max(count, copies.get(line, 0))
    kept = sorted(line for line, count in copies.items() for _ in range(count))
    counted = [line for line in kept if line not in uncounted]
    return counted + [line for line in kept if line in uncounted and not (counted and uncounted[line])]


def _beyond(copies: Counter[bytes], lines: list[bytes]) -> list[bytes]:
    """The lines, in order, that are left after each has used up one of its `copies`."""
    left = []
    for line in lines:
        copies[line] -= 1
        if copies[line] < 0:
            left.append(line)
    return left
