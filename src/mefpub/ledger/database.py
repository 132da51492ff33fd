"""One target's ledger, in SQLite."""

import json
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

from mefpub.errors import StateError
from mefpub.formats.names import MefName, ReportName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.migrations import VERSION, migrate, version_of
from mefpub.ledger.rows import UNPROVED, Evidence, Header, Record, State
from mefpub.ledger.tally import Tally, read_tally, tallying
from mefpub.spool.folder import SpoolFile

# Room that a ledger keeps for itself, enough for about 5,000 MEFs, and as much again for SQLite's journal.
RESERVE_BYTES = 1024 * 1024
# On a small disk, each of the two takes no more than this part of what is free.
_SHARE_OF_FREE = 8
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
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            advice = "make room on its disk, and give `state` a disk that the spool cannot fill"
        raise StateError(f"{path}: cannot use the ledger: {error}; {advice}") from error


class Ledger:
    """Use it inside `ledger_errors`, from one thread. Each write is durable when it returns."""

    def __init__(self, file: Path | None) -> None:
        """Open the file, or create it. Without one, the ledger is temporary."""
        self._file = file
        self._db = _connect(file)
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()
        try:
            # A rollback journal, since the file may lie on NFS. One that persists keeps its room on the disk.
            self._db.execute("PRAGMA journal_mode = PERSIST")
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
            with closing(_connect(file)) as original:
                if version_of(original):
                    original.backup(copy._db)
            copy._prepare(file)
        return copy

    @classmethod
    def for_reading(cls, file: Path | None) -> Self:
        """Unlike opening it, this migrates no ledger, since an older release may still be using it."""
        if file and file.exists():
            with closing(_connect(file)) as original:
                if version_of(original) >= VERSION:
                    return cls(file)
        return cls.copy_of(file)

    @property
    def connection(self) -> sqlite3.Connection:
        """For tables that only some targets have, such as those of `ledger/receipts.py`."""
        return self._db

    def reserve_room(self) -> None:
        """Keep free pages, so that deliveries are still recorded when a spool fills the same disk."""
        db = self._db
        [(pages,)], [(page_size,)] = db.execute("PRAGMA freelist_count"), db.execute("PRAGMA page_size")
        if self._file is None or pages * page_size >= RESERVE_BYTES // 2:
            return
        # On a disk that is already full, a later pass does it.
        with suppress(sqlite3.OperationalError, OSError):
            size = min(RESERVE_BYTES, shutil.disk_usage(self._file).free // _SHARE_OF_FREE)
            if pages * page_size >= size // 2:
                return
            # Two transactions, since SQLite never writes a page that was freed in the one that made it.
            db.execute("REPLACE INTO reserve (rowid, room) VALUES (1, zeroblob(?))", (size,))
            with self.transaction():
                db.execute("DELETE FROM reserve")
                with suppress(OSError, AttributeError), open(f"{self._file}-journal", "r+b") as journal:
                    os.posix_fallocate(journal.fileno(), 0, size)

    def close(self) -> None:
        # A traceback can keep a half-read cursor alive, and with it a lock on the file.
        for cursor in list(self._cursors):
            cursor.close()
        self._cursors.clear()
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
    def header(self) -> Header:
        try:
            return Header(**json.loads(self._db.execute("SELECT json FROM standing").fetchone()[0]))
        except (TypeError, ValueError):
            raise sqlite3.DatabaseError("its header is unreadable") from None

    def save_header(self, header: Header) -> None:
        with self.transaction():
            self._db.execute("UPDATE standing SET json = ?", (json.dumps(vars(header)),))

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
        return self._select(f"NOT reported AND state IN ({marks})", states)

    def unreported_by_day(self) -> dict[date | None, int]:
        """How many lines each day's report lacks."""
        query = (
            "SELECT day, count(*) FROM mefs INDEXED BY open_mefs "
            "WHERE NOT reported AND state = 'delivered' AND done IS NULL GROUP BY day"
        )
        return {_day(day): count for day, count in self._db.execute(query)}

    def unreported_by_meta(self) -> dict[tuple[str | None, date | None], dict[str, int | None]]:
        """The event counts of the lines that the reports lack. Far cheaper than `unreported`."""
        query = (
            "SELECT meta, day, json_group_object(name, events) FROM mefs INDEXED BY open_mefs "
            "WHERE NOT reported AND state = 'delivered' AND done IS NULL GROUP BY meta, day"
        )
        rows = self._db.execute(query)
        return {(meta, _day(day)): json.loads(events) for meta, day, events in rows}

    def awaiting_done(self) -> list[Record]:
        """The delivered MEFs whose done files may not have shown."""
        return list(self._select("NOT reported AND state = 'delivered' AND done IS NOT NULL"))

    def open_commits(self) -> list[Record]:
        """The records whose staged copies and witnesses must stay."""
        return [*self.unreported(State.COMMITTING), *self.awaiting_done()]

    def delivered(self) -> Iterator[Record]:
        return self._select("state = 'delivered'")

    def reported_since(self, day: date) -> Iterator[Record]:
        return self._select("state = 'delivered' AND day >= ? AND reported", (day.isoformat(),))

    def reported_on(self, day: date) -> int:
        query = "SELECT count(*) FROM mefs WHERE state = 'delivered' AND day = ? AND reported"
        return int(self._db.execute(query, (day.isoformat(),)).fetchone()[0])

    def open_names(self) -> set[str]:
        """The MEFs that are neither reported nor waived."""
        query = "SELECT name FROM mefs WHERE NOT reported AND state != 'waived'"
        return {name for (name,) in self._db.execute(query)}

    def unproved(self, names: Sequence[str]) -> dict[str, Evidence | None]:
        """Those that are delivered, and wait for the consumer's confirmation before `spool.keep` applies.

        An operator's word that was given without the file says nothing of a copy that has turned up since.
        """
        query = (
            "SELECT name, evidence FROM json_each(?) CROSS JOIN mefs ON name = value "
            "WHERE state IN ('delivered', 'waived') "
            "AND (evidence IN (?, ?) OR (evidence = 'decided' AND digest IS NULL))"
        )
        rows = self._db.execute(query, (json.dumps(names), *UNPROVED))
        return {name: Evidence(evidence) for name, evidence in rows}

    def answered_between(self, start: float, end: float) -> list[str]:
        """The MEFs that this ledger's own commits made visible in that time."""
        query = (
            "SELECT name FROM mefs WHERE state = 'delivered' AND evidence = 'answered' "
            "AND time > ? AND time <= ?"
        )
        return sorted(name for (name,) in self._db.execute(query, (start, end)))

    def supply_evidence(self, *, drained: bool) -> None:
        """For the deliveries of schema 1, which could be inferred only on a drained target."""
        if not (header := self.header).lacks_evidence:
            return
        with self.transaction():
            self._db.execute(
                "UPDATE mefs SET evidence = iif(digest IS NULL OR ?, 'reported', 'answered') "
                "WHERE state = 'delivered' AND evidence IS NULL",
                (drained,),
            )
            self.save_header(replace(header, lacks_evidence=False))

    def save(self, records: Sequence[Record]) -> None:
        if not records:
            return
        with self.transaction(), tallying(self._db, [record.name for record in records]):
            self._db.executemany(f"REPLACE INTO mefs VALUES ({', '.join('?' * 24)})", map(_row, records))

    def mark_reported(self, names: Iterable[str]) -> None:
        with self.transaction():
            query = "UPDATE mefs SET reported = 1 WHERE name IN (SELECT value FROM json_each(?))"
            self._db.execute(query, (json.dumps(list(names)),))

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

    def covers(self, gtcs: GtcRange) -> bool:
        return GtcSet(self.coverage(gtcs)).covers(gtcs)

    def coverage_outline(self, most: int) -> list[GtcRange]:
        """The highest `most` runs of published GTCs, and one range that spans all the others."""
        rows = self._db.execute(
            "SELECT * FROM coverage ORDER BY min_gtc DESC LIMIT ?", (most + 1,)
        ).fetchall()
        if len(rows) > most:
            rows[-1] = (self._db.execute("SELECT min(min_gtc) FROM coverage").fetchone()[0], rows[-1][1])
        return [GtcRange(int(low), int(high)) for low, high in rows]

    def finished(self, names: Sequence[str]) -> set[tuple[str, int | None, int | None]]:
        """The name, size and mtime of those that are reported or waived. Far cheaper than `records`."""
        query = (
            "SELECT name, size, mtime_ns FROM json_each(?) CROSS JOIN mefs ON name = value "
            "WHERE state = 'waived' OR (state = 'delivered' AND reported)"
        )
        return set(self._db.execute(query, (json.dumps(names),)))

    def tally(self, since: float) -> Tally:
        """The totals of all deliveries, and the deliveries since that time. This reads no MEF's row."""
        return read_tally(self._db, since)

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
        """Queue the files that are not finished as they now are, on disk so that any number fits."""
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

    def _select(self, condition: str, values: Sequence[object] = ()) -> Iterator[Record]:
        cursor = self._db.execute(f"SELECT * FROM mefs WHERE {condition}", values)
        self._cursors.add(cursor)
        return map(_record, cursor)

    def _commit(self) -> None:
        self._db.execute("COMMIT")

    def _prepare(self, file: Path | None) -> None:
        if version_of(self._db) < VERSION:
            self._db.execute("BEGIN IMMEDIATE")
            migrate(self._db)
            self._commit()
        if version_of(self._db) != VERSION:
            raise StateError(f"{file}: this ledger was written by a newer mefpub; upgrade this one")


def _connect(file: Path | None) -> sqlite3.Connection:
    return sqlite3.connect(file or "", timeout=60, isolation_level=None)


def _day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except (TypeError, ValueError):
        raise sqlite3.DatabaseError(f"its day {text!r} is unreadable") from None


def _record(row: Sequence[Any]) -> Record:
    try:
        record = Record(row[0], State(row[1]), row[2], row[3], _day(row[4]), bool(row[5]), *row[6:13])
        record.evidence, record.witness = row[13] and Evidence(row[13]), row[14]
        record.atomic, record.forced = None if row[15] is None else bool(row[15]), bool(row[16])
        record.path, record.sent_size, record.sent_digest, record.done, record.done_token = row[17:22]
        record.resend, record.dropped = row[22:]
        return record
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
        record.evidence and record.evidence.value,
        record.witness,
        record.atomic,
        record.forced,
        record.path,
        record.sent_size,
        record.sent_digest,
        record.done,
        record.done_token,
        record.resend,
        record.dropped,
    )
