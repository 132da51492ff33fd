"""An index of what a target holds: its MEFs, and what its meta files and reports say of them.

It is SQLite, so that memory does not grow with the target. Kept in a file, it also spares the next
reconcile from reading unchanged files again. Nothing is lost with that file.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

from mefpub.backend import Content, FileInfo, PermanentError, TransientError
from mefpub.formats.days import LONGEST_DAY
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.lines import BadLine, read_counts
from mefpub.formats.names import MEF_PREFIX, META_PREFIX, REPORT_PREFIXES, MefName, MetaName, ReportName
from mefpub.report.files import FIX_LIST, read_lists, report_name
from mefpub.report.history import is_archived, is_before_start
from mefpub.storage.target import Target

_VERSION = 1
_BAD_LINES_SHOWN = 20
_ROWS_AT_ONCE = 20_000
# Counts are text, since one from a file may not fit SQLite's integers.
_SCHEMA = f"""
BEGIN;
CREATE TABLE files (id INTEGER PRIMARY KEY, name TEXT UNIQUE, size INTEGER, mtime INTEGER, nanos INTEGER);
CREATE TABLE named (mef TEXT, file INTEGER, events TEXT, PRIMARY KEY (mef, file)) WITHOUT ROWID;
CREATE TABLE listed (mef TEXT, file INTEGER, events TEXT, PRIMARY KEY (mef, file)) WITHOUT ROWID;
CREATE TABLE problems (file INTEGER, kind TEXT, message TEXT);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_LISTING = """
PRAGMA cache_size = -16000;
PRAGMA temp.cache_size = -16000;
CREATE TEMP TABLE present (mef TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TEMP TABLE seen (name TEXT PRIMARY KEY, size INTEGER, mtime INTEGER, nanos INTEGER) WITHOUT ROWID;
CREATE TEMP TABLE due (day TEXT, mef TEXT, events TEXT, PRIMARY KEY (day, mef)) WITHOUT ROWID;
CREATE TEMP TABLE uncounted (mef TEXT PRIMARY KEY, day TEXT, events TEXT) WITHOUT ROWID;
CREATE INDEX temp.uncounted_by_day ON uncounted (day);
CREATE TEMP TABLE told (mef TEXT PRIMARY KEY, events TEXT, day TEXT) WITHOUT ROWID;
"""
# Of two lines for one MEF, the one with a count matters.
_KEEP_COUNT = "ON CONFLICT (mef, file) DO UPDATE SET events = excluded.events WHERE events IS NULL"


@dataclass(slots=True)
class Sighting:
    """A MEF as its newest meta file names it."""

    mef: str
    events: int | None
    meta: str
    mtime: int
    present: bool
    reports: list[ReportName]
    delivered: bool
    """The ledger says so."""

    @property
    def published(self) -> bool:
        return self.present or self.delivered or bool(self.reports)


@dataclass(slots=True)
class Listing:
    """A MEF on a day's report, or one that belongs there."""

    mef: str
    events: int | None
    day: date


@dataclass(slots=True)
class Testimony(Listing):
    """A delivery that the ledger knows of."""

    certain: bool
    """It counts even if the MEF is no longer on the target."""


def _number(text: str | None) -> int | None:
    return None if text is None else int(text)


def _text(number: int | None) -> str | None:
    return None if number is None else str(number)


class Survey:
    def __init__(self, target: Target, file: Path | None = None, *, afresh: bool = False) -> None:
        self.target = target
        self.own_files: list[str] = []
        self.reports: dict[str, ReportName] = {}
        self.archived: set[str] = set()
        """The old closed reports that the store will not give. They are among the `unreadable`."""
        self._report_ids: dict[str, ReportName] = {}
        self._file = file
        self._db = _open(file, afresh)
        self._db.executescript(_LISTING)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._db.close()
        if self._file and isinstance(error, sqlite3.Error):
            self._file.unlink(missing_ok=True)

    def list_target(self) -> None:
        own = self.target.own
        prefixes = (MEF_PREFIX, META_PREFIX, *REPORT_PREFIXES, *(() if own.folder else (own.stem,)))
        self.target.scan(self._take_listing, prefixes=prefixes, brief=(MEF_PREFIX,))
        if own.folder:
            self._note(self.target.files(own.folder, prefixes=(own.stem,)))

    def read_files(self) -> None:
        """Read the meta files and reports that are new or changed since the last survey."""
        self.archived.clear()
        with self._db as db:
            db.execute(
                "DELETE FROM files WHERE id IN (SELECT file FROM problems WHERE kind = 'unreadable-file') "
                "OR NOT EXISTS (SELECT 1 FROM seen s WHERE s.name = files.name AND s.size = files.size "
                "AND s.mtime = files.mtime AND s.nanos = files.nanos)"
            )
            if db.execute("SELECT changes()").fetchone()[0]:
                for table in ("named", "listed", "problems"):
                    db.execute(f"DELETE FROM {table} WHERE file NOT IN (SELECT id FROM files)")
            db.execute("DELETE FROM seen WHERE name IN (SELECT name FROM files)")
            rows = db.execute("SELECT name, size, mtime, nanos FROM seen")
            unread = (FileInfo(name, size, mtime * 10**9 + nanos) for name, size, mtime, nanos in rows)
            self._index(read_lists(self.target, unread))
        rows = db.execute("SELECT id, name FROM files WHERE name NOT GLOB 'lst_*'")
        self._report_ids = {str(number): self.reports[name] for number, name in rows}

    def disregard(self, mefs: Iterable[str]) -> None:
        """The files under these names are not the MEFs that their meta files name."""
        with self._db as db:
            db.executemany("DELETE FROM present WHERE mef = ?", ((mef,) for mef in mefs))

    def hear(self, deliveries: Iterable[Testimony]) -> None:
        """Take in what the ledger knows of MEFs that no report lists."""
        with self._db as db:
            db.executemany(
                "INSERT INTO told SELECT ?1, ?2, ?3 WHERE NOT EXISTS (SELECT 1 FROM listed WHERE mef = ?1) "
                "AND (?4 OR EXISTS (SELECT 1 FROM present WHERE mef = ?1))",
                ((each.mef, _text(each.events), each.day.isoformat(), each.certain) for each in deliveries),
            )

    def sightings(self, *, unpublished_only: bool = False) -> Iterator[Sighting]:
        unpublished = (
            "WHERE NOT EXISTS (SELECT 1 FROM listed l WHERE l.mef = n.mef) AND n.mef NOT IN present "
        )
        # SQLite takes the other columns from the row that has the maximum.
        rows = self._db.execute(
            "SELECT n.mef, coalesce(t.events, n.events), f.name, f.mtime, n.mef IN present, "
            "(SELECT group_concat(file) FROM listed l WHERE l.mef = n.mef), t.mef IS NOT NULL, "
            "max(f.mtime + f.nanos / 1e9) "
            "FROM named n CROSS JOIN files f ON f.id = n.file LEFT JOIN told t ON t.mef = n.mef "
            f"{unpublished + 'AND t.mef IS NULL' if unpublished_only else ''} GROUP BY n.mef"
        )
        for mef, events, meta, mtime, present, files, delivered, _ in rows:
            reports = [self._report_ids[number] for number in files.split(",")] if files else []
            yield Sighting(mef, _number(events), meta, mtime, bool(present), reports, bool(delivered))

    def unnamed_deliveries(self) -> Iterator[Listing]:
        """What the ledger alone can place, since the meta file has gone."""
        rows = self._db.execute("SELECT mef, events, day FROM told WHERE mef NOT IN (SELECT mef FROM named)")
        return (Listing(mef, _number(events), date.fromisoformat(day)) for mef, events, day in rows)

    def add_due(self, listings: Iterable[Listing]) -> None:
        """Remember lines that reports lack."""
        with self._db as db:
            rows = ((each.day.isoformat(), each.mef, _text(each.events)) for each in listings)
            db.executemany("INSERT OR IGNORE INTO due VALUES (?, ?, ?)", rows)

    def due_days(self) -> set[date]:
        return {date.fromisoformat(day) for (day,) in self._db.execute("SELECT DISTINCT day FROM due")}

    def due(self, day: date) -> Iterator[Listing]:
        rows = self._db.execute("SELECT mef, events FROM due WHERE day = ?", (day.isoformat(),))
        return (Listing(mef, _number(events), day) for mef, events in rows)

    def find_uncounted(self) -> set[date]:
        """Note the lines whose count only a meta file has, and give their days."""
        rows = self._db.execute(
            "SELECT l.mef, l.file, n.events, max(f.mtime + f.nanos / 1e9) "
            "FROM listed l CROSS JOIN named n ON n.mef = l.mef CROSS JOIN files f ON f.id = n.file "
            "WHERE l.events IS NULL AND n.events IS NOT NULL "
            "AND NOT EXISTS (SELECT 1 FROM listed o WHERE o.mef = l.mef AND o.events IS NOT NULL) "
            "GROUP BY l.mef"
        )
        with self._db as db:
            db.executemany(
                "INSERT OR IGNORE INTO uncounted VALUES (?, ?, ?)",
                ((mef, self._report_ids[str(file)].day.isoformat(), events) for mef, file, events, _ in rows),
            )
        return {date.fromisoformat(day) for (day,) in db.execute("SELECT DISTINCT day FROM uncounted")}

    def uncounted(self, day: date) -> Iterator[Listing]:
        rows = self._db.execute("SELECT mef, events FROM uncounted WHERE day = ?", (day.isoformat(),))
        return (Listing(mef, _number(events), day) for mef, events in rows)

    def listings(self) -> Iterator[Listing]:
        """Every line that the reports have or are due to get."""
        rows = self._db.execute(
            "SELECT mef, coalesce(events, (SELECT events FROM uncounted u WHERE u.mef = l.mef), "
            "(SELECT max(events) FROM listed o WHERE o.mef = l.mef)), file FROM listed l"
        )
        for mef, events, file in rows:
            yield Listing(mef, _number(events), self._report_ids[str(file)].day)
        for mef, events, day in self._db.execute("SELECT mef, events, day FROM due"):
            yield Listing(mef, _number(events), date.fromisoformat(day))

    def is_listed(self, mef: str) -> bool:
        return self._db.execute("SELECT 1 FROM listed WHERE mef = ?", (mef,)).fetchone() is not None

    def orphans(self) -> Iterator[str]:
        """Names like a MEF's that are present, and that no meta file, report or ledger knows.

        Those below `start_gtc`, and those old enough to be in an archived report, are left out.
        """
        rows = self._db.execute(
            "SELECT mef FROM present p WHERE NOT EXISTS (SELECT 1 FROM listed l WHERE l.mef = p.mef) "
            "AND NOT EXISTS (SELECT 1 FROM named n WHERE n.mef = p.mef) AND mef NOT IN (SELECT mef FROM told)"
        )
        start = self.target.settings.start_gtc
        names: Iterator[str] = (mef for (mef,) in rows if not is_before_start(mef, start))
        if not self.archived:
            return names
        end = max(self.reports[name].epoch for name in self.archived) + LONGEST_DAY
        return (name for name in names if not ((mef := MefName.parse(name)) and mef.time < end))

    def meta_files(self) -> Iterator[FileInfo]:
        """Those that could be read to the last line."""
        rows = self._db.execute(
            "SELECT name, size, mtime, nanos FROM files "
            "WHERE name GLOB 'lst_*' AND id NOT IN (SELECT file FROM problems)"
        )
        return (FileInfo(name, size, mtime * 10**9 + nanos) for name, size, mtime, nanos in rows)

    def unlisted(self) -> Iterator[tuple[str, str]]:
        """Each meta file and MEF of it that no report lists or is due to."""
        return self._db.execute(
            "SELECT f.name, n.mef FROM named n CROSS JOIN files f ON f.id = n.file "
            "WHERE NOT EXISTS (SELECT 1 FROM listed l WHERE l.mef = n.mef) "
            "AND n.mef NOT IN (SELECT mef FROM due)"
        )

    def siblings(self) -> set[frozenset[str]]:
        """The sets of meta files that name one MEF."""
        rows = self._db.execute(
            "SELECT group_concat(f.name) FROM named n CROSS JOIN files f ON f.id = n.file "
            "GROUP BY n.mef HAVING count(*) > 1"
        )
        return {frozenset(names.split(",")) for (names,) in rows}

    def unreadable(self) -> list[str]:
        """The meta files and reports that the store would not give, archived ones included."""
        rows = self._db.execute(
            "SELECT name FROM problems JOIN files ON id = file WHERE kind = 'unreadable-file' ORDER BY name"
        )
        return [name for (name,) in rows]

    def findings(self) -> list[Finding]:
        rows = self._db.execute(
            "SELECT kind, message, name FROM problems JOIN files ON id = file ORDER BY name, problems.rowid"
        )
        return [Finding(kind, message, name, self.target.name) for kind, message, name in rows]

    def _take_listing(self, files: Iterator[FileInfo]) -> None:
        self.own_files, self.reports = [], {}
        with self._db as db:
            db.execute("DELETE FROM present")
            db.execute("DELETE FROM seen")
            for listed in in_groups(files, _ROWS_AT_ONCE):
                group = [file for file in listed if not file.is_folder and file.name.isascii()]
                # A directory lists in no order, and sorted keys touch far fewer of the index's pages.
                mefs = sorted(file.name for file in group if file.name.startswith(MEF_PREFIX))
                db.execute(
                    "INSERT OR IGNORE INTO present SELECT value FROM json_each(?)", (json.dumps(mefs),)
                )
                self._note(file for file in group if not file.name.startswith(MEF_PREFIX))

    def _note(self, files: Iterable[FileInfo]) -> None:
        rows = []
        for file in files:
            if file.name.startswith(META_PREFIX):
                if not MetaName.parse(file.name):
                    continue
            elif report := report_name(self.target, file.name):
                self.reports[file.name] = report
            else:
                self.own_files.append(file.name)
                continue
            rows.append((file.name, file.size, *divmod(file.mtime_ns, 10**9)))
        self._db.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?, ?, ?)", sorted(rows))

    def _index(self, read: Iterable[tuple[FileInfo, Content | PermanentError | None]]) -> None:
        db = self._db
        rows: dict[str, list[tuple[object, ...]]] = {"files": [], "named": [], "listed": [], "problems": []}

        def flush() -> None:
            for table, waiting in rows.items():
                if waiting:
                    marks = ",".join("?" * len(waiting[0]))
                    tail = _KEEP_COUNT if table in ("named", "listed") else ""
                    db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks}) {tail}", waiting)
                    waiting.clear()

        first = db.execute("SELECT coalesce(max(id), 0) + 1 FROM files").fetchone()[0]
        for number, (file, content) in enumerate(read, first):
            is_meta = file.name.startswith(META_PREFIX)
            if content is None and not is_meta:
                raise TransientError(f"{file.name} was listed, and is no longer there")
            if content is None:
                continue
            rows["files"].append((number, file.name, file.size, *divmod(file.mtime_ns, 10**9)))
            if isinstance(content, PermanentError):
                if is_archived(self.target, file.name, content):
                    self.archived.add(file.name)
                message = f"cannot be read: {content}; {FIX_LIST}"
                rows["problems"].append((number, "unreadable-file", message))
                continue
            lines, bad = rows["named" if is_meta else "listed"], 0
            for part in read_counts(content.data):
                if not isinstance(part, BadLine):
                    lines += [(mef, number, events) for mef, events in part]
                elif (bad := bad + 1) <= _BAD_LINES_SHOWN:
                    rows["problems"].append((number, "unreadable-line", f"{part}; correct that line"))
                if len(lines) >= _ROWS_AT_ONCE:
                    flush()
            if bad > _BAD_LINES_SHOWN:
                message = f"{bad - _BAD_LINES_SHOWN} more lines cannot be read; correct them"
                rows["problems"].append((number, "unreadable-line", message))
        flush()


def _open(file: Path | None, afresh: bool) -> sqlite3.Connection:
    if file and not afresh:
        db = sqlite3.connect(file)
        try:
            if db.execute("PRAGMA user_version").fetchone()[0] == _VERSION:
                return db
        except sqlite3.DatabaseError:
            pass
        db.close()
    if file:
        file.with_name(f"{file.name}-journal").unlink(missing_ok=True)
        file.unlink(missing_ok=True)
    db = sqlite3.connect(file or "")
    db.executescript(_SCHEMA)
    return db
