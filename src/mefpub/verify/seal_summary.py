"""Adds up what the valid seals of a period state, one day at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.seal.document import Irregularity, Seal, gtcs_of
from mefpub.verify.chain import Period


@dataclass(frozen=True)
class Amended:
    """A seal that an operator asked for."""

    seal: str
    kind: str
    by: str
    reason: str


class SealSummary:
    def __init__(self, period: Period) -> None:
        self._period = period
        self.head: Seal | None = None
        """The newest of all, without its MEFs."""
        self.days: list[date] = []
        self.seals = self.late_seals = self.mefs = 0
        self.amendments: list[Amended] = []
        self.overlaps: list[Irregularity] = []
        self._gaps: list[tuple[int, Irregularity]] = []
        self._lowest, self._highest = MAX_GTC + 1, 0

    @property
    def is_drained(self) -> bool:
        return self.head is not None and self.head.drained

    @property
    def span(self) -> GtcRange:
        """The GTCs in which every MEF must be in a seal or report."""
        return GtcRange(self._lowest, MAX_GTC if self._period.last == date.max else self._highest)

    def add_day(self, seals: Sequence[Seal]) -> None:
        for seal in seals:
            if self.head is None or seal.serial > self.head.serial:
                self.head = replace(seal, mefs=())
        if not seals or (last := seals[-1]).name.day not in self._period:
            return
        self.days.append(last.name.day)
        self.seals += len(seals)
        self.late_seals += sum(seal.name.number > 1 and not seal.amendment for seal in seals)
        self.mefs += len(last.mefs)
        self.amendments += [Amended(str(s.name), a.kind, a.by, a.reason) for s in seals if (a := s.amendment)]
        self.overlaps += last.overlaps
        self._gaps += [(last.serial, gap) for gap in last.gaps]
        if last.mefs:
            self._lowest = min(self._lowest, gtcs_of(last.mefs[0].name).min_gtc)
            self._highest = max(self._highest, gtcs_of(last.mefs[-1].name).max_gtc)

    def open_gaps(self) -> tuple[Irregularity, ...]:
        """Each with the reason that the newest seal gives."""
        told, gaps = GtcSet(self.head.covered if self.head else ()), []
        for _, gap in sorted(self._gaps, key=lambda pair: -pair[0]):
            gaps += [replace(gap, min_gtc=run.min_gtc, max_gtc=run.max_gtc) for run in told.missing(gap.gtcs)]
            told.add(gap.gtcs)
        return tuple(sorted(gaps, key=lambda gap: gap.min_gtc))
