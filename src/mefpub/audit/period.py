"""Takes the API's arguments in the forms that the command line takes too."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from zoneinfo import ZoneInfo

from mefpub.audit.lines import Days
from mefpub.errors import ConfigError
from mefpub.formats.days import day_of, parse_day
from mefpub.system.clock import Clock

Day = date | str | None


def check_days(first: Day, last: Day) -> None:
    """Raise `ConfigError` for what is wrong whatever today's date is."""
    days = _parsed(first, date.max), _parsed(last, date.max)
    if not _needs_today(first, last):
        Days(*days)


def days_between(first: Day, last: Day, zone: Callable[[], ZoneInfo], clock: Clock) -> Days:
    check_days(first, last)
    today = day_of(clock.time(), zone()) if _needs_today(first, last) else date.max
    return Days(_parsed(first, today), _parsed(last, today))


def _needs_today(*days: Day) -> bool:
    return any(isinstance(day, str) and day.strip().isalpha() for day in days)


def _parsed(day: object, today: date) -> date | None:
    if day is None or (isinstance(day, date) and not isinstance(day, datetime)):
        return day
    if isinstance(day, str):
        return parse_day(day, today)
    raise ConfigError(f"{day!r} is not a day; give a date, or text such as 2023-04-14 or today")


def whole_number(name: str, value: object, *, least: int) -> int:
    if isinstance(value, str):
        with suppress(ValueError):
            value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise ConfigError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ConfigError(f"{name} must be {least} or more")
    return value
