"""A target's MEFs, meta lines and report lines in a temporary database, so that memory stays flat."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from mefpub.backend import FileInfo
from mefpub.errors import StateError
from mefpub.formats.lines import Columns

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE mefs (name TEXT PRIMARY KEY, size INTEGER, mtime_ns INTEGER, events INTEGER) WITHOUT ROWID;
CREATE TABLE lines (name TEXT, is_report INTEGER, file TEXT, time INTEGER, events TEXT);
"""
_PAGE = 2000


@dataclass(frozen=True, slots=True)
class MetaLine:
    file: str
    mtime: int
    events: int | None


@dataclass(frozen=True, slots=True)
class ReportLine:
    file: str
    day: date
    events: int | None


@dataclass(frozen=True, slots=True)
class Record:
    """All that the target says of one MEF. `size` is None if it is not there."""

    name: str
    size: int | None
    recounted: int | None
    metas: list[MetaLine]
    reports: list[ReportLine]


@contextmanager
def temporary_inventory() -> Iterator["Inventory"]:
    try:
        # With an empty name SQLite spills to a file that is gone however the process ends.
        with closing(sqlite3.connect("")) as database:
            database.executescript(_SCHEMA)
            yield Inventory(database)
    except sqlite3.OperationalError as error:
        raise StateError(
            f"cannot keep a temporary file: {error}; point TMPDIR to a folder with room"
        ) from None


class Inventory:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def set_mefs(self, files: Iterable[FileInfo]) -> None:
        self._database.execute("DELETE FROM mefs")
        self._database.executemany(
            "INSERT OR REPLACE INTO mefs VALUES (?, ?, ?, NULL)",
            ((file.name, file.size, file.mtime_ns) for file in files),
        )

    def add_meta(self, file: FileInfo, columns: Columns) -> None:
        self._add_lines(False, file.name, file.mtime, columns)

    def add_report(self, name: str, day: date, columns: Columns) -> None:
        self._add_lines(True, name, day.toordinal(), columns)

    def _add_lines(self, is_report: bool, file: str, time: int, columns: Columns) -> None:
        # Counts are kept as text, since a line may give more than SQLite's integers hold.
        self._database.executemany(
            "INSERT INTO lines VALUES (?, ?, ?, ?, ?)",
            (
                (name, is_report, file, time, None if events is None else str(events))
                for name, events in zip(columns.names, columns.events, strict=True)
            ),
        )

    def forget_reports(self) -> None:
        self._database.execute("DELETE FROM lines WHERE is_report")

    def forget_mef(self, name: str) -> None:
        self._database.execute("DELETE FROM mefs WHERE name = ?", (name,))

    def set_count(self, name: str, events: int) -> None:
        self._database.execute("UPDATE mefs SET events = ? WHERE name = ?", (events, name))

    def mef_totals(self) -> tuple[int, int]:
        """How many MEFs there are, and their bytes."""
        files, size = self._database.execute("SELECT count(*), total(size) FROM mefs").fetchone()
        return files, int(size)

    def mefs(self) -> Iterator[FileInfo]:
        """Read in pages, so that the caller may change the table meanwhile."""
        query = "SELECT name, size, mtime_ns FROM mefs WHERE name > ? ORDER BY name LIMIT ?"
        last = ""
        while page := self._database.execute(query, (last, _PAGE)).fetchall():
            yield from (FileInfo(*row) for row in page)
            last = page[-1][0]

    def reported(self) -> Iterator[str]:
        return (name for (name,) in self._database.execute("SELECT name FROM lines WHERE is_report"))

    def records(self) -> Iterator[Record]:
        """One for each MEF that is there or is named anywhere."""
        rows = self._database.execute(
            "SELECT name, NULL, NULL, size, events FROM mefs"
            " UNION ALL SELECT name, is_report, file, time, events FROM lines ORDER BY 1"
        )
        for name, group in groupby(rows, key=lambda row: row[0]):
            size = recounted = None
            metas, reports = [], []
            for _, is_report, file, number, text in group:
                events = None if text is None else int(text)
                if file is None:
                    size, recounted = number, events
                elif is_report:
                    reports.append(ReportLine(file, date.fromordinal(number), events))
                else:
                    metas.append(MetaLine(file, number, events))
            yield Record(name, size, recounted, metas, reports)
