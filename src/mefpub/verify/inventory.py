"""A target's MEFs, meta lines and report lines in a temporary database, so that memory stays flat."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby, starmap
from typing import NamedTuple

from mefpub.errors import StateError
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcSet
from mefpub.seal.document import Seal, SealedMef
from mefpub.storage.filesystem import FileInfo

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE mefs (
    name TEXT PRIMARY KEY, size INTEGER, mtime_ns INTEGER, events INTEGER, path TEXT
) WITHOUT ROWID;
CREATE TABLE others (path TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE delivered (name TEXT PRIMARY KEY, day TEXT, size INTEGER, events TEXT) WITHOUT ROWID;
CREATE TABLE sealed (
    name TEXT PRIMARY KEY, rank INTEGER, path TEXT, size INTEGER, sha256 TEXT, events TEXT
) WITHOUT ROWID;
CREATE TABLE lines (name TEXT, file TEXT, meta_mtime INTEGER, events TEXT);
"""
_REPORTED = "SELECT name FROM lines WHERE meta_mtime IS NULL"
_PAGE = 2000
_LAST_SERIAL = 2**62


class Line(NamedTuple):
    file: str
    events: int | None
    mtime: int
    """Of a meta file. It is 0 for a report."""


class Delivery(NamedTuple):
    """What the ledger knows at first hand of a MEF that it has seen into a report."""

    day: str
    events: int | None


class Record(NamedTuple):
    """All that the target and the ledger say of one MEF. `size` is None if it is not there."""

    name: str
    size: int | None
    recounted: int | None
    metas: list[Line]
    reports: list[Line]
    delivery: Delivery | None = None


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

    def add_lines(
        self,
        file: str,
        names: Sequence[str],
        events: Sequence[int | str | None],
        meta_mtime: int | None = None,
    ) -> None:
        # Counts are kept as text, since a line may give more than SQLite's integers can.
        self._database.executemany(
            "INSERT INTO lines VALUES (?, ?, ?, ?)",
            (
                (name, file, meta_mtime, None if count is None else str(count))
                for name, count in zip(names, events, strict=True)
            ),
        )

    def add_deliveries(self, deliveries: Iterable[tuple[str, Delivery, int | None]]) -> None:
        """Each by its name, with the size that it was sent in if no other publisher can have changed that."""
        self._database.executemany(
            "INSERT INTO delivered VALUES (?, ?, ?, ?)",
            ((name, day, size, None if n is None else str(n)) for name, (day, n), size in deliveries),
        )

    def add_seal(self, seal: Seal) -> None:
        """The first seal with a MEF's digest counts, unless a later one says that it was sent again."""
        resent, serial = set(seal.resent), min(max(seal.serial, 1), _LAST_SERIAL)

        def rank(mef: SealedMef) -> int:
            return -_LAST_SERIAL - 1 if mef.sha256 is None else serial if mef.name in resent else -serial

        self._database.executemany(
            "INSERT INTO sealed VALUES (?1, ?2, ?3, ?4, ?5, NULL) ON CONFLICT (name) DO UPDATE "
            "SET rank = ?2, path = ?3, size = ?4, sha256 = ?5 WHERE rank < ?2",
            ((mef.name, rank(mef), mef.file, mef.size, mef.sha256) for mef in seal.mefs),
        )

    def set_sealed_counts(self, seal: Seal) -> None:
        """Of a day's last seal. A MEF that two days list counts once."""
        self._database.executemany(
            "UPDATE sealed SET events = ? WHERE name = ?",
            ((str(mef.events or 0), mef.name) for mef in seal.mefs),
        )

    def sealed_events(self) -> int:
        return sum(int(events or 0) for (events,) in self._database.execute("SELECT events FROM sealed"))

    def sealed_digests(self, names: Sequence[str]) -> dict[str, str]:
        """By path."""
        query = "SELECT s.path, sha256 FROM json_each(?) CROSS JOIN sealed s ON name = value"
        return {
            path: digest for path, digest in self._database.execute(query, (json.dumps(names),)) if digest
        }

    def sealed(self) -> Iterator[SealedMef]:
        rows = self._database.execute("SELECT sha256, path, name, NULL, size FROM sealed")
        return starmap(SealedMef, rows)

    def unknown_mefs(self) -> Iterator[tuple[str, int]]:
        """Those that are there, and that no seal or line names, each with its mtime."""
        return self._database.execute(
            "SELECT name, mtime_ns FROM mefs WHERE name NOT IN (SELECT name FROM sealed) "
            "AND name NOT IN (SELECT name FROM lines)"
        )

    def add_names(self, file: str, names: Iterable[str]) -> None:
        self._database.executemany(
            "INSERT INTO lines VALUES (?, ?, NULL, NULL)", ((name, file) for name in names)
        )

    def wrong_sizes(self) -> Iterator[tuple[str, int, int]]:
        """The MEFs that are not as large as the ledger or else a seal says, each with both sizes."""
        return self._database.execute(
            "SELECT m.name, m.size, coalesce(d.size, s.size) AS sent FROM mefs m "
            "LEFT JOIN delivered d USING (name) "
            "LEFT JOIN sealed s ON s.name = m.name AND s.path = coalesce(m.path, m.name) WHERE m.size != sent"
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
            "SELECT name, NULL, size, events FROM mefs UNION ALL SELECT * FROM lines "
            "UNION ALL SELECT name, '', day, events FROM delivered ORDER BY 1"
        )
        for name, group in groupby(rows, key=lambda row: row[0]):
            size = recounted = delivery = None
            metas: list[Line] = []
            reports: list[Line] = []
            for _, file, number, text in group:
                events = None if text is None else int(text)
                if file is None:
                    size, recounted = number, events
                elif not file:
                    delivery = Delivery(number, events)
                else:
                    (reports if number is None else metas).append(Line(file, events, number or 0))
            yield Record(name, size, recounted, metas, reports, delivery)
