"""Finds the GTCs that the reports list never, or more than once."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date

from mefpub.audit.acceptance import Acceptance
from mefpub.audit.listing import Days, Listing
from mefpub.audit.reports import ReportFile, archived_findings, from_start_on, scan_reports
from mefpub.audit.results import Audit, DatedGap
from mefpub.audit.wording import gap_finding, no_report_finding, overlap_finding
from mefpub.backend.registry import installed
from mefpub.config.settings import Accepted
from mefpub.formats.coverage import Coverage, Overlap, sweep
from mefpub.formats.days import parse_day_label
from mefpub.formats.findings import Finding
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.names import META_PREFIX, MetaName
from mefpub.target.connection import Target

# Not the whole name: a copy may have gained an ending such as .csv.
_DATED = re.compile(r"(?:rep|cmr)_-?[0-9]+_([0-9]{2}[A-Za-z]{3}[0-9]{4})")


def audit_target(target: Target, *, first_day: date | None = None, last_day: date | None = None) -> Audit:
    """Audit a target by its reports, writing nothing to it.

    Coverage comes from every report. The days, both included, only select what the result shows.
    """
    audit = audit_quietly(target, Days(first_day, last_day))
    if not (audit.days or audit.findings or first_day or last_day) and _has_meta_files(target):
        advice = "it has meta files but no report, so nothing was audited; run `mefpub report`"
        audit = replace(audit, findings=(Finding("no-report", advice, None, target.name),))
    target.plugins.announce(audit.findings)
    return audit


def _has_meta_files(target: Target) -> bool:
    return target.scan(
        lambda files: any(MetaName.parse(file.name) for file in files), prefixes=(META_PREFIX,)
    )


def audit_quietly(target: Target, days: Days | None = None) -> Audit:
    """The same, with no listener told."""
    shown = days or Days(None, None)
    listing = scan_reports(target, lambda reports: Listing.read(reports, shown, target.name))
    return _audit(listing, shown, target.name, target.settings.start_gtc, target.settings.accepted)


def audit_files(
    paths: Iterable[str | os.PathLike[str]], *, first_day: date | None = None, last_day: date | None = None
) -> Audit:
    """Audit reports on this machine as one sequence. Each one's day is the date in its name.

    A file whose name has no date adds to the coverage, and is shown only if no days are asked for.
    """
    days = Days(first_day, last_day)
    reports = map(_read_file, dict.fromkeys(os.fspath(path) for path in paths))
    audit = _audit(Listing.read(reports, days, None), days, None, None, ())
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


def _audit(
    listing: Listing, days: Days, target: str | None, start_gtc: int | None, accepted: Sequence[Accepted]
) -> Audit:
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
            *(gap_finding(gap, target) for gap in gaps),
            *(overlap_finding(overlap, target) for overlap in overlaps),
            *(no_report_finding(first, last, target) for first, last in days.without(listing.reported)),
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
