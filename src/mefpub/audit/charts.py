"""The geometry of the audit page's drawings, in whole numbers, since a float would round a GTC."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from mefpub.audit.results import Audit, DayTotal
from mefpub.formats.coverage import Overlap
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet

WIDTH = 1000
# However few its GTCs, a run is drawn this wide.
_NARROWEST = 3


@dataclass(frozen=True)
class Strip:
    """The GTC axis. `runs` and `paths` are by kind: gap, overlap and accepted."""

    span: GtcRange
    runs: dict[str, list[GtcRange]]
    paths: dict[str, str]


def coverage_strip(audit: Audit) -> Strip | None:
    if audit.min_gtc is None or audit.max_gtc is None:
        return None
    runs = {
        "gap": [gap.gtcs for gap in audit.gaps],
        "overlap": [overlap.gtcs for overlap in audit.overlaps],
        "accepted": [run.gtcs for run in audit.accepted],
    }
    every = [GtcRange(audit.min_gtc, audit.max_gtc), *(run for kind in runs.values() for run in kind)]
    span = GtcRange(min(run.min_gtc for run in every), max(run.max_gtc for run in every))
    return Strip(span, runs, {kind: _path(each, span) for kind, each in runs.items()})


def _path(runs: Iterable[GtcRange], span: GtcRange) -> str:
    """Marks that touch are joined, so the path's size does not depend on the number of runs."""
    columns = GtcSet()
    for run in runs:
        left = min((run.min_gtc - span.min_gtc) * WIDTH // span.width, WIDTH - _NARROWEST)
        right = (run.max_gtc + 1 - span.min_gtc) * WIDTH // span.width
        columns.add(GtcRange(left, max(right, left + _NARROWEST) - 1))
    return "".join(f"M{mark.min_gtc} 0h{mark.width}v1h-{mark.width}z" for mark in columns)


@dataclass(frozen=True)
class DayBar:
    """Lengths are per cent of the chart."""

    total: DayTotal
    left: float
    width: float
    height: float
    has_gap: bool


@dataclass(frozen=True)
class DayChart:
    first: date
    last: date
    peak: int
    bars: list[DayBar]


def day_chart(audit: Audit) -> DayChart | None:
    """A bar on each calendar day, so that a day without a report shows as a hole."""
    dated = {total.day: total for total in audit.days if total.day}
    if not dated:
        return None
    first, last = min(dated), max(dated)
    slot = 100 / ((last - first).days + 1)
    width = min(max(slot * 0.8, 0.1), 8)
    peak = max(total.events for total in dated.values())
    gap_days = {gap.day for gap in audit.gaps}
    bars = [
        DayBar(
            total,
            round(((day - first).days + 0.5) * slot - width / 2, 3),
            round(width, 3),
            round(max(100 * total.events / (peak or 1), 1), 2),
            day in gap_days,
        )
        for day, total in dated.items()
    ]
    return DayChart(first, last, peak, bars)


@dataclass(frozen=True)
class FileBar:
    """One file of an overlap, and in `inner_…` its part inside the overlap, in per cent of the row."""

    name: str
    left: float
    width: float
    inner_left: float
    inner_width: float


def file_bars(overlap: Overlap, names: Sequence[str]) -> list[FileBar]:
    """The axis gives each stretch between two file ends the same room, so a single GTC shows."""
    mefs = list(filter(None, map(MefName.parse, names)))
    runs = [overlap.gtcs, *(mef.gtcs for mef in mefs)]
    edges = sorted({edge for run in runs for edge in (run.min_gtc, run.max_gtc + 1)})
    place = {edge: 100 * at / (len(edges) - 1) for at, edge in enumerate(edges)}

    def extent(low: int, high: int) -> tuple[float, float]:
        return round(place[low], 1), round(place[high + 1] - place[low], 1)

    return [
        FileBar(
            mef.text,
            *extent(mef.gtcs.min_gtc, mef.gtcs.max_gtc),
            *extent(max(mef.gtcs.min_gtc, overlap.min_gtc), min(mef.gtcs.max_gtc, overlap.max_gtc)),
        )
        for mef in mefs
    ]
