"""The counts of a deep verification that has not finished, so that the next one goes on from there."""

import hashlib
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import cast

from mefpub.config.settings import EventSettings
from mefpub.errors import BusyError, ConfigError, StateError
from mefpub.storage.filesystem import FileInfo

# "MEFV". It tells our file from one that must not be written to.
_APPLICATION_ID = 0x4D454656
_SCHEMA = """
CREATE TABLE IF NOT EXISTS counts (
    place TEXT, name TEXT, rule TEXT, size INTEGER, mtime_ns INTEGER, events INTEGER,
    PRIMARY KEY (place, name)
) WITHOUT ROWID
"""
_COMMIT_EVERY = 1.0


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def default_checkpoint(state: Path, url: str) -> Path:
    try:
        state.mkdir(exist_ok=True)
    except OSError as error:
        raise StateError(
            f"{state}: cannot keep a checkpoint: {error.strerror}; give --checkpoint FILE"
        ) from None
    return state / f"verify-{_digest(url)}.sqlite"


@contextmanager
def open_checkpoint(path: Path, url: str, rule: EventSettings) -> Iterator["Checkpoint"]:
    """Keeps the counts if the block fails. If it ends, they are dropped, so the next run reads all."""
    with _explained(path):
        database = sqlite3.connect(path.absolute(), timeout=0)
    with closing(database):
        # Stored progress knows a rule by exactly this text.
        text = f"EventSettings(format={rule.format!r}, element={rule.element!r})"
        checkpoint = Checkpoint(database, path, _digest(url), _digest(text))
        try:
            yield checkpoint
        except BaseException:
            with suppress(sqlite3.Error):
                database.commit()
            raise
        checkpoint.finish()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_BUSY:
            raise BusyError(f"{path}: another `mefpub verify --deep` is using this checkpoint") from None
        if code == sqlite3.SQLITE_NOTADB:
            raise _foreign(path) from None
        advice = "delete it, or give --checkpoint FILE"
        raise StateError(f"{path}: cannot use the checkpoint: {error}; {advice}") from None


def _foreign(path: Path) -> ConfigError:
    return ConfigError(f"{path}: is not a checkpoint, and was left alone; give --checkpoint another name")


class Checkpoint:
    """A count is reused only for the same target, rule, size and mtime.

    In place of a count, a ciphertext has the word for what it was checked by.
    """

    def __init__(self, database: sqlite3.Connection, path: Path, place: str, rule: str) -> None:
        self._database, self._path, self._place, self._rule = database, path, place, rule
        self._committed = -_COMMIT_EVERY
        with _explained(self._path):
            # SQLite takes a file of one byte for an empty database.
            is_empty = not path.stat().st_size
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            if not is_empty and database.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise _foreign(path)
            database.execute("BEGIN EXCLUSIVE")
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(_SCHEMA)
            database.commit()

    def count_of(self, file: FileInfo) -> int | str | None:
        with _explained(self._path):
            row = self._database.execute(
                "SELECT events FROM counts WHERE (place, name, rule, size, mtime_ns) = (?, ?, ?, ?, ?)",
                self._key(file),
            ).fetchone()
        return None if row is None else cast(int | str, row[0])

    def keep(self, counts: Iterable[tuple[FileInfo, int | str]]) -> None:
        with _explained(self._path):
            self._database.executemany(
                "INSERT OR REPLACE INTO counts VALUES (?, ?, ?, ?, ?, ?)",
                ((*self._key(file), events) for file, events in counts),
            )
            if time.monotonic() - self._committed >= _COMMIT_EVERY:
                self._database.commit()
                self._committed = time.monotonic()

    def finish(self) -> None:
        with _explained(self._path):
            self._database.execute("DELETE FROM counts WHERE place = ?", (self._place,))
            self._database.commit()
            # Several targets may share a file.
            if not self._database.execute("SELECT 1 FROM counts LIMIT 1").fetchone():
                self._path.unlink()

    def _key(self, file: FileInfo) -> tuple[str, str, str, int, int]:
        return self._place, file.name, self._rule, file.size, file.mtime_ns
