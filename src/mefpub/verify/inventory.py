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
CREATE TABLE mefs (
    name TEXT PRIMARY KEY, size INTEGER, mtime_ns INTEGER, events INTEGER, path TEXT
) WITHOUT ROWID;
CREATE TABLE others (path TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE lines (name TEXT, file TEXT, meta_mtime INTEGER, events TEXT);
"""
_REPORTED = "SELECT name FROM lines WHERE meta_mtime IS NULL"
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

    def add_mefs(self, files: Iterable[tuple[str, FileInfo]]) -> None:
        """Each by its name, with the file at its path."""
        self._database.executemany(
            "INSERT OR REPLACE INTO mefs VALUES (?, ?, ?, NULL, ?)",
            (
                (name, file.size, file.mtime_ns, None if file.name == name else file.name)
                for name, file in files
            ),
        )

    def add_file(self, path: str) -> None:
        """One that is no MEF, and may be a done file."""
        self._database.execute("INSERT OR IGNORE INTO others VALUES (?)", (path,))

    def has_file(self, path: str) -> bool:
        return self._database.execute("SELECT 1 FROM others WHERE path = ?", (path,)).fetchone() is not None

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
        """Each under its path. Read in pages, so that the caller may change the table meanwhile."""
        query = (
            "SELECT name, coalesce(path, name), size, mtime_ns FROM mefs WHERE name > ? ORDER BY 1 LIMIT ?"
        )
        last = ""
        while page := self._database.execute(query, (last, _PAGE)).fetchall():
            yield from (FileInfo(*row[1:]) for row in page)
            last = page[-1][0]

    def reported_paths(self, since_ns: int) -> Iterator[str]:
        """Of the MEFs that a report lists, and that were written at that time or later."""
        query = f"SELECT coalesce(path, name) FROM mefs WHERE mtime_ns >= ? AND name IN ({_REPORTED})"
        return (path for (path,) in self._database.execute(query, (since_ns,)))

    def forget_in_flight(self, since: float) -> None:
        """The MEFs that no report lists, and whose meta files are of that time or later."""
        named = "SELECT name FROM lines WHERE meta_mtime >= ?"
        self._database.execute(f"DELETE FROM mefs WHERE name IN ({named} EXCEPT {_REPORTED})", (since,))

    def reported_gtcs(self) -> GtcSet:
        rows = self._database.execute(_REPORTED)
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
