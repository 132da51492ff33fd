"""Checksums of the events that went into MEFs, by which other events under the same GTCs are told."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from isal.isal_zlib import crc32, crc32_combine

from mefpub.backend import Transaction
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.tree.runs import (
    Run,
    events_of,
    gtcs_of,
    joined,
    within,
)

ENGINE_SKEW = 600.0
"""How far the engine's clock may be ahead of ours."""
BLOCK = 100
"""The GTCs in a new fingerprint."""
# A fingerprint may grow to this share of its distance from either end of the sequence, where engines
# begin again. That keeps about a thousand of them for ten billion GTCs.
_SHARE = 20


class Fingerprint(msgspec.Struct, frozen=True, array_like=True):
    """Of the events in a range, one a line. It does not depend on times or on where files end."""

    min_gtc: int
    max_gtc: int
    crc: int
    size: int
    sample: int | None
    """The first GTC that has events. It can be compared when only a part of the range is at hand."""
    sample_crc: int

    @property
    def gtcs(self) -> GtcRange:
        return GtcRange(self.min_gtc, self.max_gtc)

    def agrees_with(self, transaction: Transaction) -> bool | None:
        """None if one transaction does not tell."""
        if transaction.gtc == self.sample:
            return bool(transaction.events) and crc32(joined(transaction.events)) == self.sample_crc
        is_before = self.sample is None or transaction.gtc < self.sample
        return False if is_before and transaction.events else None


def fingerprint(run: Run, data: bytes | None = None) -> Fingerprint:
    """`data` is the run's events as `joined` gives them, if the caller has that."""
    sample = next((each for each in run if each.events), None)
    if sample is None:
        return Fingerprint(run[0].gtc, run[-1].gtc, 0, 0, None, 0)
    data = joined(events_of(run)) if data is None else data
    crc = crc32(b"\n", crc32(data))
    return Fingerprint(run[0].gtc, run[-1].gtc, crc, len(data) + 1, sample.gtc, crc32(joined(sample.events)))


def _merged(first: Fingerprint, second: Fingerprint) -> Fingerprint:
    crc, size = crc32_combine(first.crc, second.crc, second.size), first.size + second.size
    sampled = second if first.sample is None else first
    return Fingerprint(first.min_gtc, second.max_gtc, crc, size, sampled.sample, sampled.sample_crc)


def extend(fingerprints: list[Fingerprint], new: Fingerprint, limit: int = BLOCK) -> None:
    """Merge `new` into the last one if they join up within `limit` GTCs, or else append it."""
    last = fingerprints[-1] if fingerprints else None
    if last and last.max_gtc + 1 == new.min_gtc and new.max_gtc - last.min_gtc < limit:
        fingerprints[-1] = _merged(last, new)
    else:
        fingerprints.append(new)


def thinned(fingerprints: Iterable[Fingerprint]) -> tuple[Fingerprint, ...]:
    """In GTC order, and fewer: neighbours are merged, or the later is dropped if a gap parts them."""
    ordered = sorted(fingerprints, key=lambda each: each.min_gtc)
    kept = ordered[:1]
    for each in ordered[1:]:
        last = kept[-1]
        allowed = min(last.min_gtc - ordered[0].min_gtc, ordered[-1].max_gtc - each.max_gtc) // _SHARE
        if each.min_gtc == last.max_gtc + 1:
            extend(kept, each, allowed)
        elif each.min_gtc > last.max_gtc and each.max_gtc - last.min_gtc >= allowed:
            kept.append(each)
    return tuple(kept)


def overlapping(fingerprints: Sequence[Fingerprint], gtcs: GtcRange) -> Iterator[Fingerprint]:
    at = bisect_left(fingerprints, gtcs.min_gtc, key=lambda each: each.max_gtc)
    while at < len(fingerprints) and fingerprints[at].min_gtc <= gtcs.max_gtc:
        yield fingerprints[at]
        at += 1


class Comparison:
    """Where transactions were found to have the events that were billed, and where others."""

    def __init__(self) -> None:
        self.same = GtcSet()
        self.other = GtcSet()


def compare(fingerprints: Sequence[Fingerprint], runs: Iterable[Run]) -> Comparison:
    found = Comparison()
    partial: Fingerprint | None = None
    for run in runs:
        for known in overlapping(fingerprints, gtcs_of(run)):
            part = within(run, known.gtcs)
            head = part if known.sample is None else within(part, GtcRange(known.min_gtc, known.sample))
            answers = set(map(known.agrees_with, head))
            if False in answers:
                found.other.add(known.gtcs)
            elif True in answers:
                found.same.add(gtcs_of(head))
            if part[0].gtc == known.min_gtc:
                partial = fingerprint(part)
            elif partial and partial.max_gtc + 1 == part[0].gtc:
                partial = _merged(partial, fingerprint(part))
            if partial and partial.gtcs == known.gtcs and known.size:
                (found.same if partial == known else found.other).add(known.gtcs)
    return found
