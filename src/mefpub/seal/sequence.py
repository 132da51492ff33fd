"""The gaps and overlaps that a day's MEFs leave in the sequence of GTCs, each with its reason."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from mefpub.config.settings import TargetSettings
from mefpub.formats.coverage import coverage_of
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.rows import Record
from mefpub.overlaps.record import Trim
from mefpub.seal.document import Irregularity

_UNEXPLAINED = "unexplained"
# Sorts before every MEF's name.
_EARLIER = ""


def gaps_beside(day: GtcSet, covered: GtcSet, start_gtc: int | None) -> list[GtcRange]:
    """The gaps that the day's MEFs begin or end. `covered` includes the day."""
    runs, start = list(covered), start_gtc or 0
    holes = [GtcRange(low.max_gtc + 1, high.min_gtc - 1) for low, high in pairwise(runs)]
    if runs and start_gtc is not None:
        holes.insert(0, GtcRange(0, runs[0].min_gtc - 1))
    return [
        GtcRange(max(hole.min_gtc, start), hole.max_gtc)
        for hole in holes
        if hole.max_gtc >= start
        and any(day.covers(GtcRange(n, n)) for n in (hole.min_gtc - 1, hole.max_gtc + 1))
    ]


def overlaps_of(new: Sequence[MefName], covered: GtcSet) -> list[tuple[GtcRange, tuple[str, ...]]]:
    """Where the `new` MEFs repeat each other's GTCs or `covered` ones, with those of them that do."""
    ranges = [*((mef.text, mef.gtcs) for mef in new), *((_EARLIER, run) for run in covered)]
    return [(each.gtcs, tuple(filter(None, each.files))) for each in coverage_of(ranges).overlaps]


@dataclass(frozen=True)
class Reasons:
    settings: TargetSettings
    undelivered: Sequence[Record]
    """The MEFs that the ledger knows to be damaged, in doubt or otherwise kept back, in GTC order."""

    def gap(self, gtcs: GtcRange) -> Irregularity:
        below = bisect_left(self.undelivered, gtcs.max_gtc + 1, key=lambda record: record.mef.gtcs.min_gtc)
        inside = [record for record in self.undelivered[:below] if record.mef.gtcs.overlaps(gtcs)]
        parts = [(record.mef.gtcs, f"{record.state.value}: {record.name}") for record in inside]
        return Irregularity(gtcs.min_gtc, gtcs.max_gtc, self._reason(gtcs, parts))

    def overlap(self, gtcs: GtcRange, files: tuple[str, ...], trims: Iterable[Trim]) -> Irregularity:
        """`trims` are those of `files` that the report's counts bear out."""
        parts = []
        for trim in trims:
            own = MefName.parse(trim.name)
            for other in (MefName.parse(each.name) for each in trim.compared if trim.resolves(each.name)):
                if own and other:
                    low, high = (
                        max(own.gtcs.min_gtc, other.gtcs.min_gtc),
                        min(own.gtcs.max_gtc, other.gtcs.max_gtc),
                    )
                    parts.append((GtcRange(low, high), f"trimmed: {trim.reason}"))
        return Irregularity(gtcs.min_gtc, gtcs.max_gtc, self._reason(gtcs, parts), files)

    def _reason(self, gtcs: GtcRange, known: Sequence[tuple[GtcRange, str]]) -> str:
        accepted = [
            (each.gtcs, f"accepted: {each.reason or 'no reason given'}") for each in self.settings.accepted
        ]
        parts = [(run, text) for run, text in (*known, *accepted) if run.overlaps(gtcs)]
        texts = list(dict.fromkeys(text for _, text in parts))
        if not GtcSet(run for run, _ in parts).covers(gtcs):
            texts.insert(0, f"{_UNEXPLAINED} in part" if texts else _UNEXPLAINED)
        return "; ".join(texts)
