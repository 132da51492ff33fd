"""Finds rows by their time of delivery, without keeping a publisher from the ledger for long."""

from collections.abc import Callable, Iterator
from datetime import UTC

from mefpub.formats.days import LONGEST_DAY, day_of
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Record

# A reader locks the file for one page only.
_PAGE = 20_000
_END_OF_PAGE = f"SELECT name FROM mefs WHERE name > ? ORDER BY name LIMIT 1 OFFSET {_PAGE}"
_MAY_BE_BETWEEN = """SELECT name FROM mefs WHERE name > ? AND name <= ? AND CASE
    WHEN state != 'delivered' THEN 1
    WHEN evidence = 'answered' THEN coalesce(time >= ? AND time < ?, 1)
    ELSE coalesce(day BETWEEN ? AND ?, 1) END"""
_LAST = "\U0010ffff"


def records_of_time(
    ledger: Ledger, start: float, end: float, wanted: Callable[[str], bool]
) -> Iterator[Record]:
    """The rows with a `wanted` name, but for deliveries that are known to be from another time."""
    days = [day_of(each, UTC).isoformat() for each in (start - LONGEST_DAY, end + LONGEST_DAY)]
    db, after = ledger.connection, ""
    while after != _LAST:
        [(last,)] = db.execute(_END_OF_PAGE, (after,)).fetchall() or [(_LAST,)]
        rows = db.execute(_MAY_BE_BETWEEN, (after, last, start, end, *days)).fetchall()
        yield from ledger.records([name for (name,) in rows if wanted(name)]).values()
        after = last
