"""Takes the ranges that an operator has accepted out of gaps and overlaps."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from mefpub.audit.results import AcceptedRun, DatedGap
from mefpub.config.settings import Accepted
from mefpub.formats.coverage import Overlap
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet


class Acceptance:
    """A target's `accepted` ranges. Where two of them meet, the first gives the reason."""

    def __init__(self, accepted: Iterable[Accepted]) -> None:
        self._all = GtcSet()
        self._pieces: list[tuple[GtcRange, str]] = []
        for each in accepted:
            self._pieces += ((piece, each.reason) for piece in self._all.missing(each.gtcs))
            self._all.add(each.gtcs)
        self._pieces.sort()

    def inside(self, kind: Literal["gap", "overlap"], gtcs: GtcRange) -> Iterator[AcceptedRun]:
        first = bisect_left(self._pieces, gtcs.min_gtc, key=lambda piece: piece[0].max_gtc)
        last = bisect_right(self._pieces, gtcs.max_gtc, key=lambda piece: piece[0].min_gtc)
        for piece, reason in self._pieces[first:last]:
            yield AcceptedRun(
                kind, max(piece.min_gtc, gtcs.min_gtc), min(piece.max_gtc, gtcs.max_gtc), reason
            )

    def rest_of_gap(self, gap: DatedGap) -> list[DatedGap]:
        runs = self._all.missing(gap.gtcs)
        if runs == [gap.gtcs]:
            return [gap]
        return [replace(gap, min_gtc=run.min_gtc, max_gtc=run.max_gtc) for run in runs]

    def rest_of_overlap(self, overlap: Overlap) -> list[Overlap]:
        runs = self._all.missing(overlap.gtcs)
        if runs == [overlap.gtcs]:
            return [overlap]
        files: list[list[str]] = [[] for _ in runs]
        for mef in filter(None, map(MefName.parse, overlap.files)):
            first = bisect_left(runs, mef.gtcs.min_gtc, key=lambda run: run.max_gtc)
            for at in range(first, bisect_right(runs, mef.gtcs.max_gtc, key=lambda run: run.min_gtc)):
                files[at].append(mef.text)
        return [Overlap(run.min_gtc, run.max_gtc, tuple(each)) for run, each in zip(runs, files, strict=True)]
