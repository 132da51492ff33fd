"""The days that an audit shows, given as dates or as the command line takes them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

from mefpub.errors import ConfigError
from mefpub.formats.days import day_of, parse_day
from mefpub.system.clock import Clock

Day = date | str | None


@dataclass(frozen=True, slots=True)
class Period:
    """The days that were asked for. An end that is None is open."""

    first: date | None = None
    last: date | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise ConfigError(f"the first day, {self.first}, is after the last, {self.last}; swap them")

    def __contains__(self, day: date | None) -> bool:
        if day is None:
            return not (self.first or self.last)
        return (self.first or day) <= day <= (self.last or day)

    def without(self, reported: Iterable[date | None]) -> list[tuple[date, date]]:
        """The runs of these days that have no report. An open end stops at the outermost report."""
        ends = [day for day in (self.first, self.last) if day]
        if not ends:
            return []
        present = {day for day in reported if day and day in self}
        low, high = min([*ends, *present]), max([*ends, *present])
        marks = [low.toordinal() - 1, *sorted(day.toordinal() for day in present), high.toordinal() + 1]
        return [
            (date.fromordinal(before + 1), date.fromordinal(after - 1))
            for before, after in pairwise(marks)
            if after - before > 1
        ]


ALL_DAYS = Period()


def check_period(first: Day, last: Day) -> None:
    """Raise `ConfigError` for what is wrong whatever today's date is."""
    days = _parsed(first, date.max), _parsed(last, date.max)
    if not _needs_today(first, last):
        Period(*days)


def period_of(first: Day, last: Day, zone: Callable[[], ZoneInfo], clock: Clock) -> Period:
    check_period(first, last)
    today = day_of(clock.time(), zone()) if _needs_today(first, last) else date.max
    return Period(_parsed(first, today), _parsed(last, today))


def _needs_today(*days: Day) -> bool:
    return any(isinstance(day, str) and day.strip().isalpha() for day in days)


def _parsed(day: object, today: date) -> date | None:
    if day is None or (isinstance(day, date) and not isinstance(day, datetime)):
        return day
    if isinstance(day, str):
        return parse_day(day, today)
    raise ConfigError(f"{day!r} is not a day; give a date, or text such as 2023-04-14 or today")
