"""Which days are due for their first seal."""

from collections.abc import Collection, Iterator
from datetime import date, timedelta

DAY = timedelta(days=1)


def days_from(first: date, last: date) -> Iterator[date]:
    return map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))


def unsealed_days(
    reported: Collection[date], sealed: tuple[date, date] | None, oldest: date, today: date
) -> list[date]:
    """In an order that leaves no hole between the first and last `sealed` days, wherever it is cut short.

    A chain begins with the first report, but not before `oldest`. Once begun, it leaves out no day.
    """
    if not reported and sealed is None:
        return []
    if sealed is None:
        return list(days_from(max(min(reported), oldest), today - DAY))
    first, last = sealed
    earliest = min((day for day in reported if oldest <= day < first), default=first)
    return [*reversed(list(days_from(earliest, first - DAY))), *days_from(last + DAY, today - DAY)]
