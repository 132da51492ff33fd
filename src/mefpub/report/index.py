"""An index of what is on a target: its MEFs, and what its meta files and reports say of them.

It is SQLite, so that memory does not grow with the target. Kept in a file, it also spares the next
reconcile from reading unchanged files again. Nothing is lost with that file.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Self

from mefpub.backend import FileInfo, TransientError
from mefpub.formats.days import LONGEST_DAY
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.lines import BadLine, read_counts
from mefpub.formats.names import MEF_PREFIX, META_PREFIX, REPORT_PREFIXES, MefName, MetaName, ReportName
from mefpub.report.files import FIX_LIST, parse_report, read_files, scan_with_folders
from mefpub.report.history import is_archived_report, is_before_start
from mefpub.storage.layout import Layout

if TYPE_CHECKING:
    from mefpub.storage.filesystem import TargetFileSystem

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
class MetaEntry:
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
class ReportLine:
    """A MEF on a day's report, or one that belongs there."""

    mef: str
    events: int | None
    day: date


@dataclass(slots=True)
class Delivery(ReportLine):
    """A delivery that the ledger knows of."""

    certain: bool
    """It counts even if the MEF is no longer on the target."""


def _number(text: str | None) -> int | None:
    return None if text is None else int(text)


def _text(number: int | None) -> str | None:
    return None if number is None else str(number)


class Index:
    def __init__(
        self,
        fs: "TargetFileSystem",
        layout: Layout,
        file: Path | None = None,
        mefs: "TargetFileSystem | None" = None,
    ) -> None:
        """`fs` has the meta files and reports, and also the MEFs unless `mefs` is given."""
        self._fs, self._mefs, self._layout = fs, mefs, layout
        self.also_lists: tuple[str, ...] = ()
        """The prefixes of other files that `list_target` is to find, so that they need no second listing."""
        self.files: dict[str, FileInfo] = {}
        """Those files and the reports, as listed."""
        self.own_files: set[str] = set()
        self.reports: dict[str, ReportName] = {}
        self.archived: set[str] = set()
        """The old closed reports that the store will not give. They are among the `unreadable`."""
        self._report_ids: dict[str, ReportName] = {}
        self._file = file
        self._db = _open(file)
        self._db.executescript(_LISTING)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._db.close()
        if self._file and isinstance(error, sqlite3.Error):
            self._file.unlink(missing_ok=True)

    def list_target(self) -> None:
        self.own_files, self.reports, self.files = set(), {}, {}
        lists = (META_PREFIX, *REPORT_PREFIXES, *self.also_lists)
        with self._db as db:
            db.execute("DELETE FROM present")
            db.execute("DELETE FROM seen")
            for files in self._scan(self._fs, lists if self._mefs else (MEF_PREFIX, *lists)):
                self._add_listed(files)
            # A drop box need not allow this listing.
            with suppress(PermissionError):
                for files in self._scan(self._mefs, (MEF_PREFIX,)) if self._mefs else ():
                    self._add_listed(files)

    def _scan(self, fs: "TargetFileSystem", prefixes: tuple[str, ...]) -> Iterator[list[FileInfo]]:
        layout = self._layout
        top = prefixes if layout.folder else (*prefixes, layout.stem)
        for files in in_groups(scan_with_folders(fs, layout, top, (MEF_PREFIX,)), _ROWS_AT_ONCE):
            yield [file for file in files if not file.is_folder and file.name.isascii()]
        if layout.folder:
            yield list(fs.scan(layout.folder, prefixes=(layout.stem,)))

    def read_files(self, needed_from: float) -> None:
        """Read the meta files and reports that are new or changed. `needed_from` is from `oldest_needed`."""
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
            self._index(read_files(self._fs, unread), needed_from)
        rows = db.execute("SELECT id, name FROM files WHERE name NOT GLOB 'lst_*'")
        self._report_ids = {str(number): self.reports[name] for number, name in rows}

    def exclude(self, mefs: Iterable[str]) -> None:
        """The files under these names are not the MEFs that their meta files name."""
        with self._db as db:
            db.executemany("DELETE FROM present WHERE mef = ?", ((mef,) for mef in mefs))

    def add_deliveries(self, deliveries: Iterable[Delivery]) -> None:
        """Take in what the ledger knows of MEFs that no report lists."""
        with self._db as db:
            db.executemany(
                "INSERT INTO told SELECT ?1, ?2, ?3 WHERE NOT EXISTS (SELECT 1 FROM listed WHERE mef = ?1) "
                "AND (?4 OR EXISTS (SELECT 1 FROM present WHERE mef = ?1))",
                ((each.mef, _text(each.events), each.day.isoformat(), each.certain) for each in deliveries),
            )

    def meta_entries(self, *, unpublished_only: bool = False) -> Iterator[MetaEntry]:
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
            yield MetaEntry(mef, _number(events), meta, mtime, bool(present), reports, bool(delivered))

    def unnamed_deliveries(self) -> Iterator[ReportLine]:
        """What the ledger alone can place, since the meta file has gone."""
        rows = self._db.execute("SELECT mef, events, day FROM told WHERE mef NOT IN (SELECT mef FROM named)")
        return (ReportLine(mef, _number(events), date.fromisoformat(day)) for mef, events, day in rows)

    def add_due(self, lines: Iterable[ReportLine]) -> None:
        """Remember lines that reports lack."""
        with self._db as db:
            rows = ((each.day.isoformat(), each.mef, _text(each.events)) for each in lines)
            db.executemany("INSERT OR IGNORE INTO due VALUES (?, ?, ?)", rows)

    def due_days(self) -> set[date]:
        return {date.fromisoformat(day) for (day,) in self._db.execute("SELECT DISTINCT day FROM due")}

    def due(self, day: date) -> Iterator[ReportLine]:
        rows = self._db.execute("SELECT mef, events FROM due WHERE day = ?", (day.isoformat(),))
        return (ReportLine(mef, _number(events), day) for mef, events in rows)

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

    def uncounted(self, day: date) -> Iterator[ReportLine]:
        rows = self._db.execute("SELECT mef, events FROM uncounted WHERE day = ?", (day.isoformat(),))
        return (ReportLine(mef, _number(events), day) for mef, events in rows)

    def report_lines(self) -> Iterator[ReportLine]:
        """Every line that the reports have or are due to get."""
        rows = self._db.execute(
            "SELECT mef, coalesce(events, (SELECT events FROM uncounted u WHERE u.mef = l.mef), "
            "(SELECT max(events) FROM listed o WHERE o.mef = l.mef)), file FROM listed l"
        )
        for mef, events, file in rows:
            yield ReportLine(mef, _number(events), self._report_ids[str(file)].day)
        for mef, events, day in self._db.execute("SELECT mef, events, day FROM due"):
            yield ReportLine(mef, _number(events), date.fromisoformat(day))

    def unreported(self) -> Iterator[MetaEntry]:
        """The MEFs that are present, and in a meta file, and in no report."""
        return (each for each in self.meta_entries() if each.present and not each.reports)

    def is_listed(self, mef: str) -> bool:
        return self._db.execute("SELECT 1 FROM listed WHERE mef = ?", (mef,)).fetchone() is not None

    def is_named(self, mef: str) -> bool:
        return self._db.execute("SELECT 1 FROM named WHERE mef = ?", (mef,)).fetchone() is not None

    def days_listing(self, mef: str) -> set[date]:
        """The days whose reports listed it when they were read."""
        rows = self._db.execute("SELECT file FROM listed WHERE mef = ?", (mef,))
        return {self._report_ids[str(file)].day for (file,) in rows}

    def orphans(self, start_gtc: int | None) -> Iterator[str]:
        """Names like a MEF's that are present, and that no meta file, report or ledger knows.

        Those below `start_gtc`, and those old enough to be in an archived report, are left out.
        """
        rows = self._db.execute(
            "SELECT mef FROM present p WHERE NOT EXISTS (SELECT 1 FROM listed l WHERE l.mef = p.mef) "
            "AND NOT EXISTS (SELECT 1 FROM named n WHERE n.mef = p.mef) AND mef NOT IN (SELECT mef FROM told)"
        )
        names: Iterator[str] = (mef for (mef,) in rows if not is_before_start(mef, start_gtc))
        if not self.archived:
            return names
        end = self.archived_until
        return (name for name in names if not ((mef := MefName.parse(name)) and mef.time < end))

    @property
    def archived_until(self) -> int:
        """A MEF from before this time may be in a report that the store has archived."""
        return max((self.reports[name].epoch + LONGEST_DAY for name in self.archived), default=0)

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

    def findings(self, target: str) -> list[Finding]:
        rows = self._db.execute(
            "SELECT kind, message, name FROM problems JOIN files ON id = file ORDER BY name, problems.rowid"
        )
        return [Finding(kind, message, name, target) for kind, message, name in rows]

    def _add_listed(self, files: Iterable[FileInfo]) -> None:
        rows, mefs = [], []
        for file in files:
            if mef := self._layout.mef_name(file.name):
                mefs.append(mef)
                continue
            if file.name.startswith(META_PREFIX):
                if not MetaName.parse(file.name):
                    continue
            elif report := parse_report(self._layout, file.name):
                self.reports[file.name], self.files[file.name] = report, file
            else:
                if file.name.startswith(self._layout.prefix):
                    self.own_files.add(file.name)
                elif file.name.startswith(self.also_lists):
                    self.files[file.name] = file
                continue
            rows.append((file.name, file.size, *divmod(file.mtime_ns, 10**9)))
        # A directory lists in no order, and sorted keys touch far fewer of the index's pages.
        query = "INSERT OR IGNORE INTO present SELECT value FROM json_each(?)"
        self._db.execute(query, (json.dumps(sorted(mefs)),))
        self._db.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?, ?, ?)", sorted(rows))

    def _index(self, read: Iterable[tuple[FileInfo, bytes | Exception]], needed_from: float) -> None:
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
            if isinstance(content, FileNotFoundError):
                if is_meta:
                    continue
                raise TransientError(f"{file.name} was listed, and is no longer there")
            rows["files"].append((number, file.name, file.size, *divmod(file.mtime_ns, 10**9)))
            if isinstance(content, Exception):
                if is_archived_report(file.name, content, needed_from):
                    self.archived.add(file.name)
                message = f"cannot be read: {content}; {FIX_LIST}"
                rows["problems"].append((number, "unreadable-file", message))
                continue
            lines, bad = rows["named" if is_meta else "listed"], 0
            for part in read_counts(content):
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


def remove_index(file: Path) -> None:
    file.with_name(f"{file.name}-journal").unlink(missing_ok=True)
    file.unlink(missing_ok=True)


def _open(file: Path | None) -> sqlite3.Connection:
    if file and file.exists():
        db = sqlite3.connect(file)
        try:
            if db.execute("PRAGMA user_version").fetchone()[0] == _VERSION:
                return db
        except sqlite3.DatabaseError:
            pass
        db.close()
    if file:
        remove_index(file)
    db = sqlite3.connect(file or "")
    db.executescript(_SCHEMA)
    return db
