"""Report days: local dates, their first instants and their spelling."""

import re
from bisect import bisect_left
from datetime import date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from mefpub.errors import ConfigError

# Spelt out because `%b` follows the locale.
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
LONGEST_DAY = 25 * 3600
# A stray mtime can lie outside what `datetime` can express. These leave room for any zone and the next day.
_EARLIEST, _LATEST = -62_000_000_000, 253_000_000_000
_LABEL = re.compile(r"([0-9]{1,2})([A-Za-z]{3})([0-9]{4})")


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(f"{name!r} is not a time zone; use a name such as America/Los_Angeles") from None


def keep_same_time(one: tzinfo, other: tzinfo) -> bool:
    """Whether two zones, such as UTC and Etc/UTC, agree in every week from 2000 to 2050."""
    return all(
        datetime.fromtimestamp(instant, one).utcoffset() == datetime.fromtimestamp(instant, other).utcoffset()
        for instant in range(946_684_800, 2_524_608_000, 7 * 86_400)
    )


def day_of(instant: float, zone: tzinfo) -> date:
    """The local date of an instant. Fractions are cut off, since rounding could cross midnight."""
    return datetime.fromtimestamp(min(max(instant, _EARLIEST), _LATEST) // 1, zone).date()


def first_instant(day: date, zone: tzinfo) -> int:
    """The epoch second at which `day` begins, also where its midnight is missing or doubled."""
    midnight = datetime(day.year, day.month, day.day, tzinfo=zone)
    early, late = sorted(int(midnight.replace(fold=fold).timestamp()) for fold in (0, 1))
    if day_of(early, zone) >= day:
        return early
    # Midnight was skipped, and the day begins at the jump, somewhere between its two readings.
    return early + bisect_left(range(early, late), day, key=lambda instant: day_of(instant, zone))


def day_label(day: date) -> str:
    return f"{day.day:02}{_MONTHS[day.month - 1]}{day.year:04}"


def parse_day_label(text: str) -> date | None:
    match = _LABEL.fullmatch(text)
    try:
        return match and date(int(match[3]), _MONTHS.index(match[2].title()) + 1, int(match[1]))
    except ValueError:
        return None


def parse_day(text: str, today: date) -> date:
    """A date as an operator types it."""
    word = text.strip().lower()
    if word in ("today", "yesterday"):
        return today - timedelta(days=word == "yesterday")
    try:
        day = parse_day_label(word) or date.fromisoformat(word)
    except ValueError:
        day = None
    if day is None or not date.min.year < day.year < date.max.year:
        raise ConfigError(f"{text!r} is not a date; write 2023-04-14, 14Apr2023, today or yesterday")
    return day
