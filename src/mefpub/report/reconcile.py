"""The full reconcile: from a listing of the whole target to complete, closed reports."""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import chain
from zoneinfo import ZoneInfo

from mefpub.errors import DamagedFileError
from mefpub.formats.days import LONGEST_DAY, day_of
from mefpub.formats.findings import Finding, command
from mefpub.formats.groups import in_groups
from mefpub.formats.lines import Entry
from mefpub.formats.names import MefName, ReportName
from mefpub.report.daily import ReportUpdate, final_name, not_updated, update_report
from mefpub.report.index import Listing, Sighting, Survey
from mefpub.report.purge import plan_purge
from mefpub.report.tally import Tally
from mefpub.storage.lease import Lease
from mefpub.storage.target_time import Calendar

log = logging.getLogger(__name__)

_LINES_AT_ONCE = 25_000
_PURGE_GROUP = 2000
_ORPHANS_SHOWN = 100


@functools.lru_cache(maxsize=4096)
def _is_foreign(report: ReportName, zone: ZoneInfo) -> bool:
    return ReportName.of(report.day, zone).epoch != report.epoch


def needs_line(sighting: Sighting, day: date, calendar: Calendar) -> bool:
    """Whether the report of `day`, the day of the MEF's meta file, has yet to list it.

    A line on another day's report counts if that was the meta file's day in another zone. Otherwise
    the meta file was re-dated, and the MEF is listed again.
    """
    for report in sighting.reports:
        if report.day == day or report.day in calendar.former_days(sighting.mtime):
            return False
        if _is_foreign(report, calendar.zone) and 0 <= sighting.mtime - report.epoch < LONGEST_DAY:
            return False
    return sighting.published


@dataclass(frozen=True)
class DayPlan:
    day: date
    files: tuple[str, ...]
    name: ReportName
    has_new_lines: bool

    @property
    def is_needed(self) -> bool:
        return self.has_new_lines or self.files != (str(self.name),)


def plan_reports(survey: Survey, calendar: Calendar) -> list[DayPlan]:
    """What each day's report should become. The lines and counts that it lacks are left in the survey."""

    def missing_lines() -> Iterator[Listing]:
        for sighting in survey.sightings():
            day = day_of(sighting.mtime, calendar.zone)
            if needs_line(sighting, day, calendar):
                yield Listing(sighting.mef, sighting.events, day)

    survey.add_due(missing_lines())
    survey.add_due(survey.unnamed_deliveries())
    files: dict[date, list[str]] = defaultdict(list)
    for file, name in sorted(survey.reports.items()):
        files[name.day].append(file)
    due = survey.due_days() | survey.find_uncounted()
    return [
        DayPlan(
            day,
            tuple(files[day]),
            final_name(day, map(survey.reports.__getitem__, files[day]), calendar),
            day in due,
        )
        for day in sorted(due | files.keys())
    ]


def reconcile(
    survey: Survey, calendar: Calendar, lease: Lease | None, tally: Tally
) -> list[ReportName] | None:
    """Update and close the reports. Without a lease, only tally what that would do.

    Returns the reports' names, or None if one of them could not be brought up to date. An archived
    report counts as up to date unless a line is due in it.
    """
    target = survey.target
    tally.add_findings(each for each in survey.findings() if each.file not in survey.archived)
    unreadable = survey.reports.keys() & survey.unreadable()
    complete = unreadable <= survey.archived
    plans = plan_reports(survey, calendar)
    _warn_of_foreign_zone(survey, calendar)
    names = {plan.day: plan.name for plan in plans}
    for plan in plans:
        if not plan.is_needed:
            continue
        if blocking := unreadable.intersection(plan.files):
            for name in sorted(blocking & survey.archived):
                message = not_updated(target, name, "the store refuses it, and it may lack lines")
                tally.add_findings([Finding("unreadable-file", message, None, target.name)])
            complete = False
            continue
        lacking = chain(survey.due(plan.day), survey.uncounted(plan.day))
        entries = (Entry(mef, each.events) for each in lacking if (mef := MefName.parse(each.mef)))
        if lease is None:
            closes = plan.name.closed and not any(survey.reports[file].closed for file in plan.files)
            lines = sum(1 for _ in entries)
            tally.add_report(ReportUpdate(plan.name, lines > 0, closes), lines)
            continue
        try:
            names[plan.day] = _carry_out(plan, entries, lease, tally)
        except DamagedFileError as error:
            tally.add_findings([Finding("unreadable-file", str(error), None, target.name)])
            complete = False
    return list(names.values()) if complete else None


def _carry_out(plan: DayPlan, entries: Iterable[Entry], lease: Lease, tally: Tally) -> ReportName:
    """In several writes if the lines are too many to hold. Only the last one closes the day."""
    groups, files = in_groups(entries, _LINES_AT_ONCE), plan.files
    group = next(groups, [])
    while True:
        following = next(groups, [])
        update = update_report(lease, plan.day, group, files, may_close=not following, add_counts=True)
        tally.add_report(update, len(group))
        lease.keep()
        if not following:
            return update.name
        group, files = following, (str(update.name),)


def purge_meta_files(survey: Survey, calendar: Calendar, lease: Lease | None, tally: Tally) -> None:
    """Only after a `reconcile` that brought every report up to date."""
    for names in plan_purge(survey, calendar.now) if calendar.trusted else ():
        for start in range(0, len(names), _PURGE_GROUP):
            group = names[start : start + _PURGE_GROUP]
            if lease:
                lease.check()
                survey.target.remove(group)
            tally.purged += group


def _warn_of_foreign_zone(survey: Survey, calendar: Calendar) -> None:
    newest = max(survey.reports.values(), default=None)
    if newest and not calendar.former_zones and _is_foreign(newest, calendar.zone):
        log.warning(
            "%s: %s does not begin at midnight in %s; if the target's days are in another zone, "
            "adopt it with `mefpub report --rezone --tz ZONE`",
            survey.target.name,
            newest,
            calendar.zone.key,
        )


def orphan_advice(target: str) -> str:
    return (
        f"put a copy in the spool and run {command('publish', '--to', target)}, which compares, counts and "
        "lists it; if the target keeps its MEFs and this one's report was archived, raise start_gtc above it"
    )


def orphan_findings(target: str, names: Iterator[str]) -> list[Finding]:
    findings: list[Finding] = []
    more = 0
    for name in filter(MefName.parse, names):
        if len(findings) == _ORPHANS_SHOWN:
            more += 1
            continue
        advice = (
            f"no meta file and no report names this MEF; {orphan_advice(target)}; if there is no copy and "
            f"the consumer has it, {command('recover', target, '--delivered', name)} lists it without a count"
        )
        findings.append(Finding("orphan", advice, name, target))
    if more:
        advice = f"no meta file and no report names {more} more MEFs; {command('verify', target)} lists more"
        findings.append(Finding("orphan", advice, None, target))
    return findings
