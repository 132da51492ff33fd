"""Running totals of the deliveries, so that `status` costs the same after years as on the first day."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

SLOT_SECONDS = 900
# Slot 0 has the rows that were learned from reports, and so have no meta file and no time of delivery.
_SLOT = f"iif(meta IS NULL, 0, CAST(coalesce(time, 0) / {SLOT_SECONDS} AS INTEGER))"
# Such a row has only the time in its name. No file was written after its delivery, whatever its mtime.
_WRITTEN = "min(coalesce(mtime_ns / 1e9, CAST(substr(name, 5) AS INTEGER)), coalesce(time, 0))"
_BY_SLOT = f"SELECT {_SLOT}, count(*), total(events), max({_WRITTEN}) FROM mefs WHERE state = 'delivered'"


@dataclass(frozen=True, slots=True)
class Slot:
    """What this ledger delivered in one quarter of an hour."""

    start: int
    files: int
    events: int


@dataclass(frozen=True)
class Tally:
    files: int
    events: int
    newest_written: float | None
    """When the newest delivered MEF was written to the spool. It outlasts the file."""
    slots: tuple[Slot, ...]


def create_tally(db: sqlite3.Connection) -> None:
    db.execute("CREATE TABLE totals (files INTEGER, events INTEGER, newest REAL)")
    db.execute("CREATE TABLE slots (slot INTEGER PRIMARY KEY, files INTEGER, events INTEGER)")
    db.execute("INSERT INTO totals VALUES (0, 0, 0)")
    _add(db, db.execute(f"{_BY_SLOT} GROUP BY 1").fetchall(), 1)


@contextmanager
def tallying(db: sqlite3.Connection, names: Sequence[str]) -> Iterator[None]:
    """Around a change to these rows, in its transaction. Triggers would cost three times as much."""
    query, values = f"{_BY_SLOT} AND name IN (SELECT value FROM json_each(?)) GROUP BY 1", [json.dumps(names)]
    _add(db, db.execute(query, values).fetchall(), -1)
    yield
    _add(db, db.execute(query, values).fetchall(), 1)


def read_tally(db: sqlite3.Connection, since: float) -> Tally:
    files, events, newest = db.execute("SELECT * FROM totals").fetchone()
    [(old_files, old_events)] = db.execute("SELECT total(files), total(events) FROM pruned_days")
    rows = db.execute("SELECT * FROM slots WHERE slot >= max(?, 1) AND files > 0", (since // SLOT_SECONDS,))
    slots = tuple(Slot(slot * SLOT_SECONDS, count, int(total)) for slot, count, total in rows)
    return Tally(files + int(old_files), int(events + old_events), newest or None, slots)


def forget_slots(db: sqlite3.Connection, before: float) -> None:
    db.execute("DELETE FROM slots WHERE slot < ?", (before // SLOT_SECONDS,))


def _add(db: sqlite3.Connection, slots: Sequence[tuple[int, int, float, float]], sign: int) -> None:
    for slot, files, events, written in slots:
        db.execute(
            "UPDATE totals SET files = files + ?, events = events + ?, newest = max(newest, ?)",
            (sign * files, sign * events, written),
        )
        db.execute(
            "INSERT INTO slots VALUES (?1, ?2, ?3) "
            "ON CONFLICT (slot) DO UPDATE SET files = files + ?2, events = events + ?3",
            (slot, sign * files, sign * events),
        )
