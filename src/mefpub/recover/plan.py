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
    operator must settle it first. `publish`: `file` waits in the spool, and reaches past the gap.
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
class Offer:
    """A MEF that exists somewhere."""

    mef: MefName
    source: str


@dataclass(frozen=True, kw_only=True)
class Means:
    """What is known of the missing GTCs. Each field takes precedence over the later ones."""

    unreported: GtcSet
    undecided: Sequence[MefName]
    archived: GtcSet = field(default_factory=GtcSet)
    unnamed: Sequence[Offer]
    """On the target itself, but in no report. Nothing else may be sent for their GTCs."""
    waiting: Sequence[MefName]
    offers: Sequence[Offer]
    """Best first."""
    ungenerated: GtcSet
    stored: GtcSet


def plan_repair(gaps: Sequence[GtcRange], means: Means) -> list[RepairStep]:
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

    for gtcs in means.unreported:
        claim("report", gtcs)
    for mef in means.undecided:
        claim("decide", mef.gtcs, mef)
    for gtcs in means.archived:
        claim("archived", gtcs)
    for offer in means.unnamed:
        claim("send", offer.mef.gtcs, offer.mef, offer.source)
    for mef in means.waiting:
        if not missing.covers(mef.gtcs):
            claim("publish", mef.gtcs, mef)
    free = GtcSet(part for gap in gaps for part in taken.missing(gap))
    for offer in widest_choice([offer for offer in means.offers if free.covers(offer.mef.gtcs)]):
        claim("send", offer.mef.gtcs, offer.mef, offer.source)
    for gtcs in means.ungenerated:
        claim("generate", gtcs)
    for gtcs in means.stored:
        claim("rebuild", gtcs)
    for gtcs in gaps:
        claim("logs", gtcs)
    return sorted(steps, key=lambda step: step.min_gtc)


def widest_choice(offers: Sequence[Offer]) -> list[Offer]:
    """The offers that cover the most GTCs without overlapping. Of equals, the earlier is taken."""
    ordered = sorted(offers, key=lambda offer: offer.mef.gtcs.max_gtc)
    ends = [offer.mef.gtcs.max_gtc for offer in ordered]
    before = [bisect_left(ends, offer.mef.gtcs.min_gtc) for offer in ordered]
    best = [0]
    for offer, earlier in zip(ordered, before, strict=True):
        best.append(max(best[-1], best[earlier] + offer.mef.gtcs.width))
    chosen = []
    at = len(ordered)
    while at:
        if best[at] == best[at - 1]:
            at -= 1
        else:
            chosen.append(ordered[at - 1])
            at = before[at - 1]
    return chosen
