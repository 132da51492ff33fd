"""Pairs the events of a new MEF with those of delivered ones, one for one, in a temporary database.

An event whose key occurs once in both MEFs is the same event, unless its place speaks against that. Identical
events are told apart by their place beside such pairs, as in Heckel's diff.
"""

import sqlite3
from collections.abc import Iterable

from mefpub.errors import MefpubError
from mefpub.overlaps.keys import Key

# A failover repeats one run. This bounds the record on the target, and the memory to read it.
MOST_RUNS = 100_000
_NO_LIMIT = 2**62
_TABLES = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -8192;
    CREATE TABLE own (position INTEGER PRIMARY KEY, key, body);
    CREATE TABLE theirs (position INTEGER PRIMARY KEY, key, body);
    CREATE TABLE own_keys (key PRIMARY KEY, copies, position, differ) WITHOUT ROWID;
    CREATE TABLE theirs_keys (key PRIMARY KEY, copies, position, differ) WITHOUT ROWID;
    CREATE TABLE pairs (own INTEGER PRIMARY KEY, theirs UNIQUE);
    CREATE TABLE identical (key PRIMARY KEY, their_copies) WITHOUT ROWID;
    CREATE TABLE unpaired (key, position, PRIMARY KEY (key, position)) WITHOUT ROWID;
    CREATE TABLE dropped (position INTEGER PRIMARY KEY);
    CREATE TABLE unclear (position INTEGER PRIMARY KEY);
    BEGIN;
"""


class CannotTrimError(MefpubError):
    """The content does not show which events are repeats."""


class Matcher:
    """`load` the new MEF, `compare` it with each delivered one, and then ask for the `positions`."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", isolation_level=None)
        self._db.executescript(_TABLES)
        self._with_ids: list[bool | None] = []
        """For the new MEF, and then each delivered one. None for one without events."""

    def close(self) -> None:
        self._db.close()

    @property
    def used_ids(self) -> bool:
        """Whether the new MEF has ids, and a delivered one too, unless none of those has any events."""
        own, *theirs = self._with_ids or [None]
        return bool(own and theirs) and (any(theirs) or False not in theirs)

    def load(self, keys: Iterable[Key]) -> int:
        """Returns the number of events."""
        return self._fill("own", keys)

    def compare(self, keys: Iterable[Key]) -> int:
        """Returns how many events are dropped because of this MEF, and of no earlier one."""
        db = self._db
        for table in ("theirs", "theirs_keys", "pairs", "identical", "unpaired"):
            db.execute(f"DELETE FROM {table}")
        self._fill("theirs", keys)
        shared = "FROM theirs_keys t CROSS JOIN own_keys o USING (key) WHERE o.copies * t.copies"
        db.execute(f"INSERT INTO pairs SELECT o.position, t.position {shared} = 1 ORDER BY 1")
        if db.execute(f"INSERT INTO identical SELECT key, t.copies {shared} > 1").rowcount:
            self._pair_neighbours(1)
            self._pair_neighbours(-1)
            self._pair_the_rest()
        if not self._with_ids[0]:
            self._unpair_strays()
        return db.execute("INSERT OR IGNORE INTO dropped SELECT own FROM pairs").rowcount

    def positions(self) -> tuple[tuple[int, int], ...]:
        """The runs of events to drop, counted from 1."""
        [(unclear,)] = self._db.execute("SELECT min(position) FROM unclear WHERE position NOT IN dropped")
        if unclear:
            raise CannotTrimError(
                f"its event {unclear:,} is identical to a delivered one, and its place does not show "
                "whether it is a repeat"
            )
        runs: list[tuple[int, int]] = []
        for (position,) in self._db.execute("SELECT position FROM dropped ORDER BY 1"):
            first = runs.pop()[0] if runs and runs[-1][1] == position - 1 else position
            runs.append((first, position))
            if len(runs) > MOST_RUNS:
                raise CannotTrimError(f"its repeated events lie in more than the limit of {MOST_RUNS:,} runs")
        return tuple(runs)

    def _fill(self, table: str, keys: Iterable[Key]) -> int:
        db = self._db
        events = db.executemany(f"INSERT INTO {table} (key, body) VALUES (?, ?)", keys).rowcount
        db.execute(
            f"INSERT INTO {table}_keys SELECT key, count(*), min(position), min(body) != max(body) "
            f"FROM {table} GROUP BY key"
        )
        [(differ,)] = db.execute(f"SELECT max(differ) FROM {table}_keys")
        if differ:
            raise CannotTrimError("different events of one MEF have the same id; correct id under [events]")
        self._with_ids.append(differ is not None if events > 0 else None)
        return max(events, 0)

    def _pair_neighbours(self, step: int) -> None:
        """Extend each run of pairs over identical events, in one direction."""
        query = f"SELECT position, key FROM own CROSS JOIN identical USING (key) ORDER BY position * {step}"
        self._db.executemany(
            f"INSERT OR IGNORE INTO pairs SELECT ?1, position FROM pairs CROSS JOIN theirs "
            f"WHERE own = ?1 - {step} AND position = pairs.theirs + {step} AND key = ?2",
            self._db.execute(query),
        )

    def _unpair_strays(self) -> None:
        """An event that lies apart from the repeats in both MEFs, and out of their order, may be new."""
        strays = """
            SELECT own FROM pairs p
            WHERE NOT EXISTS (SELECT 1 FROM pairs WHERE own IN (p.own - 1, p.own + 1))
            AND NOT EXISTS (SELECT 1 FROM pairs WHERE theirs IN (p.theirs - 1, p.theirs + 1))
        """
        out_of_order = """
            SELECT own FROM (SELECT own, theirs, max(theirs) OVER (ORDER BY own) AS highest,
                min(theirs) OVER (ORDER BY own DESC) AS lowest FROM pairs) WHERE highest != lowest
        """
        if self._db.execute(strays).fetchone():
            self._db.execute(f"INSERT OR IGNORE INTO unclear {strays} INTERSECT {out_of_order}")
            self._db.execute(f"DELETE FROM pairs WHERE own IN ({strays} INTERSECT {out_of_order})")

    def _pair_the_rest(self) -> None:
        """MEFs are in GTC order, so two events on opposite sides of the pairs are not the same."""
        db = self._db
        db.execute(
            "INSERT INTO unpaired SELECT key, position FROM theirs JOIN identical USING (key) "
            "WHERE position NOT IN (SELECT theirs FROM pairs)"
        )
        [bounds] = db.execute("SELECT min(own), max(own), min(theirs), max(theirs) FROM pairs")
        first, last, their_first, their_last = bounds
        rest = db.execute(
            "SELECT position, key, their_copies FROM own CROSS JOIN identical USING (key) "
            "WHERE position NOT IN dropped AND position NOT IN (SELECT own FROM pairs) ORDER BY position"
        )
        for position, key, their_copies in rest:
            low = their_first if first and position > first else 0
            high = their_last if last and position < last else _NO_LIMIT
            query = "SELECT position FROM unpaired WHERE key = ? AND position BETWEEN ? AND ? LIMIT 1"
            if not (twin := db.execute(query, (key, low, high)).fetchone()):
                continue
            if their_copies == 1:
                db.execute("INSERT OR IGNORE INTO pairs VALUES (?, ?)", (position, *twin))
            else:
                db.execute("INSERT OR IGNORE INTO unclear VALUES (?)", (position,))
