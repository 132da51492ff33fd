"""The gaps and overlaps at a period's MEFs, from runs of lines. Two targets can agree, and both have one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import chain, islice, pairwise

from mefpub.audit.acceptance import Acceptance
from mefpub.formats.coverage import Overlap, coverage_of
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.overlaps.resolved import sort_overlaps
from mefpub.statement.day_list import DayList, Line, gtcs_of
from mefpub.statement.reports import Reports


@dataclass(frozen=True)
class PeriodCoverage:
    days: dict[date, DayList]
    """Each MEF once, on the first day that lists it."""
    gaps: list[tuple[GtcRange, date]]
    overlaps: list[tuple[Overlap, date]]


def period_coverage(reports: Reports) -> PeriodCoverage:
    own, doubled = GtcSet(), GtcSet()
    for run in chain.from_iterable(each.runs for each in reports.days.values()):
        _add_common(doubled, own, run)
        own.add(run)
    if not own:
        return PeriodCoverage(reports.days, [], [])
    gaps = _gaps(reports, own, doubled)
    lines = reports.touching(doubled, max(reports.days))
    first: dict[str, Line] = {}
    repeats: dict[date, set[str]] = defaultdict(set)
    for line in lines:
        if first.setdefault(line.name, line) is not line:
            repeats[line.day].update([line.name] if first[line.name].day != line.day else [])
    days = {day: each.without(repeats[day]) if day in repeats else each for day, each in reports.days.items()}
    return PeriodCoverage(days, gaps, list(_overlaps(reports, first)))


def _add_common(common: GtcSet, known: GtcSet, run: GtcRange) -> None:
    for part in GtcSet(known.missing(run)).missing(run):
        common.add(part)


def _gaps(reports: Reports, own: GtcSet, doubled: GtcSet) -> list[tuple[GtcRange, date]]:
    """Reads outwards from the period until no gap is left. What earlier days repeat goes into `doubled`."""
    settings, own_runs, first_day = reports.target.settings, list(own), min(reports.days)
    lowest = own_runs[0].min_gtc
    known = GtcSet(
        [*own_runs, *([] if settings.start_gtc is None else [GtcRange(-1, settings.start_gtc - 1)])]
    )
    starts = {run.min_gtc: day for day, each in reports.days.items() for run in each.runs}
    ends = {run.max_gtc: day for day, each in reports.days.items() for run in each.runs}
    excused = settings.excused

    def take(each: DayList) -> None:
        for run in each.runs:
            known.add(run)
            if each.day < first_day:
                _add_common(doubled, own, run)

    def open_gaps() -> list[tuple[GtcRange, date]]:
        return [
            (part, day)
            for below, above in pairwise(known)
            if (day := starts.get(above.min_gtc) or ends.get(below.max_gtc))
            for part in excused.missing(GtcRange(below.max_gtc + 1, above.min_gtc - 1))
        ]

    for each in reports.earlier(lowest):
        take(each)
        if any(run.min_gtc < lowest for run in each.runs):
            break
    for each in islice(reports.later(), 1):
        take(each)
    if gaps := open_gaps():
        for each in reports.around(min(gaps[0][0].max_gtc, lowest)):
            take(each)
            if not (gaps := open_gaps()):
                break
    return gaps


def _overlaps(reports: Reports, lines: dict[str, Line]) -> Iterator[tuple[Overlap, date]]:
    """Each on the day of its last MEF, unless it is accepted or was trimmed."""
    target = reports.target
    acceptance = Acceptance(target.settings.accepted)
    found = coverage_of((name, gtcs_of(name)) for name in lines).overlaps
    overlaps = [rest for overlap in found for rest in acceptance.rest_of_overlap(overlap)]
    for overlap in sort_overlaps(target, overlaps, {name: line.events for name, line in lines.items()})[0]:
        if (day := max(lines[name].day for name in overlap.files)) in reports.days:
            yield overlap, day
