"""One target's ledger, in SQLite."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path
from typing import Any, Self

from mefpub.errors import StateError
from mefpub.formats.names import MefName, ReportName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.publish.records import Record, Standing, State
from mefpub.publish.spool import SpoolFile

SCHEMA_VERSION = 1
# GTCs are zero-padded text, which sorts as numbers do: SQLite's integers end at 2**63.
_SCHEMA = (
    "CREATE TABLE standing (json TEXT NOT NULL)",
    """CREATE TABLE mefs (
        name TEXT PRIMARY KEY, state TEXT NOT NULL, events INTEGER, meta TEXT, day TEXT,
        reported INTEGER NOT NULL, size INTEGER, mtime_ns INTEGER, digest BLOB, token TEXT,
        time REAL, target_time REAL, note TEXT
    ) WITHOUT ROWID""",
    "CREATE INDEX open_mefs ON mefs (state) WHERE NOT reported",
    "CREATE TABLE coverage (min_gtc TEXT PRIMARY KEY, max_gtc TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE reports (day TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)
_QUEUE = """CREATE TEMP TABLE IF NOT EXISTS queue (
    known INTEGER, place TEXT, name TEXT, size INTEGER, mtime_ns INTEGER, PRIMARY KEY (known, place, name)
) WITHOUT ROWID"""
_LARGEST = 2**63 - 1


@contextmanager
def ledger_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        damaged = type(error) is sqlite3.DatabaseError
        advice = "move it away, and it is rebuilt from the target" if damaged else "check the disk"
        raise StateError(f"{path}: cannot use the ledger: {error}; {advice}") from error


class Ledger:
    """Use it inside `ledger_errors`, from one thread. Each write is durable when it returns."""

    def __init__(self, file: Path | None) -> None:
        """Open the file, or create it. Without one, the ledger is temporary."""
        self._db = sqlite3.connect(file or "", timeout=60, isolation_level=None)
        try:
            # A rollback journal, since the file may lie on NFS. Truncating one needs no directory sync.
            self._db.execute("PRAGMA journal_mode = TRUNCATE")
            self._db.execute("PRAGMA synchronous = FULL")
            self._prepare(file)
        except BaseException:
            self._db.close()
            raise

    @classmethod
    def copy_of(cls, file: Path | None) -> Self:
        """A temporary copy for a dry run, or an empty ledger if there is no file."""
        copy = cls(None)
        if file and file.exists():
            with closing(cls(file)) as original:
                original._db.backup(copy._db)
        return copy

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make several writes one. It may be nested."""
        if self._db.in_transaction:
            yield
            return
        self._db.execute("BEGIN")
        try:
            yield
            self._commit()
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    @property
    def standing(self) -> Standing:
        try:
            return Standing(**json.loads(self._db.execute("SELECT json FROM standing").fetchone()[0]))
        except (TypeError, ValueError):
            raise sqlite3.DatabaseError("its standing with the target is unreadable") from None

    def save_standing(self, standing: Standing) -> None:
        with self.transaction():
            self._db.execute("UPDATE standing SET json = ?", (json.dumps(vars(standing)),))

    def records(self, names: Sequence[str]) -> dict[str, Record]:
        rows = self._db.execute(
            "SELECT m.* FROM json_each(?) CROSS JOIN mefs m ON name = value", (json.dumps(names),)
        )
        return {row[0]: _record(row) for row in rows}

    def states(self, names: Sequence[str]) -> dict[str, str]:
        query = "SELECT name, state FROM json_each(?) CROSS JOIN mefs ON name = value"
        return dict(self._db.execute(query, (json.dumps(names),)))

    def unreported(self, *states: State) -> Iterator[Record]:
        """The records in these states that no report lists yet, found without reading the others."""
        marks = ", ".join("?" * len(states))
        return map(
            _record, self._db.execute(f"SELECT * FROM mefs WHERE NOT reported AND state IN ({marks})", states)
        )

    def delivered(self) -> Iterator[Record]:
        return map(_record, self._db.execute("SELECT * FROM mefs WHERE state = 'delivered'"))

    def save(self, records: Sequence[Record]) -> None:
        if not records:
            return
        with self.transaction():
            self._db.executemany(f"REPLACE INTO mefs VALUES ({', '.join('?' * 13)})", map(_row, records))

    def mark_reported(self, names: Iterable[str]) -> None:
        with self.transaction():
            self._db.executemany("UPDATE mefs SET reported = 1 WHERE name = ?", ((name,) for name in names))

    def forget(self, state: State) -> None:
        with self.transaction():
            self._db.execute("DELETE FROM mefs WHERE NOT reported AND state = ?", (state,))

    def cover(self, published: Iterable[GtcRange]) -> None:
        """Add to the GTCs that are known to be on the target, under whatever name."""
        with self.transaction():
            for run in GtcSet(published):
                touching = self.coverage(GtcRange(max(run.min_gtc - 1, 0), run.max_gtc + 1))
                self._db.executemany(
                    "DELETE FROM coverage WHERE min_gtc = ?", ((f"{each.min_gtc:020}",) for each in touching)
                )
                low = min(each.min_gtc for each in (run, *touching))
                high = max(each.max_gtc for each in (run, *touching))
                self._db.execute("INSERT INTO coverage VALUES (?, ?)", (f"{low:020}", f"{high:020}"))

    def coverage(self, within: GtcRange) -> list[GtcRange]:
        """The whole runs of published GTCs that reach into a range."""
        rows = self._db.execute(
            "SELECT * FROM coverage WHERE min_gtc <= ?2 AND max_gtc >= ?1 "
            "AND min_gtc >= coalesce((SELECT max(min_gtc) FROM coverage WHERE min_gtc <= ?1), '')",
            (f"{within.min_gtc:020}", f"{within.max_gtc:020}"),
        )
        return [GtcRange(int(low), int(high)) for low, high in rows]

    def finished(self, names: Sequence[str]) -> set[tuple[str, int | None, int | None]]:
        """The name, size and mtime of those that are reported or waived. Far cheaper than `records`."""
        query = (
            "SELECT name, size, mtime_ns FROM json_each(?) CROSS JOIN mefs ON name = value "
            "WHERE state = 'waived' OR (state = 'delivered' AND reported)"
        )
        return set(self._db.execute(query, (json.dumps(names),)))

    def totals(self) -> tuple[int, int]:
        """How many MEFs were delivered, and their events. This reads every row."""
        query = "SELECT count(*), total(events) FROM mefs WHERE state = 'delivered'"
        files, events = self._db.execute(query).fetchone()
        return files, int(events)

    def report_of(self, day: date) -> str | None:
        row = self._db.execute("SELECT name FROM reports WHERE day = ?", (day.isoformat(),)).fetchone()
        return row[0] if row else None

    def last_report(self) -> str | None:
        row = self._db.execute("SELECT name FROM reports ORDER BY day DESC LIMIT 1").fetchone()
        return row[0] if row else None

    def save_reports(self, names: Iterable[ReportName], *, all_there_are: bool = False) -> None:
        with self.transaction():
            if all_there_are:
                self._db.execute("DELETE FROM reports")
            self._db.executemany(
                "REPLACE INTO reports VALUES (?, ?)", ((n.day.isoformat(), str(n)) for n in names)
            )

    def enqueue(self, files: Iterable[SpoolFile]) -> int:
        """Queue the files that are not settled as they now are, on disk so that any number fits."""
        self._db.execute(_QUEUE)
        rows = (
            (f"{file.mef.gtcs.min_gtc:020}{file.mef.gtcs.max_gtc:020}", file.name, file.size, file.mtime_ns)
            for file in files
        )
        self._db.execute("DELETE FROM queue")
        self._db.execute("BEGIN")
        try:
            self._db.executemany(
                "INSERT OR IGNORE INTO queue SELECT m.state IS 'delivered', ?1, ?2, ?3, ?4 "
                "FROM (SELECT 1) LEFT JOIN mefs m ON m.name = ?2 "
                "WHERE NOT coalesce(m.state IN ('delivered', 'waived') "
                "AND m.size = ?3 AND m.mtime_ns = ?4, 0)",
                rows,
            )
        finally:
            if self._db.in_transaction:
                self._db.execute("COMMIT")
        return int(self._db.execute("SELECT count(*) FROM queue").fetchone()[0])

    def queued(self, folder: Path, page: int = 1000) -> Iterator[SpoolFile]:
        """The queue in GTC order. Files that are delivered, and only need comparing, come last."""
        last: Sequence[Any] = (-1, "", "")
        query = "SELECT * FROM queue WHERE (known, place, name) > (?, ?, ?) ORDER BY 1, 2, 3 LIMIT ?"
        while rows := self._db.execute(query, (*last, page)).fetchall():
            last = rows[-1][:3]
            for _, _, name, size, mtime_ns in rows:
                if mef := MefName.parse(name):
                    yield SpoolFile(folder, mef, size, mtime_ns)

    def _commit(self) -> None:
        self._db.execute("COMMIT")

    def _prepare(self, file: Path | None) -> None:
        if self._version() == 0:
            self._db.execute("BEGIN IMMEDIATE")
            if self._version() == 0:
                for statement in _SCHEMA:
                    self._db.execute(statement)
                self._db.execute("INSERT INTO standing VALUES (?)", (json.dumps(vars(Standing())),))
            self._commit()
        if self._version() != SCHEMA_VERSION:
            raise StateError(f"{file}: this ledger was written by a newer mefpub; upgrade this one")

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])


def _record(row: Sequence[Any]) -> Record:
    try:
        day = date.fromisoformat(row[4]) if row[4] else None
        return Record(row[0], State(row[1]), row[2], row[3], day, bool(row[5]), *row[6:])
    except (TypeError, ValueError):
        raise sqlite3.DatabaseError(f"its row for {row[0]} is unreadable") from None


def _row(record: Record) -> tuple[object, ...]:
    return (
        record.name,
        str(record.state),
        record.events if record.events is None or record.events <= _LARGEST else None,
        record.meta,
        record.day and record.day.isoformat(),
        int(record.reported),
        record.size,
        record.mtime_ns,
        record.digest,
        record.token,
        record.time,
        record.target_time,
        record.note,
    )
