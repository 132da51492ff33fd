"""Keeps the index's tables in step with what the meta files and reports say.

A closed report past `meta_retention` is old. The tables have its summary, and of its lines only those whose
MEFs are present, in a meta file, or asked about. For any other MEF in its span, it is read again.
"""

import json
import sqlite3
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING

from mefpub.backend import FileInfo, TransientError
from mefpub.formats.groups import in_groups
from mefpub.formats.lines import BadLine
from mefpub.formats.names import META_PREFIX, MefName, ReportName
from mefpub.formats.packed import Packed
from mefpub.report.files import FIX_LIST, read_lists
from mefpub.report.history import is_archived_report
from mefpub.report.summaries import Lines, Span, Summary, decode_span, lines_in

if TYPE_CHECKING:
    from mefpub.storage.filesystem import TargetFileSystem

_BAD_LINES_SHOWN = 20
_ROWS_AT_ONCE = 20_000
# Of two lines for one MEF, the one with a count matters.
_KEEP_COUNT = "ON CONFLICT (mef, file) DO UPDATE SET events = excluded.events WHERE events IS NULL"
_MATTERS = (
    "(EXISTS (SELECT 1 FROM named n WHERE n.mef {0}) OR EXISTS (SELECT 1 FROM present p WHERE p.mef {0}) "
    "OR EXISTS (SELECT 1 FROM asked a WHERE a.mef {0}))"
)
_TIME = attrgetter("time")
_FILES = "SELECT name, size, mtime, nanos, revision FROM"


class Contents:
    def __init__(
        self,
        db: sqlite3.Connection,
        fs: "TargetFileSystem",
        reports: Mapping[str, ReportName],
        needed_from: float,
    ) -> None:
        self._db, self._fs, self._reports, self._needed_from = db, fs, reports, needed_from
        self.archived: set[str] = set()
        self._spans: dict[int, Span] = {}
        """Those of the old reports, by their files' ids."""
        self._last_time = -1
        self._recalled: set[int] = set()

    def refresh(self, pause: Callable[[], None]) -> None:
        """Read the listed files that are new or changed."""
        with self._db as db:
            self._forget_changed()
            first = db.execute("SELECT coalesce(max(id), 0) + 1 FROM files").fetchone()[0]
            # Meta files come first, since they decide which lines of an old report are kept.
            for which in ("GLOB", "NOT GLOB"):
                unread = map(file_info, db.execute(f"{_FILES} seen WHERE name {which} 'lst_*'"))
                self._take_in(read_lists(self._fs, unread), pause)
            self._drop_old_lines()
            self._load_spans(before=first)
            newly_named = db.execute("SELECT mef FROM named WHERE file >= ?", (first,)) if self._spans else ()
            for names in in_groups(mef for (mef,) in newly_named):
                self._recall(self._spanning(names).values())
            self._load_spans()

    def ask(self, names: Iterable[str]) -> None:
        """Have in `listed` every line that names one of these MEFs. The answers last while they are asked."""
        for group in in_groups(names) if self._spans else ():
            if files := self._spanning(group):
                with self._db as db:
                    query = "SELECT mef FROM asked WHERE mef IN (SELECT value FROM json_each(?))"
                    known = {mef for (mef,) in db.execute(query, (json.dumps(list(files)),))}
                    self._recall(own for mef, own in files.items() if mef not in known)
                    db.executemany("REPLACE INTO asked VALUES (?, 1)", zip(files))

    def lines_of(self, file: int) -> Iterator[Lines]:
        """Every line of an old report. One that can no longer be read is unreadable on the next attempt."""
        with self._db:
            lines = self._read_again(file)
        if lines is None:
            raise TransientError("a report that was read before can no longer be read")
        return lines

    def _is_old(self, name: str) -> bool:
        return (report := self._reports[name]).closed and report.epoch < self._needed_from

    def _forget_changed(self) -> None:
        db = self._db
        db.execute(
            "DELETE FROM files WHERE id IN (SELECT file FROM problems WHERE kind = 'unreadable-file') "
            "OR NOT EXISTS (SELECT 1 FROM seen s WHERE s.name = files.name AND s.size = files.size "
            "AND s.mtime = files.mtime AND s.nanos = files.nanos AND s.revision = files.revision)"
        )
        has_changed = bool(db.execute("SELECT changes()").fetchone()[0])
        rows = db.execute("SELECT id, name, is_old FROM summaries CROSS JOIN files ON id = file").fetchall()
        for number, name, was_old in rows:
            if self._is_old(name) and not was_old:
                db.execute("UPDATE summaries SET is_old = 1 WHERE file = ?", (number,))
            elif was_old and not self._is_old(name):
                db.execute("DELETE FROM files WHERE id = ?", (number,))
                has_changed = True
        for table in ("named", "listed", "problems", "summaries") if has_changed else ():
            db.execute(f"DELETE FROM {table} WHERE file NOT IN (SELECT id FROM files)")
        db.execute("DELETE FROM seen WHERE name IN (SELECT name FROM files)")
        db.execute("DELETE FROM asked WHERE NOT lately")
        db.execute("UPDATE asked SET lately = 0")

    def _drop_old_lines(self) -> None:
        self._db.execute(
            "DELETE FROM listed WHERE file IN (SELECT file FROM summaries WHERE is_old) "
            f"AND NOT {_MATTERS.format('= listed.mef')}"
        )

    def _load_spans(self, before: float = float("inf")) -> None:
        rows = self._db.execute("SELECT file, span FROM summaries WHERE is_old AND file < ?", (before,))
        self._spans = {file: span for file, text in rows if (span := decode_span(text))}
        self._last_time = max((span.last_time for span in self._spans.values()), default=-1)

    def _spanning(self, names: Iterable[str]) -> dict[str, list[int]]:
        """The MEFs that old reports may list, each with those reports."""
        mefs = sorted(filter(None, map(MefName.parse, names)), key=_TIME)
        found = defaultdict(list)
        for file, span in self._spans.items() if mefs and mefs[0].time <= self._last_time else ():
            start = bisect_left(mefs, span.first_time, key=_TIME)
            for mef in filter(span.holds, mefs[start : bisect_right(mefs, span.last_time, start, key=_TIME)]):
                found[mef.text].append(file)
        return found

    def _recall(self, files: Iterable[list[int]]) -> None:
        """A report goes in whole until the next refresh, so that it is read once for all its MEFs."""
        for file in sorted(set(chain.from_iterable(files)) - self._recalled):
            for lines in self._read_again(file) or ():
                self._insert("listed", _rows(lines, file))
            self._recalled.add(file)

    def _read_again(self, number: int) -> Iterator[Lines] | None:
        row = self._db.execute(f"{_FILES} files WHERE id = ?", (number,)).fetchone()
        [(file, content)] = read_lists(self._fs, [file_info(row)])
        if isinstance(content, Exception):
            self._note_unreadable(number, file.name, content)
            return None
        return (part for part in lines_in(content) if isinstance(part, Lines))

    def _note_unreadable(self, number: int, name: str, error: Exception) -> None:
        if isinstance(error, FileNotFoundError):
            raise TransientError(f"{name} was listed, and is no longer there")
        if is_archived_report(name, error, self._needed_from):
            self.archived.add(name)
        self._insert("problems", [(number, "unreadable-file", f"cannot be read: {error}; {FIX_LIST}")])

    def _take_in(
        self, read: Iterable[tuple[FileInfo, bytes | Packed | Exception]], pause: Callable[[], None]
    ) -> None:
        waiting: dict[str, list[tuple[object, ...]]] = {"files": [], "named": [], "listed": []}

        def flush() -> None:
            for table, rows in waiting.items():
                self._insert(table, rows)
                rows.clear()

        first = self._db.execute("SELECT coalesce(max(id), 0) + 1 FROM files").fetchone()[0]
        for number, (file, content) in enumerate(read, first):
            is_meta = file.name.startswith(META_PREFIX)
            if is_meta and isinstance(content, FileNotFoundError):
                continue
            waiting["files"].append((number, *file_row(file)))
            if isinstance(content, Exception):
                self._note_unreadable(number, file.name, content)
                continue
            rows, parts = waiting["named" if is_meta else "listed"], self._checked(number, content)
            for lines in parts if is_meta else self._to_keep(number, file.name, parts):
                rows += _rows(lines, number)
                if len(rows) >= _ROWS_AT_ONCE:
                    flush()
            pause()
        flush()

    def _checked(self, number: int, content: bytes | Packed) -> Iterator[Lines]:
        """The lines that can be read. The others become problems."""
        bad, messages = 0, []
        for part in lines_in(content):
            if not isinstance(part, BadLine):
                yield part
            elif (bad := bad + 1) <= _BAD_LINES_SHOWN:
                messages.append(f"{part}; correct that line")
        if bad > _BAD_LINES_SHOWN:
            messages.append(f"{bad - _BAD_LINES_SHOWN} more lines cannot be read; correct them")
        self._insert("problems", [(number, "unreadable-line", message) for message in messages])

    def _to_keep(self, number: int, name: str, parts: Iterable[Lines]) -> Iterator[Lines]:
        """A report's lines, but for the blocks of an old one in which no MEF matters."""
        if not self._reports[name].closed:
            yield from parts
            return
        summary, is_old = Summary(), self._is_old(name)
        query = f"SELECT {_MATTERS.format('BETWEEN ?1 AND ?2')}"
        for lines in parts:
            summary.add(lines)
            if not is_old or self._db.execute(query, (min(lines.names), max(lines.names))).fetchone()[0]:
                yield lines
        self._insert("summaries", [(number, is_old, None, *summary.encode())])

    def _insert(self, table: str, rows: list[tuple[object, ...]]) -> None:
        if rows:
            marks, tail = ",".join("?" * len(rows[0])), _KEEP_COUNT if table in ("named", "listed") else ""
            self._db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks}) {tail}", rows)


def file_row(file: FileInfo) -> tuple[str, int, int, int, str]:
    """When any of these changes, the file is read again. A meta file is never replaced."""
    revision = "" if file.name.startswith(META_PREFIX) else str(file.revision)
    seconds, nanos = divmod(file.mtime_ns, 10**9)
    return file.name, file.size, seconds, nanos, revision


def file_info(row: tuple[str, int, int, int, str]) -> FileInfo:
    name, size, mtime, nanos, revision = row
    return FileInfo(name, size, mtime * 10**9 + nanos, revision=revision)


def _rows(lines: Lines, file: int) -> list[tuple[object, ...]]:
    return [(mef, file, events) for mef, events in zip(lines.names, lines.events, strict=True)]
