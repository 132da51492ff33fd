"""Brings one day's report up to date, and closes it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from mefpub.backend import TransientError
from mefpub.errors import DamagedFileError
from mefpub.formats.calendar import Calendar
from mefpub.formats.findings import command
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.lines import Entry, merge_report
from mefpub.formats.names import ReportName
from mefpub.report.files import FIX_LIST, parse_report
from mefpub.storage.layout import Layout

if TYPE_CHECKING:
    from mefpub.storage.writable import WritableFileSystem


@dataclass(frozen=True)
class ReportUpdate:
    name: ReportName
    lines: int
    """How many entries were given, if that changed the report."""
    written: bool
    closed: bool
    """This update gave the report its `cmr` name."""


def final_name(day: date, existing: Iterable[ReportName], calendar: Calendar) -> ReportName:
    """The one name that a day's report is to have: `rep` becomes `cmr` on the next day.

    One that was started in another zone keeps its epoch.
    """
    name = min(existing, key=lambda each: (not each.closed, each), default=ReportName.of(day, calendar.zone))
    return name.as_closed() if calendar.is_over(day) else name


def not_updated(target: str, name: str, cause: object) -> str:
    return (
        f"{name}: cannot be read, so it was not updated: {cause}; {FIX_LIST}; "
        f"then run {command('report', target)}"
    )


@dataclass(frozen=True)
class ReportWriter:
    fs: "WritableFileSystem"
    layout: Layout
    target: str
    guard: Callable[[], None]
    """Runs just before each write, and raises if the lease is no longer ours."""

    def update(
        self,
        calendar: Calendar,
        day: date,
        entries: Sequence[Entry],
        known: Sequence[str],
        *,
        add_counts: bool = False,
    ) -> ReportUpdate:
        """Add the entries that the day's report lacks, sorted by GTC, and merge the day's files into one.

        With nothing to add, the report is not written. `known` are the day's files as last seen.
        """
        files = self._read(ReportName.of(day, calendar.zone), known)
        existing = [report for name in files if (report := parse_report(self.layout, name))]
        final = final_name(day, existing, calendar)
        current = files.pop(str(final), None)
        versions = [data for data in (current, *files.values()) if data is not None]
        merged = merge_report(versions, entries, add_counts=add_counts)
        others = list(files)
        if current is None and versions == [merged] and self.fs.can_rename:
            self.guard()
            self.fs.mv(others.pop(), str(final))
        elif merged != current:
            self.fs.replace(str(final), merged, self.guard)
        if others:
            self.guard()
            self.fs.rm(others)
        written = versions[:1] != [merged]
        closed = final.closed and not any(name.closed for name in existing)
        return ReportUpdate(final, len(entries) if written else 0, written, closed)

    def _read(self, usual: ReportName, known: Sequence[str]) -> dict[str, bytes]:
        reports = [usual, *filter(None, map(ReportName.parse, known))]
        names = sorted({*known, *map(str, reports), *(str(name.as_closed()) for name in reports)})
        files = {}
        for name, answer in self.fs.cat(names, on_error="return", limit=MAX_LIST_BYTES).items():
            if isinstance(answer, bytes):
                files[name] = answer
            elif not isinstance(answer, FileNotFoundError):
                raise DamagedFileError(not_updated(self.target, name, answer))
        for name in known:
            # Unless it was closed, it may have been moved aside, which only a listing shows.
            if name not in files and f"cmr{name[3:]}" not in files:
                raise TransientError(f"{name} is no longer there")
        return files
