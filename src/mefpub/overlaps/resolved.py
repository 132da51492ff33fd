"""Tells the overlaps that trimming has resolved from the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mefpub.formats.coverage import Overlap
from mefpub.overlaps.record import read_trims, resolving
from mefpub.storage.target import Target


@dataclass(frozen=True, slots=True)
class ResolvedOverlap(Overlap):
    """GTCs that are in several names, whose events the consumer got once."""

    reason: str


def sort_overlaps(
    target: Target, overlaps: Sequence[Overlap], counts: Mapping[str, int | None]
) -> tuple[list[Overlap], list[ResolvedOverlap]]:
    """The open ones and the resolved ones. `counts` has the reported events of each of their MEFs."""
    trims = read_trims(target.control.filesystem, target.layout, counts)
    others, resolved = [], []
    for each in overlaps:
        if found := resolving(trims, {name: counts[name] for name in each.files}):
            reason = "; ".join(trim.reason for trim in found)
            resolved.append(ResolvedOverlap(each.min_gtc, each.max_gtc, each.files, reason))
        else:
            others.append(each)
    return others, resolved
