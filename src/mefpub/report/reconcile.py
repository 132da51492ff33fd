"""The full reconcile: plans every day's report from an index of the target, and then applies the plan."""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain
from zoneinfo import ZoneInfo

from mefpub.formats.calendar import Calendar
from mefpub.formats.days import LONGEST_DAY, day_of
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.lines import Entry
from mefpub.formats.names import MefName, ReportName
from mefpub.report.daily import ReportUpdate, ReportWriter, final_name, not_updated
from mefpub.report.index import Index, MetaEntry, ReportLine

log = logging.getLogger(__name__)

_LINES_AT_ONCE = 25_000


def needs_line(entry: MetaEntry, day: date, calendar: Calendar) -> bool:
    """A published MEF belongs in the report of `day`, the day of its meta file's mtime on the target.

    A line on another day's report counts if that was the meta file's day in another zone. Otherwise
    the meta file was re-dated, and the MEF is listed again.
    """
    for report in entry.reports:
        if report.day == day or report.day in calendar.former_days(entry.mtime):
            return False
        if _is_foreign(report, calendar.zone) and 0 <= entry.mtime - report.epoch < LONGEST_DAY:
            return False
    return entry.published


@dataclass(frozen=True)
class DayPlan:
    """A report that is to gain lines, to be closed, or to be merged from several files."""

    day: date
    files: tuple[str, ...]
    name: ReportName


@dataclass(frozen=True)
class ReconcilePlan:
    """The lines and counts that the reports lack are left in the index, since they may be millions."""

    index: Index
    calendar: Calendar
    days: list[DayPlan]
    reports: dict[date, ReportName]
    """Every day's report, once the plan is applied."""
    findings: list[Finding]
    is_complete: bool
    """No file that matters is unreadable. An archived report matters only if a line is due in it."""

    def preview(self, day: DayPlan) -> ReportUpdate:
        """What `apply` would do."""
        closes = day.name.closed and not any(self.index.reports[file].closed for file in day.files)
        lines = sum(1 for _ in self._entries(day))
        return ReportUpdate(day.name, lines, lines > 0, closes)

    def apply(self, day: DayPlan, writer: ReportWriter) -> Iterator[ReportUpdate]:
        """In several writes if the lines are too many for memory. Only the last one closes the day."""
        groups, files = in_groups(self._entries(day), _LINES_AT_ONCE), day.files
        group = next(groups, [])
        for following in groups:
            update = writer.update(
                replace(self.calendar, trusted=False), day.day, group, files, add_counts=True
            )
            yield update
            group, files = following, (str(update.name),)
        yield writer.update(self.calendar, day.day, group, files, add_counts=True)

    def _entries(self, day: DayPlan) -> Iterator[Entry]:
        lacking = chain(self.index.due(day.day), self.index.uncounted(day.day))
        return (Entry(mef, line.events) for line in lacking if (mef := MefName.parse(line.mef)))


def plan_reconcile(index: Index, calendar: Calendar, target: str) -> ReconcilePlan:
    """What each day's report should become."""
    index.add_due(_missing_lines(index, calendar))
    index.add_due(index.unnamed_deliveries())
    due = index.due_days() | index.find_uncounted()
    files: dict[date, list[str]] = defaultdict(list)
    for file, name in sorted(index.reports.items()):
        files[name.day].append(file)
    reports = {
        day: final_name(day, map(index.reports.__getitem__, files[day]), calendar)
        for day in sorted(due | files.keys())
    }
    needed = [
        DayPlan(day, tuple(files[day]), name)
        for day, name in reports.items()
        if day in due or files[day] != [str(name)]
    ]
    unreadable = index.reports.keys() & index.unreadable()
    findings = [each for each in index.findings(target) if each.file not in index.archived]
    for file in (file for day in needed for file in day.files if file in index.archived):
        message = not_updated(target, file, "the store refuses it, and it may lack lines")
        findings.append(Finding("unreadable-file", message, None, target))
    days = [day for day in needed if unreadable.isdisjoint(day.files)]
    _warn_of_foreign_zone(index, calendar, target)
    is_complete = unreadable <= index.archived and len(days) == len(needed)
    return ReconcilePlan(index, calendar, days, reports, findings, is_complete)


def _missing_lines(index: Index, calendar: Calendar) -> Iterator[ReportLine]:
    for entry in index.meta_entries():
        day = day_of(entry.mtime, calendar.zone)
        if needs_line(entry, day, calendar):
            yield ReportLine(entry.mef, entry.events, day)


@functools.lru_cache(maxsize=4096)
def _is_foreign(report: ReportName, zone: ZoneInfo) -> bool:
    return ReportName.of(report.day, zone).epoch != report.epoch


def _warn_of_foreign_zone(index: Index, calendar: Calendar, target: str) -> None:
    newest = max(index.reports.values(), default=None)
    if newest and not calendar.former_zones and _is_foreign(newest, calendar.zone):
        log.warning(
            "%s: %s does not begin at midnight in %s; if the target's days are in another zone, "
            "adopt it with `mefpub report --rezone --tz ZONE`",
            target,
            newest,
            calendar.zone.key,
        )
