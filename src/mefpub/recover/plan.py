"""Decides how each part of a gap is to be filled, without ever making an overlap."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet

Action = Literal["report", "decide", "archived", "publish", "send", "generate", "rebuild", "logs"]


@dataclass(frozen=True, slots=True)
class RepairStep:
    """What to do about one run of missing GTCs.

    `report`: its MEFs are delivered, and only lack their lines. `decide`: `file` may have them, and an
    operator must resolve it first. `publish`: `file` waits in the spool, and reaches past the gap.
    `archived`: an old report that is gone may list them, so nothing is sent.
    `send`: `file` is copied from `source`. `generate`: the event files have them, and no MEF was made
    yet. `rebuild`: a MEF is made again from the event files. `logs`: only the transaction logs have them.
    """

    action: Action
    min_gtc: int
    max_gtc: int
    file: str | None = None
    source: str | None = None
    """`spool`, or a target's name."""

    @property
    def gtcs(self) -> GtcRange:
        return GtcRange(self.min_gtc, self.max_gtc)


@dataclass(frozen=True, slots=True)
class Copy:
    """A MEF, and the spool or target that has it."""

    mef: MefName
    source: str


@dataclass(frozen=True, kw_only=True)
class Available:
    """Where the missing GTCs can be had. Each field takes precedence over the later ones."""

    unreported: GtcSet
    undecided: Sequence[MefName]
    archived: GtcSet = field(default_factory=GtcSet)
    unnamed: Sequence[Copy]
    """On the target itself, but in no report. Nothing else may be sent for their GTCs."""
    waiting: Sequence[MefName]
    copies: Sequence[Copy]
    """Best first."""
    ungenerated: GtcSet
    stored: GtcSet


def plan_repair(gaps: Sequence[GtcRange], available: Available) -> list[RepairStep]:
    """Steps that cover each GTC of the gaps exactly once, in GTC order."""
    steps: list[RepairStep] = []
    missing, taken = GtcSet(gaps), GtcSet()

    def claim(action: Action, gtcs: GtcRange, file: MefName | None = None, source: str | None = None) -> None:
        for inside in GtcSet(missing.missing(gtcs)).missing(gtcs):
            for part in taken.missing(inside):
                steps.append(
                    RepairStep(action, part.min_gtc, part.max_gtc, file.text if file else None, source)
                )
                taken.add(part)

    for gtcs in available.unreported:
        claim("report", gtcs)
    for mef in available.undecided:
        claim("decide", mef.gtcs, mef)
    for gtcs in available.archived:
        claim("archived", gtcs)
    for copy in available.unnamed:
        claim("send", copy.mef.gtcs, copy.mef, copy.source)
    for mef in available.waiting:
        if not missing.covers(mef.gtcs):
            claim("publish", mef.gtcs, mef)
    free = GtcSet(part for gap in gaps for part in taken.missing(gap))
    for copy in widest_choice([copy for copy in available.copies if free.covers(copy.mef.gtcs)]):
        claim("send", copy.mef.gtcs, copy.mef, copy.source)
    for gtcs in available.ungenerated:
        claim("generate", gtcs)
    for gtcs in available.stored:
        claim("rebuild", gtcs)
    for gtcs in gaps:
        claim("logs", gtcs)
    return sorted(steps, key=lambda step: step.min_gtc)


def widest_choice(copies: Sequence[Copy]) -> list[Copy]:
    """The copies that cover the most GTCs without overlapping. Of equals, the earlier is taken."""
    ordered = sorted(copies, key=lambda copy: copy.mef.gtcs.max_gtc)
    ends = [copy.mef.gtcs.max_gtc for copy in ordered]
    before = [bisect_left(ends, copy.mef.gtcs.min_gtc) for copy in ordered]
    best = [0]
    for copy, earlier in zip(ordered, before, strict=True):
        best.append(max(best[-1], best[earlier] + copy.mef.gtcs.width))
    chosen = []
    at = len(ordered)
    while at:
        if best[at] == best[at - 1]:
            at -= 1
        else:
            chosen.append(ordered[at - 1])
            at = before[at - 1]
    return chosen
