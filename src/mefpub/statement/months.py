"""The days of a statement, from a month or from two days."""

import calendar
import re
from contextlib import suppress
from datetime import date, timedelta

from mefpub.audit.period import Day, Period, check_period
from mefpub.errors import ConfigError
from mefpub.formats.days import parse_day

_MONTH = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})")


def check_days(month: str | None, first: Day, last: Day) -> None:
    """Raise `ConfigError` for what is wrong whatever today's date is."""
    if month is not None and (first, last) != (None, None):
        raise ConfigError("give either --month, or --from and --to")
    check_period(first, last)
    month_period(month, date.max)


def month_period(month: str | None, today: date) -> Period:
    word = "this" if month is None else str(month).strip().lower()
    if word in ("this", "last"):
        return _whole_month(today.replace(day=1) - timedelta(days=word == "last"))
    if match := _MONTH.fullmatch(word):
        with suppress(ConfigError):
            return _whole_month(parse_day(f"{match[1]}-{match[2]:0>2}-01", today))
    raise ConfigError(f"{month!r} is not a month; write 2026-11, this or last")


def _whole_month(day: date) -> Period:
    return Period(day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1]))
