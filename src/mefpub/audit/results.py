"""What an audit found."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Literal

from mefpub.formats.coverage import Gap, Overlap
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange
from mefpub.overlaps.resolved import ResolvedOverlap


@dataclass(frozen=True, slots=True)
class DatedGap(Gap):
    """A gap, on the day of the file after it."""

    day: date | None


@dataclass(frozen=True, slots=True)
class AcceptedRun:
    """The part of a gap or an overlap that lies in one of the target's `accepted` ranges."""

    kind: Literal["gap", "overlap"]
    min_gtc: int
    max_gtc: int
    reason: str

    @property
    def gtcs(self) -> GtcRange:
        return GtcRange(self.min_gtc, self.max_gtc)


@dataclass(frozen=True, slots=True)
class DayTotal:
    """One day's report. A file that is listed on several days counts on the first that is shown."""

    day: date | None
    """None for files whose names give no date."""
    files: int
    events: int
    min_gtc: int | None
    max_gtc: int | None


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The files, gaps and overlaps of the days that were asked for."""

    target: str | None
    """None for an audit of loose files."""
    first_day: date | None
    last_day: date | None
    files: int
    events: int
    uncounted_files: int
    """How many of `files` have a line without an event count, and so add nothing to `events`."""
    min_gtc: int | None
    max_gtc: int | None
    gaps: tuple[DatedGap, ...]
    overlaps: tuple[Overlap, ...]
    lost_if_deleted: Mapping[str, tuple[GtcRange, ...]]
    """For each file of an overlap, the GTCs that no other file covers."""
    accepted: tuple[AcceptedRun, ...]
    days: tuple[DayTotal, ...]
    findings: tuple[Finding, ...]
    resolved: tuple[ResolvedOverlap, ...] = ()
    """The overlaps whose repeated events were trimmed away. They are not in `overlaps`."""
