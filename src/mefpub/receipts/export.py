"""Reads a consumer's CSV file, as people save it. What could mean two things is refused."""

import csv
import hashlib
import io
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from mefpub.config.receipts import CsvSettings, folded
from mefpub.errors import DamagedFileError
from mefpub.formats.receipts import Status
from mefpub.formats.text import decode_text
from mefpub.receipts.counts import CountError, read_counts
from mefpub.receipts.names import STEM, Mention

# About a million rows.
MAX_EXPORT_BYTES = 64 * 1024 * 1024
_MOST_TITLE_LINES = 100
_SEPARATORS = ",;\t|"
_DEFAULTS = {"file": "file", "events": "events", "status": "status", "id": "load_id"}
# In a file without a status column, these show that it has one under another heading.
_FAILURES = frozenset({"rejected", "failed", "failure", "error", "nak", "refused"})
_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")


class Row(NamedTuple):
    mention: Mention
    status: Status
    events: int | None = None
    id: str = ""


@dataclass(frozen=True)
class Export:
    rows: list[Row]
    digest: str
    """The same however the rows were ordered and saved."""
    skipped: int
    """Rows that name no MEF, such as a total, or whose status is to be ignored."""
    open_row: Row | None
    """The last row, if no line end shows that it is whole."""


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    cells: list[str]
    """Folded, and without the empty ones at the end."""
    columns: dict[str, int]
    """By setting."""


def read_export(data: bytes, settings: CsvSettings) -> Export:
    """Raises `DamagedFileError` with the line, the cause and what to do."""
    if data.startswith(_WORKBOOKS):
        raise DamagedFileError("it is a workbook or an archive; save it as CSV")
    text = decode_text(data)
    lines = io.StringIO(text)
    header = _find_header(list(islice(lines, _MOST_TITLE_LINES)), settings)
    lines.seek(0)
    reader = _Rows(header, settings)
    found = list(reader.read(islice(lines, header.line, None)))
    try:
        counts = read_counts(reader.counts, header.separator)
    except CountError as error:
        raise _refusal(reader.counts[error.text], f"the count {_quoted(error.text)} {error}") from None
    rows = [Row(mention, status, counts[count], load) for mention, status, count, load in found]
    is_open = bool(rows) and bool(STEM.search(text[text.rfind("\n") + 1 :]))
    return Export(rows, _digest(rows), reader.skipped, rows[-1] if is_open else None)


def _find_header(lines: list[str], settings: CsvSettings) -> _Header:
    """The line before the first MEF that has the most headings, so that no title passes for it."""
    given = {name: getattr(settings, name) for name in _DEFAULTS}
    headings = {folded(_DEFAULTS[name]): name for name in given if given[name] is None}
    headings |= {folded(heading): name for name, heading in given.items() if heading is not None}
    found: list[_Header] = []
    for number, line in enumerate(lines, 1):
        if found and STEM.search(line):
            break
        for separator in _SEPARATORS if len(line) < csv.field_size_limit() else ():
            cells = _trimmed([folded(each) for each in next(csv.reader([line], delimiter=separator), [])])
            columns = {headings[cell]: at for at, cell in enumerate(cells) if cell in headings}
            if "file" in columns:
                found.append(_Header(number, separator, cells, columns))
    if not found:
        raise DamagedFileError(
            f"it has no heading {settings.file!r}; add a header, or set receipts_csv.file to the heading "
            "of the MEFs' names"
        )
    # Of a line's readings, the one whose separator it has: a header of one column may be padded with it.
    header = max(
        found, key=lambda each: (len(each.columns), each.line, each.separator in lines[each.line - 1])
    )
    for name, heading in given.items():
        if name in header.columns and header.cells.count(cell := header.cells[header.columns[name]]) > 1:
            raise _refusal(header.line, f"two columns have the heading {cell!r}; rename one")
        if heading is not None and name not in header.columns:
            raise _refusal(header.line, f"it has no heading {heading!r}; correct receipts_csv.{name}")
    for number, line in enumerate(lines[: header.line - 1], 1):
        if (
            any(Mention.parse(_plain(cell)) for cell in line.split(header.separator))
            and header.separator in line
        ):
            raise _refusal(number, "a MEF's row is above the header; move the header to the top")
    return header


class _Rows:
    def __init__(self, header: _Header, settings: CsvSettings) -> None:
        self._header = header
        self._words: dict[str, Status | None] = dict.fromkeys(map(folded, settings.ignored))
        self._words |= dict.fromkeys(map(folded, settings.loaded), "loaded")
        self._words |= dict.fromkeys(map(folded, settings.rejected), "rejected")
        self._failures = _FAILURES.union(map(folded, settings.rejected))
        self.counts: dict[str, int] = {}
        """Each way in which a count is written, with its first line."""
        self.skipped = 0

    def read(self, lines: Iterator[str]) -> Iterator[tuple[Mention, Status, str, str]]:
        header = self._header
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
        try:
            for cells in reader:
                if (cells := _trimmed(list(map(_plain, cells)))) and (row := self._row(cells)):
                    self.counts.setdefault(row[2], header.line + reader.line_num)
                    yield row
                elif cells:
                    self.skipped += 1
        except csv.Error:
            raise _refusal(header.line + reader.line_num, "a cell has no end; close its quote") from None
        except ValueError as error:
            raise _refusal(header.line + reader.line_num, str(error)) from None

    def _row(self, cells: list[str]) -> tuple[Mention, Status, str, str] | None:
        width, columns = len(self._header.cells), self._header.columns
        if any("\n" in cell and STEM.search(cell.partition("\n")[2]) for cell in cells):
            raise ValueError("a quote that is not closed takes in other rows; close it")
        cells += [""] * (width - len(cells))
        if not (mention := Mention.parse(name := cells[columns["file"]])):
            if "mef_" in name.lower() and not cells[0].startswith("#"):
                raise ValueError(f"{_quoted(name)} is not a MEF's name; correct it, or the separator")
            if any(map(Mention.parse, cells)):
                raise ValueError("its MEF is not in the column of the names; move it there")
            return None
        if len(cells) > width:
            raise ValueError(
                f"it has {len(cells)} cells and the header {width}; quote a cell with a separator"
            )
        if not (status := self._status(cells)):
            return None
        count = cells[columns["events"]] if "events" in columns and status == "loaded" else ""
        load = cells[columns["id"]].casefold() if "id" in columns else ""
        # A spreadsheet drops the zeros before a number.
        load = load.lstrip("0") or load[:1]
        return Mention(mention.text, sys.intern(mention.folder)), status, sys.intern(count), load

    def _status(self, cells: list[str]) -> Status | None:
        if (at := self._header.columns.get("status")) is None:
            if word := next((cell for cell in cells if cell.casefold() in self._failures), None):
                raise ValueError(f"it says {word!r}, in no column named status; set receipts_csv.status")
            return "loaded"
        if (word := cells[at]) not in self._words and (word := folded(word)) not in self._words:
            raise ValueError(
                f"the status {_quoted(cells[at])} is unknown; "
                "add it to receipts_csv.loaded, rejected or ignored"
            )
        return self._words[word]


def _plain(cell: str) -> str:
    """Without the padding, and what makes a spreadsheet keep it as text."""
    return cell.strip().removeprefix("=").strip("\"'\u201c\u201d\u200b").strip()


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _digest(rows: list[Row]) -> str:
    """A sum, which needs no sorting."""
    lines = (f"{row.mention.stem} {row.status} {row.events} {row.id}".encode() for row in rows)
    total = sum(int.from_bytes(hashlib.blake2b(line, digest_size=8).digest()) for line in lines)
    return f"{total % 2**64:016x}"


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 80 else f"{cell[:80]}...")


def _refusal(line: int, cause: str) -> DamagedFileError:
    return DamagedFileError(f"line {line:,}: {cause}")
