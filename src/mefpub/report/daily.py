"""Brings one day's report up to date, and closes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from mefpub.backend import Content, PermanentError, StorageError, TransientError, Visibility
from mefpub.errors import DamagedFileError
from mefpub.formats.findings import command
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.lines import Entry, merge_report
from mefpub.formats.names import ReportName
from mefpub.report.files import FIX_LIST, report_name
from mefpub.storage.lease import Lease
from mefpub.storage.small_files import replace_file, write_failure
from mefpub.storage.target import Target
from mefpub.storage.target_time import Calendar


@dataclass(frozen=True)
class ReportUpdate:
    name: ReportName
    written: bool
    closed: bool
    """This update gave the report its `cmr` name."""


def final_name(day: date, existing: Iterable[ReportName], calendar: Calendar) -> ReportName:
    """The one name that a day's report is to have. One begun in another zone keeps its epoch."""
    name = min(existing, key=lambda each: (not each.closed, each), default=ReportName.of(day, calendar.zone))
    return name.as_closed() if calendar.is_over(day) else name


def not_updated(target: Target, name: str, cause: object) -> str:
    return (
        f"{name}: cannot be read, so it was not updated: {cause}; {FIX_LIST}; "
        f"then run {command('report', target.name)}"
    )


def update_report(
    lease: Lease,
    day: date,
    entries: Sequence[Entry],
    known: Sequence[str],
    *,
    may_close: bool = True,
    add_counts: bool = False,
) -> ReportUpdate:
    """Add the entries that the day's report lacks, and merge the day's files into one.

    `known` are the day's files as last seen. If one has gone other than by being closed, it may have
    been moved aside, which only a listing shows: that is a `TransientError`.
    """
    target, calendar = lease.target, lease.calendar
    usual = [ReportName.of(day, calendar.zone), *filter(None, map(ReportName.parse, known))]
    names = sorted({*known, *map(str, usual), *(str(name.as_closed()) for name in usual)})
    files: dict[str, Content] = {}
    for name, answer in zip(names, target.read(names, MAX_LIST_BYTES), strict=True):
        if isinstance(answer, PermanentError):
            raise DamagedFileError(not_updated(target, name, answer))
        if answer is not None:
            files[name] = answer
    for name in known:
        if name not in files and f"cmr{name[3:]}" not in files:
            raise TransientError(f"{name} is no longer there")

    existing = [report for name in files if (report := report_name(target, name))]
    final = final_name(day, existing, calendar if may_close else replace(calendar, trusted=False))
    current = files.get(str(final))
    others = [name for name in files if name != str(final)]
    versions = [each.data for each in (current, *(files[name] for name in others)) if each is not None]
    merged = merge_report(versions, entries, add_counts=add_counts)

    def look() -> Content | None:
        lease.check()
        return current

    if current is None and versions == [merged] and target.backend.visibility is Visibility.RENAME:
        lease.check()
        try:
            target.move(others.pop(), str(final))
        except StorageError as error:
            raise write_failure(target, str(final), error) from error
    elif current is None or merged != current.data:
        replace_file(target, "file", str(final), merged, look)
    if others:
        lease.check()
        target.remove(others)
    closed = final.closed and not any(name.closed for name in existing)
    if closed:
        target.plugins.notify("mefpub_day_closed", target=target.name, day=day, report=str(final))
    return ReportUpdate(final, versions[:1] != [merged], closed)
