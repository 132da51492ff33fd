"""Finds the GTCs that the reports list never, or more than once."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date

from mefpub.audit.acceptance import Acceptance
from mefpub.audit.archived import History
from mefpub.audit.findings import (
    empty_report_finding,
    gap_finding,
    no_report_finding,
    nothing_audited_finding,
    overlap_finding,
)
from mefpub.audit.lines import Days, Listing
from mefpub.audit.period import Day, days_between
from mefpub.audit.reports import ReportFile, archived_findings, from_start_on, scan_reports
from mefpub.audit.results import Audit, DatedGap
from mefpub.backend import FileInfo
from mefpub.errors import ConfigError
from mefpub.formats.coverage import Coverage, Overlap, sweep
from mefpub.formats.days import parse_day_label
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.names import MEF_PREFIX, META_PREFIX, MefName, MetaName
from mefpub.registry.plugins import installed
from mefpub.storage.journal import read_journal
from mefpub.storage.lease_record import read_lease, target_zone
from mefpub.storage.target import Target
from mefpub.system.clock import Clock, machine_zone

# Not the whole name: a copy may have gained an ending such as .csv.
_DATED = re.compile(r"(?:rep|cmr)_-?[0-9]+_([0-9]{2}[A-Za-z]{3}[0-9]{4})")


def audit_target(target: Target, *, first_day: Day = None, last_day: Day = None) -> Audit:
    """Audit a target by its reports, writing nothing to it.

    Coverage comes from every report. The days, both included, only select what the result shows. Each
    is a date, or text as `--date` takes it.
    """
    days = days_between(first_day, last_day, lambda: target_zone(target), target.clock)
    audit = audit_quietly(target, days)
    if not (audit.files or audit.findings) and (sign := _sign_of_deliveries(target)):
        audit = replace(audit, findings=(nothing_audited_finding(sign, target.name),))
    target.plugins.announce(audit.findings)
    return audit


def _sign_of_deliveries(target: Target) -> str | None:
    def sign(files: Iterator[FileInfo]) -> str | None:
        names = (file.name for file in files if not file.is_folder)
        name = next((name for name in names if MetaName.parse(name) or MefName.parse(name)), None)
        return name and f"it has {'meta files' if MetaName.parse(name) else 'MEFs'}"

    kinds = (META_PREFIX, MEF_PREFIX)
    if found := target.scan(sign, prefixes=kinds, brief=kinds):
        return found
    found_lease = read_lease(target)
    lease = found_lease.record if found_lease else None
    found_journal = read_journal(target, lease)
    journal = found_journal.record if found_journal else None
    if journal and (journal.gtcs or journal.committing or journal.delivered):
        return "it has a journal of deliveries"
    # A drained target counts steps that deliver nothing too.
    has_sent = lease and not lease.drained and lease.ledger and lease.ledger.counter
    return "it has a lease that shows deliveries" if has_sent else None


def audit_quietly(target: Target, days: Days | None = None) -> Audit:
    """The same, with no listener told."""
    shown = days or Days(None, None)
    listing = scan_reports(target, lambda reports: Listing.read(reports, shown, target.name))
    return _audit(listing, shown, target)


def audit_files(
    paths: Iterable[str | os.PathLike[str]] | os.PathLike[str], *, first_day: Day = None, last_day: Day = None
) -> Audit:
    """Audit reports on this machine as one sequence. Each one's day is the date in its name.

    A file whose name has no date adds to the coverage, and is shown only if no days are asked for.
    """
    days = days_between(first_day, last_day, machine_zone, Clock())
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise ConfigError("no report file is given; name at least one")
    reports = map(_read_file, dict.fromkeys(os.fspath(file) for file in files))
    audit = _audit(Listing.read(reports, days, None), days, None)
    installed().announce(audit.findings)
    return audit


def _read_file(path: str) -> ReportFile:
    dated = _DATED.search(os.path.basename(path))
    day = parse_day_label(dated[1]) if dated else None
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_LIST_BYTES + 1)
    except (OSError, ValueError) as error:
        return ReportFile(path, day, failure=getattr(error, "strerror", None) or str(error))
    if len(data) > MAX_LIST_BYTES:
        return ReportFile(path, day, failure=f"it is larger than the limit of {MAX_LIST_BYTES} bytes")
    return ReportFile(path, day, data)


def _audit(listing: Listing, days: Days, place: Target | None) -> Audit:
    target = place.name if place else None
    start_gtc, accepted = (place.settings.start_gtc, place.settings.accepted) if place else (None, ())
    coverage = sweep(listing.min_gtcs, listing.max_gtcs, listing.names, start=start_gtc)
    day_of = listing.shown_days({*(gap.after for gap in coverage.gaps), *coverage.lost_if_deleted})
    all_gaps, all_overlaps = _shown(coverage, day_of)
    acceptance = Acceptance(accepted)
    gaps = [rest for gap in all_gaps for rest in acceptance.rest_of_gap(gap)]
    overlaps = [
        rest
        for overlap in all_overlaps
        for rest in acceptance.rest_of_overlap(overlap)
        if any(name in day_of for name in rest.files)
    ]
    excused = [
        *(run for gap in all_gaps for run in acceptance.inside("gap", gap.gtcs)),
        *(run for overlap in all_overlaps for run in acceptance.inside("overlap", overlap.gtcs)),
    ]
    archived = listing.archived
    if not (days.first or days.last):
        archived = from_start_on(archived, listing.first_day, coverage.min_gtc, start_gtc)
    needed = listing.archived if gaps else [report for report in archived if report.day in days]
    totals, uncounted = listing.totals(coverage.repeats)
    history = History(place, listing.all_days()) if place and gaps else None
    return Audit(
        target=target,
        first_day=days.first,
        last_day=days.last,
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
        findings=(
            *(gap_finding(gap, target, old=bool(history and history.may_hide(gap.gtcs))) for gap in gaps),
            *(overlap_finding(overlap, target) for overlap in overlaps),
            *(no_report_finding(first, last, target) for first, last in days.without(listing.reported)),
            *(empty_report_finding(name, target) for name in listing.empty_at_the_end()),
            *listing.findings,
            *archived_findings(needed, target),
        ),
    )


def _shown(coverage: Coverage, day_of: dict[str, date | None]) -> tuple[list[DatedGap], list[Overlap]]:
    """A gap goes with the file after it, and an overlap with each of its files."""
    gaps = [
        DatedGap(gap.min_gtc, gap.max_gtc, gap.before, gap.after, day_of[gap.after])
        for gap in coverage.gaps
        if gap.after in day_of
    ]
    return gaps, [each for each in coverage.overlaps if any(name in day_of for name in each.files)]
