"""An index of what is on a target: its MEFs, and what its meta files and reports say of them.

It is SQLite, so that memory does not grow with the target. Kept in a file, it also spares the next
reconcile from reading unchanged files again. Nothing is lost with that file.
"""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Self

from mefpub.backend import FileInfo
from mefpub.formats.days import LONGEST_DAY
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MEF_PREFIX, META_PREFIX, REPORT_PREFIXES, MefName, MetaName, ReportName
from mefpub.formats.ranges import GtcRange
from mefpub.report.cache import open_cache
from mefpub.report.contents import Contents, file_info, file_row
from mefpub.report.files import parse_report, scan_with_folders
from mefpub.report.history import is_before_start
from mefpub.report.summaries import Summary
from mefpub.storage.layout import Layout

if TYPE_CHECKING:
    from mefpub.storage.filesystem import TargetFileSystem

_ROWS_AT_ONCE = 20_000
# About a millisecond of SQLite's work.
_STEPS_BETWEEN_PAUSES = 10_000
_LINES = (
    "SELECT mef, coalesce(events, (SELECT events FROM uncounted u WHERE u.mef = l.mef), "
    "(SELECT max(events) FROM listed o WHERE o.mef = l.mef)), file FROM listed l"
)
_OLD = "SELECT file FROM summaries WHERE is_old"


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


@dataclass(frozen=True)
class OldReport:
    """A closed report past `meta_retention`."""

    file: int
    day: date
    summary: Summary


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
        self._report_ids: dict[str, ReportName] = {}
        self._file = file
        self._db = open_cache(file)
        self._contents = Contents(self._db, fs, self.reports, 0)
        self._pause: Callable[[], None] = lambda: None
        self._without_news: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._db.close()
        if self._file and isinstance(error, sqlite3.Error):
            self._file.unlink(missing_ok=True)

    @property
    def archived(self) -> set[str]:
        """The old closed reports that the store will not give. They are among the `unreadable`."""
        return self._contents.archived

    @contextmanager
    def pausing(self, pause: Callable[[], None]) -> Iterator[None]:
        """Call `pause` every few milliseconds, also within a query. It must not use this index."""
        failures: list[BaseException] = []

        def within_a_query() -> bool:
            try:
                pause()
            except BaseException as error:
                # SQLite would drop it.
                failures.append(error)
            return bool(failures)

        before, self._pause = self._pause, pause
        self._db.set_progress_handler(lambda: bool(failures) or within_a_query(), _STEPS_BETWEEN_PAUSES)
        try:
            yield
        except sqlite3.Error:
            if not failures:
                raise
        finally:
            self._pause = before
            self._db.set_progress_handler(None, 0)
        if failures:
            raise failures[0]

    def list_target(self) -> None:
        self.list_from(self._fs, self._mefs)

    def list_from(self, fs: "TargetFileSystem", mefs: "TargetFileSystem | None") -> None:
        """`list_target`, on other connections to the same places."""
        self.own_files, self.reports, self.files = set(), {}, {}
        lists = (META_PREFIX, *REPORT_PREFIXES, *self.also_lists)
        with self._db as db:
            db.execute("DELETE FROM present")
            db.execute("DELETE FROM seen")
            for files in self._scan(fs, lists if mefs else (MEF_PREFIX, *lists)):
                self._add_listed(files)
            # A drop box need not allow this listing.
            with suppress(PermissionError):
                for files in self._scan(mefs, (MEF_PREFIX,)) if mefs else ():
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
        db = self._db
        self._contents = Contents(db, self._fs, self.reports, needed_from)
        self._contents.refresh(self._pause)
        rows = db.execute("SELECT id, name FROM files WHERE name NOT GLOB 'lst_*'")
        self._report_ids = {str(number): self.reports[name] for number, name in rows}
        # These few are what most later queries are about.
        with db:
            lacks_line = "NOT EXISTS (SELECT 1 FROM listed l WHERE l.mef = n.mef)"
            db.execute(f"INSERT OR IGNORE INTO unlisted SELECT mef FROM named n WHERE {lacks_line}")
            query = f"SELECT mef FROM present n WHERE {lacks_line} AND mef NOT IN unlisted"
            db.execute(f"INSERT OR IGNORE INTO unknown {query}")
        self.look_up(mef for (mef,) in db.execute("SELECT mef FROM unknown"))

    def look_up(self, mefs: Iterable[str]) -> None:
        """Have the lines of these MEFs at hand, also from old reports."""
        self._contents.ask(mefs)

    def exclude(self, mefs: Iterable[str]) -> None:
        """The files under these names are not the MEFs that their meta files name."""
        with self._db as db:
            db.executemany("DELETE FROM present WHERE mef = ?", ((mef,) for mef in mefs))

    def add_deliveries(self, deliveries: Iterable[Delivery]) -> None:
        """Take in what the ledger knows of MEFs that no report lists."""
        query = "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM listed WHERE mef = value)"
        for group in in_groups(deliveries):
            lacking = {mef for (mef,) in self._db.execute(query, (json.dumps([e.mef for e in group]),))}
            self.look_up(lacking)
            rows = [(e.mef, _text(e.events), e.day.isoformat(), e.certain) for e in group if e.mef in lacking]
            with self._db as db:
                db.executemany(
                    "INSERT OR IGNORE INTO told SELECT ?1, ?2, ?3 "
                    "WHERE NOT EXISTS (SELECT 1 FROM listed WHERE mef = ?1) "
                    "AND (?4 OR EXISTS (SELECT 1 FROM present WHERE mef = ?1))",
                    rows,
                )

    def meta_entries(self, *, unpublished_only: bool = False) -> Iterator[MetaEntry]:
        unpublished = "WHERE n.mef IN unlisted AND n.mef NOT IN present AND t.mef IS NULL"
        return self._meta_entries(unpublished if unpublished_only else "")

    def _meta_entries(self, condition: str) -> Iterator[MetaEntry]:
        # SQLite takes the other columns from the row that has the maximum.
        rows = self._db.execute(
            "SELECT n.mef, coalesce(t.events, n.events), f.name, f.mtime, n.mef IN present, "
            "(SELECT group_concat(file) FROM listed l WHERE l.mef = n.mef), t.mef IS NOT NULL, "
            "max(f.mtime + f.nanos / 1e9) "
            "FROM named n CROSS JOIN files f ON f.id = n.file LEFT JOIN told t ON t.mef = n.mef "
            f"{condition} GROUP BY n.mef"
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

    def sift(self, news_among: Callable[[list[str]], Iterable[str]]) -> None:
        """Have the function choose among the MEFs of the reports that are not old."""
        for rows in in_groups(
            self._db.execute(f"SELECT DISTINCT mef FROM listed WHERE file NOT IN ({_OLD})")
        ):
            with self._db as db:
                db.executemany("INSERT OR IGNORE INTO news VALUES (?)", zip(news_among([n for (n,) in rows])))

    def news(self) -> Iterator[ReportLine]:
        """The lines that `sift` chose, and the due ones."""
        return self._recent_lines("mef IN news")

    def _recent_lines(self, condition: str = "1") -> Iterator[ReportLine]:
        yield from self._listed(self._db.execute(f"{_LINES} WHERE {condition} AND file NOT IN ({_OLD})"))
        for mef, events, day in self._db.execute("SELECT mef, events, day FROM due"):
            yield ReportLine(mef, _number(events), date.fromisoformat(day))

    def _listed(self, rows: Iterable[tuple[str, str | None, int]]) -> Iterator[ReportLine]:
        return (ReportLine(mef, _number(events), self._report_ids[str(n)].day) for mef, events, n in rows)

    def unlearnt(self, reconciled_at: float) -> Iterator[OldReport]:
        """The old reports that a ledger may not know, given the time of its last reconcile."""
        reports = self._old_reports(f"{_OLD} AND learnt_at IS NOT ?", reconciled_at)
        return (report for report in reports if report.file not in self._without_news)

    def mark_learnt(self, reconciled_at: float) -> None:
        with self._db as db:
            db.execute("UPDATE summaries SET learnt_at = ?", (reconciled_at,))

    def sift_old(self, report: OldReport, news_among: Callable[[list[str]], Iterable[str]]) -> None:
        """Leave it out of `unlearnt` if the function chooses none of its MEFs."""
        for lines in self._contents.lines_of(report.file):
            if any(news_among(lines.names)):
                return
            self._pause()
        self._without_news.add(report.file)

    def _old_reports(self, query: str, *values: float) -> Iterator[OldReport]:
        """The newest first."""
        days = [(self._report_ids[str(file)].day, file) for (file,) in self._db.execute(query, values)]
        for day, file in sorted(days, reverse=True):
            row = self._db.execute("SELECT span, rest FROM summaries WHERE file = ?", (file,)).fetchone()
            yield OldReport(file, day, Summary.decode(*row))

    def lines_of(self, report: OldReport) -> Iterator[ReportLine]:
        """This reads it again. As for a recent report, a count that a line lacks may come from another."""
        for lines in self._contents.lines_of(report.file):
            for mef, events in zip(lines.names, lines.events, strict=True):
                if events is None:
                    row = self._db.execute(f"{_LINES} WHERE mef = ?", (mef,)).fetchone()
                    yield ReportLine(mef, _number(row and row[1]), report.day)
                else:
                    yield ReportLine(mef, int(events), report.day)

    def reported_gtcs(self, before: date = date.max) -> Iterator[GtcRange]:
        """Those that the reports of earlier days have or are due to get, in no order."""
        for report in self._old_reports(_OLD):
            yield from report.summary.gtcs if report.day < before else ()
        for line in self._recent_lines():
            if line.day < before and (mef := MefName.parse(line.mef)):
                yield mef.gtcs

    def unreported(self) -> Iterator[MetaEntry]:
        """The MEFs that are present, and in a meta file, and in no report."""
        return (each for each in self._meta_entries("WHERE n.mef IN unlisted") if each.present)

    def is_listed(self, mef: str) -> bool:
        return bool(self.days_listing(mef))

    def is_named(self, mef: str) -> bool:
        return self._db.execute("SELECT 1 FROM named WHERE mef = ?", (mef,)).fetchone() is not None

    def days_listing(self, mef: str) -> set[date]:
        """The days whose reports listed it when they were read."""
        if not self.is_named(mef):
            self.look_up([mef])
        rows = self._db.execute("SELECT file FROM listed WHERE mef = ?", (mef,))
        return {self._report_ids[str(file)].day for (file,) in rows}

    def lines_naming(self, mefs: Collection[str]) -> Iterator[ReportLine]:
        """Those of all reports, old ones included."""
        self.look_up(mefs)
        query = f"{_LINES} WHERE mef IN (SELECT value FROM json_each(?))"
        return self._listed(self._db.execute(query, (json.dumps(list(mefs)),)))

    def orphans(self, start_gtc: int | None) -> Iterator[str]:
        """Names like a MEF's that are present, and that no meta file, report or ledger knows.

        Those below `start_gtc`, and those old enough to be in an archived report, are left out.
        """
        rows = self._db.execute(
            "SELECT mef FROM unknown u WHERE NOT EXISTS (SELECT 1 FROM listed l WHERE l.mef = u.mef) "
            "AND EXISTS (SELECT 1 FROM present p WHERE p.mef = u.mef) AND mef NOT IN (SELECT mef FROM told)"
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
            "SELECT name, size, mtime, nanos, revision FROM files "
            "WHERE name GLOB 'lst_*' AND id NOT IN (SELECT file FROM problems)"
        )
        return map(file_info, rows)

    def unlisted(self) -> Iterator[tuple[str, str]]:
        """Each meta file and MEF of it that no report lists or is due to."""
        return self._db.execute(
            "SELECT f.name, n.mef FROM named n CROSS JOIN files f ON f.id = n.file "
            "WHERE n.mef IN unlisted AND n.mef NOT IN (SELECT mef FROM due)"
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
            rows.append(file_row(file))
        # A directory lists in no order, and sorted keys touch far fewer of the index's pages.
        query = "INSERT OR IGNORE INTO present SELECT value FROM json_each(?)"
        self._db.execute(query, (json.dumps(sorted(mefs)),))
        self._db.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?, ?, ?, ?)", sorted(rows))
