"""The index's SQLite database: its tables, and the file in which some of them outlast a reconcile."""

import sqlite3
from pathlib import Path

_VERSION = 2
_STAMP = "size INTEGER, mtime INTEGER, nanos INTEGER, revision TEXT"
# Counts are text, since one from a file may not fit SQLite's integers.
_REPORT_TABLES = f"""
CREATE TABLE listed (mef TEXT, file INTEGER, events TEXT, PRIMARY KEY (mef, file)) WITHOUT ROWID;
CREATE TABLE summaries (file INTEGER PRIMARY KEY, is_old INTEGER, learnt_at REAL, span TEXT, rest TEXT);
CREATE TABLE asked (mef TEXT PRIMARY KEY, lately INTEGER) WITHOUT ROWID;
PRAGMA user_version = {_VERSION};
"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE files (id INTEGER PRIMARY KEY, name TEXT UNIQUE, {_STAMP});
CREATE TABLE named (mef TEXT, file INTEGER, events TEXT, PRIMARY KEY (mef, file)) WITHOUT ROWID;
CREATE TABLE problems (file INTEGER, kind TEXT, message TEXT);
{_REPORT_TABLES}
COMMIT;
"""
# The meta files are kept. The reports are read once more, for their summaries.
_FROM_VERSION_1 = f"""
BEGIN;
DROP TABLE listed;
DELETE FROM files WHERE name NOT GLOB 'lst_*';
DELETE FROM problems WHERE file NOT IN (SELECT id FROM files);
ALTER TABLE files ADD revision TEXT DEFAULT '';
{_REPORT_TABLES}
COMMIT;
VACUUM;
"""
_FOR_ONE_RECONCILE = f"""
PRAGMA cache_size = -16000;
PRAGMA temp.cache_size = -16000;
CREATE TEMP TABLE present (mef TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TEMP TABLE seen (name TEXT PRIMARY KEY, {_STAMP}) WITHOUT ROWID;
CREATE TEMP TABLE unlisted (mef TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TEMP TABLE unknown (mef TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TEMP TABLE due (day TEXT, mef TEXT, events TEXT, PRIMARY KEY (day, mef)) WITHOUT ROWID;
CREATE TEMP TABLE uncounted (mef TEXT PRIMARY KEY, day TEXT, events TEXT) WITHOUT ROWID;
CREATE INDEX temp.uncounted_by_day ON uncounted (day);
CREATE TEMP TABLE told (mef TEXT PRIMARY KEY, events TEXT, day TEXT) WITHOUT ROWID;
CREATE TEMP TABLE news (mef TEXT PRIMARY KEY) WITHOUT ROWID;
"""


def open_cache(file: Path | None) -> sqlite3.Connection:
    """One thread at a time may use it. A file of an unknown version, or a damaged one, is replaced."""
    db = _reopen(file) if file and file.exists() else None
    if db is None:
        if file:
            remove_index(file)
        db = sqlite3.connect(file or "", check_same_thread=False)
        db.executescript(_SCHEMA)
    db.executescript(_FOR_ONE_RECONCILE)
    return db


def remove_index(file: Path) -> None:
    file.with_name(f"{file.name}-journal").unlink(missing_ok=True)
    file.unlink(missing_ok=True)


def _reopen(file: Path) -> sqlite3.Connection | None:
    db = sqlite3.connect(file, check_same_thread=False)
    try:
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) == 1:
            db.executescript(_FROM_VERSION_1)
        if version in (1, _VERSION):
            return db
    except sqlite3.DatabaseError:
        pass
    db.close()
    return None
