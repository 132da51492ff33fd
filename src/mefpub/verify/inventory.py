"""A target's MEFs, meta lines and report lines in a temporary database, so that memory stays flat."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from typing import NamedTuple

from mefpub.audit.files import ListFile
from mefpub.errors import StateError
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcSet
from mefpub.storage.filesystem import FileInfo

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE mefs (name TEXT PRIMARY KEY, size INTEGER, mtime_ns INTEGER, events INTEGER) WITHOUT ROWID;
CREATE TABLE lines (name TEXT, file TEXT, meta_mtime INTEGER, events TEXT);
"""
_PAGE = 2000


class Line(NamedTuple):
    file: str
    events: int | None
    mtime: int
    """Of a meta file. It is 0 for a report."""


class Record(NamedTuple):
    """All that the target says of one MEF. `size` is None if it is not there."""

    name: str
    size: int | None
    recounted: int | None
    metas: list[Line]
    reports: list[Line]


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

    def add_mefs(self, files: Iterable[FileInfo]) -> None:
        self._database.executemany(
            "INSERT OR REPLACE INTO mefs VALUES (?, ?, ?, NULL)",
            ((file.name, file.size, file.mtime_ns) for file in files),
        )

    def add_lines(self, file: ListFile, meta_mtime: int | None = None) -> None:
        # Counts are kept as text, since a line may give more than SQLite's integers can.
        self._database.executemany(
            "INSERT INTO lines VALUES (?, ?, ?, ?)",
            (
                (name, file.name, meta_mtime, None if events is None else str(events))
                for name, events in zip(file.columns.names, file.columns.events, strict=True)
            ),
        )

    def forget_reports(self) -> None:
        self._database.execute("DELETE FROM lines WHERE meta_mtime IS NULL")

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

    def reported_gtcs(self) -> GtcSet:
        rows = self._database.execute("SELECT name FROM lines WHERE meta_mtime IS NULL")
        return GtcSet(mef.gtcs for (name,) in rows if (mef := MefName.parse(name)))

    def records(self) -> Iterator[Record]:
        """One for each MEF that is there or is named anywhere."""
        rows = self._database.execute(
            "SELECT name, NULL, size, events FROM mefs UNION ALL SELECT * FROM lines ORDER BY 1"
        )
        for name, group in groupby(rows, key=lambda row: row[0]):
            size = recounted = None
            metas: list[Line] = []
            reports: list[Line] = []
            for _, file, number, text in group:
                events = None if text is None else int(text)
                if file is None:
                    size, recounted = number, events
                else:
                    (reports if number is None else metas).append(Line(file, events, number or 0))
            yield Record(name, size, recounted, metas, reports)
