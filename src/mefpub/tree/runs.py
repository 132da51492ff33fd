"""Runs of transactions, and the arithmetic on their GTCs."""

from collections.abc import Iterable, Sequence

from mefpub.backend import Transaction
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet

Run = Sequence[Transaction]
"""At least one transaction, with consecutive GTCs."""

EVERY_GTC = GtcRange(0, MAX_GTC)


def gtcs_of(run: Run) -> GtcRange:
    return GtcRange(run[0].gtc, run[-1].gtc)


def events_of(transactions: Iterable[Transaction]) -> list[str]:
    return [event for each in transactions for event in each.events]


def joined(events: Iterable[str]) -> bytes:
    """As they stand in a MEF."""
    return "\n".join(events).encode()


def is_run(transactions: Sequence[Transaction]) -> bool:
    first = transactions[0].gtc
    return [each.gtc for each in transactions] == list(range(first, first + len(transactions)))


def within(run: Run, gtcs: GtcRange) -> Run:
    """The part of a run inside a range. It may be empty."""
    first = run[0].gtc
    return run[max(gtcs.min_gtc - first, 0) : max(min(gtcs.max_gtc - first + 1, len(run)), 0)]


def only(gtc: int) -> GtcRange:
    return GtcRange(gtc, gtc)


def touches(ranges: GtcSet, gtcs: GtcRange) -> bool:
    return ranges.missing(gtcs) != [gtcs]


def all_but(ranges: Iterable[GtcRange]) -> list[GtcRange]:
    return GtcSet(ranges).missing(EVERY_GTC)


def highest(ranges: Iterable[GtcRange]) -> int:
    return max((gtcs.max_gtc for gtcs in ranges), default=-1)


def span(ranges: Iterable[GtcRange]) -> GtcRange:
    """From the lowest GTC of some ranges, at least one, to the highest."""
    given = list(ranges)
    return GtcRange(min(each.min_gtc for each in given), highest(given))
