"""Finds the GTCs that the reports list never, or more than once."""

import os
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path

from mefpub.audit.acceptance import Acceptance
from mefpub.audit.archived import ReportedDays, archived_findings, from_start_on
from mefpub.audit.findings import (
    empty_report_finding,
    gap_finding,
    no_report_finding,
    nothing_audited_finding,
    overlap_finding,
)
from mefpub.audit.lines import ReportLines
from mefpub.audit.period import ALL_DAYS, Day, Period, period_of
from mefpub.audit.reports import local_reports, no_pause, target_reports
from mefpub.audit.results import Audit, DatedGap
from mefpub.audit.summaries import Pause, Report
from mefpub.errors import ConfigError
from mefpub.formats.coverage import Coverage, Overlap
from mefpub.formats.names import MEF_PREFIX, META_PREFIX, MefName, MetaName
from mefpub.formats.placement import ENCRYPTED_SUFFIX
from mefpub.overlaps.resolved import ResolvedOverlap, sort_overlaps
from mefpub.registry.plugins import installed
from mefpub.report.files import scan_mefs
from mefpub.storage.lease_record import target_zone
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.target import Target
from mefpub.system.clock import Clock, machine_zone


def audit_target(
    target: Target,
    *,
    first_day: Day = None,
    last_day: Day = None,
    cache: str | os.PathLike[str] | None = None,
) -> Audit:
    """Audit a target by its reports, writing nothing to it.

    Coverage comes from every report. The days, both included, only select what the result shows. Each
    is a date, or text as `--date` takes it. A `cache` folder keeps a summary of each report, so that the
    next audit reads only those that have changed.
    """
    period = period_of(first_day, last_day, lambda: target_zone(target), target.clock)
    reports = target_reports(target, None if cache is None else Path(cache), period)
    audit = _audit(reports, period, target)
    if not (audit.files or audit.findings) and (sign := sign_of_deliveries(target)):
        audit = replace(audit, findings=(nothing_audited_finding(sign, target.name),))
    target.plugins.announce(audit.findings)
    return audit


def sign_of_deliveries(target: Target) -> str | None:
    from mefpub.storage.journal import read_journal

    kinds = (META_PREFIX, MEF_PREFIX)
    for file in target.control.filesystem.scan(prefixes=kinds, brief=kinds):
        if not file.is_folder and MetaName.parse(file.name):
            return "it has meta files"
        if not file.is_folder and MefName.parse(file.name.removesuffix(ENCRYPTED_SUFFIX)):
            return "it has MEFs"
    place = MefPlace(target)
    lease = place.lease
    if target.layout.placements or target.control is not target:
        mefs = place.shown(scan_mefs(target.filesystem, target.layout, brief=True))
        if any(MefName.parse(file.name) for file in mefs):
            return "it has MEFs"
    if not (lease or target.has_settings):
        # As with dated folders and a `control` place, or one folder for each engine.
        top = target.filesystem.scan(brief=("",))
        if any(file.is_folder and not file.name.startswith((".", "lost+found")) for file in top):
            return "it has folders"
    found_journal = read_journal(target, lease)
    journal = found_journal.record if found_journal else None
    if journal and (journal.gtcs or journal.committing or journal.delivered or journal.awaiting_done):
        return "it has a journal of deliveries"
    # A drained target counts steps that deliver nothing too.
    has_sent = lease and not lease.drained and lease.ledger and lease.ledger.counter
    return "it has a lease that shows deliveries" if has_sent else None


def audit_quietly(target: Target, cache: Path | None = None, pause: Pause = no_pause) -> Audit:
    """An audit of all days that nobody has asked for. No listener is told."""
    return _audit(target_reports(target, cache, None, pause=pause), ALL_DAYS, target)


def audit_files(
    paths: Iterable[str | os.PathLike[str]] | os.PathLike[str], *, first_day: Day = None, last_day: Day = None
) -> Audit:
    """Audit reports on this machine as one sequence. Each one's day is the date in its name.

    A file whose name has no date adds to the coverage, and is shown only if no days are asked for.
    """
    period = period_of(first_day, last_day, machine_zone, Clock())
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise ConfigError("no report file is given; name at least one")
    audit = _audit(local_reports(os.fspath(file) for file in files), period, None)
    installed().announce(audit.findings)
    return audit


def _audit(reports: list[Report], period: Period, target: Target | None) -> Audit:
    place = target.name if target else None
    start_gtc, accepted = (target.settings.start_gtc, target.settings.accepted) if target else (None, ())
    lines = ReportLines(reports, period)
    coverage, day_of = lines.coverage(start_gtc), lines.shown_days()
    all_gaps, all_overlaps = _shown(coverage, day_of)
    acceptance = Acceptance(accepted)
    gaps = [rest for gap in all_gaps for rest in acceptance.rest_of_gap(gap)]
    overlaps = [
        rest
        for overlap in all_overlaps
        for rest in acceptance.rest_of_overlap(overlap)
        if any(name in day_of for name in rest.files)
    ]
    resolved: list[ResolvedOverlap] = []
    if target and overlaps:
        counts = lines.counts({name for each in overlaps for name in each.files})
        overlaps, resolved = sort_overlaps(target, overlaps, counts)
    excused = [
        *(run for gap in all_gaps for run in acceptance.inside("gap", gap.gtcs)),
        *(run for overlap in all_overlaps for run in acceptance.inside("overlap", overlap.gtcs)),
    ]
    archived = [file for file, _ in reports if file.archived]
    # Any archived report may list a gap's GTCs.
    if archived and not gaps:
        lowest = {day: each.min_gtc for day, each in lines.days.items() if day and each.min_gtc is not None}
        archived = from_start_on(archived, lowest, start_gtc if period == ALL_DAYS else None)
        archived = [report for report in archived if report.day in period]
    totals, uncounted = lines.totals(coverage.repeats)
    days = ReportedDays(target, lines.days.values()) if target and gaps else None
    findings = [
        *(gap_finding(gap, place, may_be_archived=bool(days and days.may_hide(gap.gtcs))) for gap in gaps),
        *(overlap_finding(overlap, place) for overlap in overlaps),
        *(no_report_finding(*run, place) for run in period.without(file.day for file, _ in reports)),
        *(empty_report_finding(name, place) for name in lines.empty_at_the_end()),
    ]
    for report in reports:
        file = report.file
        # An unreadable file matters on any day, since the coverage of the days that are shown depends on it.
        if not file.archived and (file.failure is not None or file.day in period):
            findings += report.findings(place)
    findings += archived_findings(archived, place)
    return Audit(
        target=place,
        first_day=period.first,
        last_day=period.last,
        files=sum(total.files for total in totals),
        events=sum(total.events for total in totals),
        uncounted_files=uncounted,
        min_gtc=min((total.min_gtc for total in totals if total.min_gtc is not None), default=None),
        max_gtc=max((total.max_gtc for total in totals if total.max_gtc is not None), default=None),
        gaps=tuple(gaps),
        overlaps=tuple(overlaps),
        lost_if_deleted={name: coverage.lost_if_deleted[name] for each in overlaps for name in each.files},
        accepted=tuple(sorted(excused, key=lambda run: run.min_gtc)),
        days=tuple(totals),
        findings=tuple(findings),
        resolved=tuple(resolved),
    )


def _shown(coverage: Coverage, day_of: dict[str, date | None]) -> tuple[list[DatedGap], list[Overlap]]:
    """A gap goes with the file after it, and an overlap with each of its files."""
    gaps = [
        DatedGap(gap.min_gtc, gap.max_gtc, gap.before, gap.after, day_of[gap.after])
        for gap in coverage.gaps
        if gap.after in day_of
    ]
    return gaps, [each for each in coverage.overlaps if any(name in day_of for name in each.files)]
