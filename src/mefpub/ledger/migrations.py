"""The ledger's tables, as the steps from each schema version to the next."""

import json
import sqlite3

from mefpub.ledger.rows import RECALLED, Header
from mefpub.ledger.tally import create_tally

VERSION = 2
# GTCs are zero-padded text, which sorts as numbers do: SQLite's integers end at 2**63.
_FIRST = (
    "CREATE TABLE standing (json TEXT NOT NULL)",
    """CREATE TABLE mefs (
        name TEXT PRIMARY KEY, state TEXT NOT NULL, events INTEGER, meta TEXT, day TEXT,
        reported INTEGER NOT NULL, size INTEGER, mtime_ns INTEGER, digest BLOB, token TEXT,
        time REAL, target_time REAL, note TEXT
    ) WITHOUT ROWID""",
    "CREATE INDEX open_mefs ON mefs (state) WHERE NOT reported",
    "CREATE TABLE coverage (min_gtc TEXT PRIMARY KEY, max_gtc TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE reports (day TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID",
)
_SECOND = (
    "ALTER TABLE mefs ADD evidence TEXT",
    "ALTER TABLE mefs ADD witness TEXT",
    "ALTER TABLE mefs ADD atomic INTEGER",
    "ALTER TABLE mefs ADD forced INTEGER",
    "ALTER TABLE mefs ADD path TEXT",
    "ALTER TABLE mefs ADD sent_size INTEGER",
    "ALTER TABLE mefs ADD sent_digest BLOB",
    "ALTER TABLE mefs ADD done TEXT",
    "ALTER TABLE mefs ADD done_token TEXT",
    "ALTER TABLE mefs ADD resend TEXT",
    "ALTER TABLE mefs ADD dropped INTEGER",
    "CREATE INDEX trimmed_mefs ON mefs (dropped) WHERE dropped > 0",
    "CREATE TABLE reserve (room BLOB)",
    "CREATE INDEX delivered_by_day ON mefs (day) WHERE state = 'delivered'",
    "CREATE INDEX answered_by_time ON mefs (time) WHERE evidence = 'answered'",
    f"CREATE INDEX recalled_mefs ON mefs (note) WHERE note = '{RECALLED}'",
    """CREATE TABLE pruned_days (
        day TEXT PRIMARY KEY, first_time TEXT, last_time TEXT, min_gtc TEXT, max_gtc TEXT,
        files INTEGER, events REAL
    ) WITHOUT ROWID""",
)


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection) -> None:
    """Bring an empty or older ledger to `VERSION`, inside the caller's transaction."""
    version = version_of(db)
    if version == 0:
        for statement in _FIRST:
            db.execute(statement)
        db.execute("INSERT INTO standing VALUES (?)", (json.dumps(vars(Header())),))
    if version == 1:
        db.execute(
            "UPDATE standing SET json = json_set(json, '$.lacks_evidence', json('true')) "
            "WHERE json_valid(json)"
        )
    if version < VERSION:
        for statement in _SECOND:
            db.execute(statement)
        create_tally(db)
        db.execute(f"PRAGMA user_version = {VERSION}")
