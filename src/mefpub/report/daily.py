"""Brings one day's report up to date, and closes it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING

from mefpub.backend import TransientError
from mefpub.errors import DamagedFileError
from mefpub.formats.calendar import Calendar
from mefpub.formats.findings import command
from mefpub.formats.lines import Entry, merge_packed
from mefpub.formats.names import ReportName
from mefpub.formats.packed import Packed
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
    size: int = field(default=0, compare=False)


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
    versioned_guard: Callable[[], None] | None = None
    """For a store that compares versions: our own last report is not read, and this guards its write."""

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
        if update := self._add_to_our_own(calendar, day, entries, known, add_counts):
            return update
        files = self._read(calendar, day, known)
        existing = [report for name in files if (report := parse_report(self.layout, name))]
        final = final_name(day, existing, calendar)
        has_final, others = str(final) in files, [name for name in files if name != str(final)]
        versions = [files.pop(name) for name in (str(final), *others) if name in files]
        merged = merge_packed(versions, entries, add_counts=add_counts)
        written = not (versions and versions[0].digest == merged.digest)
        versions.clear()
        if not (has_final or written) and len(others) == 1 and self.fs.can_rename:
            self.guard()
            self.fs.mv(others.pop(), str(final))
        elif written or not has_final:
            self.fs.replace(str(final), merged, self.guard)
        if others:
            self.guard()
            self.fs.rm(others)
        closed = final.closed and not any(name.closed for name in existing)
        return ReportUpdate(final, len(entries) if written else 0, written, closed, len(merged))

    def _add_to_our_own(
        self, calendar: Calendar, day: date, entries: Sequence[Entry], known: Sequence[str], add_counts: bool
    ) -> ReportUpdate | None:
        """Only a write that succeeds shows that the report was still as we left it."""
        name = ReportName.parse(known[0]) if len(known) == 1 else None
        if not (self.versioned_guard and name and name == final_name(day, [name], calendar)):
            return None
        if (ours := self.fs.as_written(str(name))) is None:
            return None
        merged = merge_packed([ours], entries, add_counts=add_counts)
        if merged is ours or not self.fs.replace_unless_changed(str(name), merged, self.versioned_guard):
            return None
        return ReportUpdate(name, len(entries), True, False, len(merged))

    def _read(self, calendar: Calendar, day: date, known: Sequence[str]) -> dict[str, Packed]:
        reports = [ReportName.of(day, calendar.zone), *filter(None, map(ReportName.parse, known))]
        names = sorted({*known, *map(str, reports), *(str(name.as_closed()) for name in reports)})
        files = {}
        for name, answer in self.fs.read_lists(names).items():
            if not isinstance(answer, Exception):
                files[name] = answer if isinstance(answer, Packed) else Packed(answer)
            elif not isinstance(answer, FileNotFoundError):
                raise DamagedFileError(not_updated(self.target, name, answer))
        for name in known:
            # Unless it was closed, it may have been moved aside, which only a listing shows.
            if name not in files and f"cmr{name[3:]}" not in files:
                raise TransientError(f"{name} is no longer there")
        return files
