"""The ledger's copy of a target's receipts. Only a target that takes receipts gets these tables."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from mefpub.config.settings import TargetSettings
from mefpub.formats.receipts import Answer, Receipt, gtc_order
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import RECALLED

# A rebuilt row has the time of the rebuild, but no day ends later than 36 hours after its start in UTC.
_DELIVERED_AT = "min(coalesce(m.time, 0), coalesce(strftime('%s', m.day) + 129600, m.time, 0))"
# Only the target has the receipt of a recalled MEF, if it has any.
_MAY_AWAIT = f"m.note IS NOT '{RECALLED}'"
_OPEN = f"""
    INSERT INTO open_receipts
    SELECT m.name, iif(r.name IS NULL, coalesce(m.day, ''), NULL), {_DELIVERED_AT}
    FROM mefs m LEFT JOIN receipts r ON r.name = m.name
    WHERE m.state = 'delivered' AND NOT coalesce(r.loads = 1 AND coalesce(r.events = m.events, 1), 0)
    AND (r.name NOT NULL OR {_MAY_AWAIT})"""
_TABLES = (
    """CREATE TABLE receipts (
        name TEXT PRIMARY KEY, loads INTEGER NOT NULL, events INTEGER, answers TEXT NOT NULL
    ) WITHOUT ROWID""",
    # The MEFs that lack a receipt, with their days, and those whose receipts differ, without. It spares
    # `status` a look at every row.
    "CREATE TABLE open_receipts (name TEXT PRIMARY KEY, day TEXT, time REAL) WITHOUT ROWID",
    "CREATE INDEX open_receipts_by_day ON open_receipts (day, time)",
    f"""CREATE TRIGGER receipt_is_due AFTER INSERT ON mefs BEGIN
        DELETE FROM open_receipts WHERE name = new.name AND (day NOT NULL OR new.state = 'delivered');
        {_OPEN} AND m.name = new.name;
    END""",
    _OPEN,
    "CREATE TABLE stored_receipts (path TEXT PRIMARY KEY) WITHOUT ROWID",
    """CREATE TABLE exports (
        digest TEXT PRIMARY KEY, time REAL, source TEXT, loads INTEGER NOT NULL, first TEXT
    ) WITHOUT ROWID""",
    "CREATE TABLE polled (name TEXT PRIMARY KEY, stamp TEXT NOT NULL, refusal TEXT) WITHOUT ROWID",
    "CREATE TABLE receipt_totals (loaded INTEGER NOT NULL, last_time REAL, copied_at REAL)",
    "INSERT INTO receipt_totals VALUES (0, NULL, NULL)",
)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Totals(NamedTuple):
    loaded: int = 0
    last_time: float | None = None
    """That of the latest answer."""
    copied_at: float | None = None
    """The ledger's `reconciled_at` when the target was last known to have no other receipts."""


class Polled(NamedTuple):
    """What became of a CSV file in the consumer's folder."""

    stamp: str
    """Changes with the file, and with the settings by which it was read."""
    refusal: str | None = None


class ExportSummary(NamedTuple):
    """The loads of which a CSV file was the first to tell."""

    time: float
    source: str
    loads: int
    first: str | None
    """The lowest `gtc_order` among them."""


class Unmatched(NamedTuple):
    """A receipt, without its answers, that is not simply one load of a delivered MEF."""

    receipt: Receipt
    state: str | None
    events: int | None
    is_resent: bool


class ReceiptTables:
    """Reading needs no tables. Writing follows `create`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._db = ledger, ledger.connection
        self.exist = bool(self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'receipts'").fetchall())

    def create(self) -> None:
        with self._ledger.transaction():
            for statement in () if self.exist else _TABLES:
                self._db.execute(statement)
        self.exist = True

    @property
    def totals(self) -> Totals:
        return (
            Totals(*self._db.execute("SELECT * FROM receipt_totals").fetchall()[0])
            if self.exist
            else Totals()
        )

    def note_copied(self, at: float | None) -> None:
        self._db.execute("UPDATE receipt_totals SET copied_at = ?1 WHERE copied_at IS NOT ?1", (at,))

    def of(self, names: Iterable[str]) -> dict[str, Receipt]:
        return {name: Receipt.of(name, own) for name, own in self.answers(names).items()}

    def answers(self, names: Iterable[str]) -> dict[str, tuple[Answer, ...]]:
        query = "SELECT name, answers FROM json_each(?) CROSS JOIN receipts ON name = value"
        rows = self._db.execute(query, (json.dumps(list(names)),)).fetchall() if self.exist else []
        try:
            return {name: tuple(map(Answer._make, json.loads(answers))) for name, answers in rows}
        except (TypeError, ValueError):
            raise sqlite3.DatabaseError("a receipt is unreadable") from None

    def names(self) -> Iterator[str]:
        """This reads every row."""
        return (name for (name,) in self._db.execute("SELECT name FROM receipts"))

    def loads(self, names: Sequence[str]) -> dict[str, int]:
        """Far cheaper than `of`. A MEF that was only rejected has 0."""
        query = "SELECT name, loads FROM json_each(?) CROSS JOIN receipts ON name = value"
        return dict(self._db.execute(query, (json.dumps(names),))) if self.exist else {}

    def add(self, answers: Mapping[str, Sequence[Answer]]) -> None:
        """Those that are there already change nothing."""
        with self._ledger.transaction():
            exports, loaded, last_time = self._store(answers)
            self._db.executemany(
                "INSERT INTO exports VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (digest) DO UPDATE "
                "SET loads = loads + ?4, first = coalesce(min(first, ?5), first, ?5)",
                exports,
            )
            self._db.execute(
                "UPDATE receipt_totals SET loaded = loaded + ?, last_time = max(coalesce(last_time, 0), ?)",
                (loaded, last_time),
            )

    def restore(self, answers: Mapping[str, Sequence[Answer]]) -> None:
        """Like `add`, for receipts that were counted before they were pruned."""
        with self._ledger.transaction():
            exports, _, _ = self._store(answers)
            self._db.executemany("INSERT OR IGNORE INTO exports VALUES (?, ?, ?, ?, ?)", exports)

    def forget(self, names: Sequence[str]) -> None:
        """They stay in the totals, and on the target."""
        for table in ("receipts", "open_receipts") if self.exist and names else ():
            query = f"DELETE FROM {table} WHERE name IN (SELECT value FROM json_each(?))"
            self._db.execute(query, (json.dumps(names),))

    def open_among(self, names: Sequence[str], settings: TargetSettings) -> set[str]:
        """Those whose receipts are awaited, or differ."""
        if not (settings.expects_receipts or self.totals.last_time):
            return set()
        query = (
            f"SELECT name FROM {self._lacking} WHERE name IN (SELECT value FROM json_each(?)) "
            "AND coalesce(day >= ?, 1)"
        )
        rows = self._db.execute(query, (json.dumps(names), str(settings.receipts_since or "")))
        return {name for (name,) in rows}

    def recalled(self) -> list[str]:
        """The recalled MEFs that have no receipt here."""
        query = f"SELECT name FROM mefs WHERE note = '{RECALLED}' AND name NOT IN (SELECT name FROM receipts)"
        return [name for (name,) in self._db.execute(query)]

    def _store(self, answers: Mapping[str, Sequence[Answer]]) -> tuple[list[tuple[object, ...]], int, float]:
        """Returns what is new: the rows for `exports`, how many MEFs are loaded, and the latest time."""
        known, loaded, last_time = self.of(answers), 0, 0.0
        exports: dict[tuple[str, float, str], list[str]] = defaultdict(list)
        changed = []
        for name, more in answers.items():
            before = known.get(name)
            had = before.answers if before else ()
            if (after := Receipt.of(name, (*had, *more))) == before:
                continue
            changed.append((name, after.loads, after.events, _encode(after.answers)))
            loaded += bool(after.loads) - bool(before and before.loads)
            last_time = max(last_time, after.time)
            for each in after.answers:
                if each.digest and each not in had:
                    loads = [gtc_order(name)] if each.status == "loaded" else []
                    exports[each.digest, each.time, each.source] += loads
        names = json.dumps([row[0] for row in changed])
        self._db.executemany("REPLACE INTO receipts VALUES (?, ?, ?, ?)", changed)
        self._db.execute("DELETE FROM open_receipts WHERE name IN (SELECT value FROM json_each(?))", (names,))
        self._db.execute(f"{_OPEN} AND m.name IN (SELECT value FROM json_each(?))", (names,))
        rows = [(*origin, len(own), min(own, default=None)) for origin, own in exports.items()]
        return [*rows], loaded, last_time

    def watch(self, names: Sequence[str]) -> None:
        """List among the `unmatched` the receipts of those MEFs that are not delivered."""
        self._db.execute(
            "INSERT OR IGNORE INTO open_receipts (name) SELECT value FROM json_each(?) "
            "LEFT JOIN mefs ON name = value WHERE state IS NOT 'delivered'",
            (json.dumps(names),),
        )

    def exports(self, digests: Iterable[str]) -> dict[str, ExportSummary]:
        """Those of these CSV files from which an answer came."""
        query = "SELECT e.* FROM json_each(?) CROSS JOIN exports e ON digest = value"
        return {
            row[0]: ExportSummary(*row[1:]) for row in self._db.execute(query, (json.dumps(list(digests)),))
        }

    def awaiting(self, since: date | None, due_by: float) -> tuple[int, int, float | None]:
        """How many delivered MEFs have no receipt, how many of them came by that time, and the first time."""
        query = (
            f"SELECT count(*), count(iif(time <= ?, 1, NULL)), min(time) FROM {self._lacking} WHERE day >= ?"
        )
        [(count, overdue, first)] = self._db.execute(query, (due_by, str(since or "")))
        return count, overdue, first

    def overdue(self, since: date | None, due_by: float, most: int) -> list[str]:
        query = (
            f"SELECT name FROM {self._lacking} WHERE day >= ? AND time <= ? ORDER BY day, time, name LIMIT ?"
        )
        return [name for (name,) in self._db.execute(query, (str(since or ""), due_by, most))]

    def newest_open(self, most: int) -> list[str]:
        """The MEFs that were delivered last, of those without a receipt."""
        query = f"SELECT name FROM {self._lacking} WHERE day >= '' ORDER BY day DESC, time DESC LIMIT ?"
        return [name for (name,) in self._db.execute(query, (most,))]

    def unmatched(self) -> list[Unmatched]:
        query = (
            "SELECT o.name, r.loads, r.events, m.state, m.events, m.resend FROM open_receipts o "
            "CROSS JOIN receipts r ON r.name = o.name LEFT JOIN mefs m ON m.name = o.name WHERE o.day IS NULL"
        )
        return [
            Unmatched(Receipt(name, (), loads, counted, 0, False), state, events, bool(resend))
            for name, loads, counted, state, events, resend in (self._db.execute(query) if self.exist else ())
        ]

    def stored_paths(self, prefix: str = "") -> list[str]:
        """The target's files whose answers are all here."""
        query = "SELECT path FROM stored_receipts WHERE path >= ?1 AND path < ?1 || char(1114111)"
        return [path for (path,) in self._db.execute(query, (prefix,))]

    def note_stored(self, added: Iterable[str], gone: Iterable[str] = ()) -> None:
        with self._ledger.transaction():
            self._db.executemany("REPLACE INTO stored_receipts VALUES (?)", ((path,) for path in added))
            self._db.executemany("DELETE FROM stored_receipts WHERE path = ?", ((path,) for path in gone))

    def polled(self) -> dict[str, Polled]:
        rows = self._db.execute("SELECT * FROM polled") if self.exist else ()
        return {name: Polled(stamp, refusal) for name, stamp, refusal in rows}

    def note_polled(self, files: Mapping[str, Polled], gone: Iterable[str] = ()) -> None:
        with self._ledger.transaction():
            self._db.executemany("REPLACE INTO polled VALUES (?, ?, ?)", ((n, *p) for n, p in files.items()))
            self._db.executemany("DELETE FROM polled WHERE name = ?", ((name,) for name in gone))

    @property
    def _lacking(self) -> str:
        columns = f"name, coalesce(day, '') AS day, {_DELIVERED_AT} AS time"
        delivered = f"(SELECT {columns} FROM mefs m WHERE state = 'delivered' AND {_MAY_AWAIT})"
        return "open_receipts" if self.exist else delivered


def names_like(ledger: Ledger, stem: str) -> list[str]:
    """The ledger's MEFs with this time and these GTCs, whatever their suffixes."""
    query = (
        "SELECT name FROM mefs WHERE name > ?1 AND name < ?1 || '0' OR name > ?1 || ':' AND name < ?1 || '~'"
    )
    return [name for (name,) in ledger.connection.execute(query, (stem,))]
