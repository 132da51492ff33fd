"""Times as an operator types them, in the report zone."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from mefpub.errors import ConfigError
from mefpub.formats.days import day_of, first_instant, parse_day

_FORMS = 'write "2026-11-03 02:00", "2026-11-03", "yesterday 02:00", "2h ago" or "2026-11-03T02:00+01:00"'
_LONGEST = 100
_YEARS = range(1970, 3000)
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}
_MONTHS = "january february march april may june july august september october november december"
_SPAN = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?|an? ) ?([a-z]+) ?")
_CLOCK = (
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))?|(?= ?[ap]m))"
    r" ?(?P<half>[ap]m)? ?(?P<zone>(?:utc|gmt)?[+-][0-9]{1,2}(?::?[0-9]{2})?|z|[a-z]{3,5})?"
)
_DAY_AND_CLOCK = re.compile(rf"(?:(?P<day>.+?)(?:,? at |,? |(?<=[0-9])[t_]))?{_CLOCK}")
_CLOCK_AND_WORD = re.compile(r"(.+) (today|yesterday)")
_NUMERIC_DAY = re.compile(r"([0-9]{1,4})([-/.])([0-9]{1,2})\2([0-9]{1,4})")
_NAMED_DAYS = (
    re.compile(r"(?P<day>[0-9]{1,2})[ -](?P<month>[a-z]{3,9}),?[ -](?P<year>[0-9]{4})"),
    re.compile(r"(?P<month>[a-z]{3,9}) (?P<day>[0-9]{1,2}),? (?P<year>[0-9]{4})"),
)


@dataclass(frozen=True, slots=True)
class Span:
    """What a text stands for, in epoch seconds: an instant, or a whole day up to its `end`."""

    start: float
    end: float
    lacks_day: bool = False
    """It is a time of day alone, which was taken for today's."""


def parse_time(text: str, zone: ZoneInfo, now: float) -> Span:
    words = " ".join(
        re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", text)).lower().split()
    )
    try:
        if len(words) > _LONGEST:
            raise ValueError(f"is too long for a time; {_FORMS}")
        return _parse(words, zone, now)
    except ValueError as error:
        raise ConfigError(f"{text[:_LONGEST]!r} {error}") from None


def _parse(words: str, zone: ZoneInfo, now: float) -> Span:
    if (seconds := _ago(words)) is not None:
        return Span(max(now - seconds, 0), max(now - seconds, 0))
    if swapped := _CLOCK_AND_WORD.fullmatch(words):
        words = f"{swapped[2]} {swapped[1]}"
    match = _DAY_AND_CLOCK.fullmatch(words)
    day = _day((match["day"] or "today") if match else words, day_of(now, zone))
    if not match:
        return Span(first_instant(day, zone), first_instant(day + timedelta(days=1), zone))
    instant = _instant(_wall_time(day, match), match["zone"], zone)
    return Span(instant, instant, lacks_day=not match["day"])


def _ago(words: str) -> float | None:
    if words == "now":
        return 0
    spans = words.removesuffix(" ago")
    parts = _SPAN.findall(spans)
    if not parts or _SPAN.sub("", spans) or any(unit not in _UNITS for _, unit in parts):
        return None
    return sum((1 if amount.startswith("a") else float(amount)) * _UNITS[unit] for amount, unit in parts)


def _day(words: str, today: date) -> date:
    named = next(filter(None, (form.fullmatch(words) for form in _NAMED_DAYS)), None)
    months = [n for n, name in enumerate(_MONTHS.split(), 1) if named and name.startswith(named["month"])]
    if numeric := _NUMERIC_DAY.fullmatch(words):
        readings = _readings(*numeric.group(1, 3, 4))
    elif named and months:
        readings = _dates((int(named["year"]), months[0], int(named["day"])))
    else:
        try:
            readings = [parse_day(words, today)]
        except ConfigError:
            raise ValueError(f"is not a time; {_FORMS}") from None
    if len(readings) > 1:
        raise ValueError(
            f"is ambiguous: the day or the month may be first; write {readings[0]} or {readings[1]}"
        )
    if not readings or readings[0].year not in _YEARS:
        raise ValueError(f"has a date that does not exist, or is not from {_YEARS[0]} to {_YEARS[-1]}")
    return readings[0]


def _readings(first: str, second: str, third: str) -> list[date]:
    if len(first) == 4:
        return _dates((int(first), int(second), int(third)))
    if len(third) < 4:
        raise ValueError("is ambiguous, since its year has no four digits; write a date as 2026-11-03")
    return _dates((int(third), int(first), int(second)), (int(third), int(second), int(first)))


def _dates(*readings: tuple[int, int, int]) -> list[date]:
    found = set()
    for reading in readings:
        try:
            found.add(date(*reading))
        except ValueError:
            continue
    return sorted(found)


def _wall_time(day: date, match: re.Match[str]) -> datetime:
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    second = float((match["second"] or "0").replace(",", "."))
    is_valid = 1 <= hour <= 12 if match["half"] else (hour, minute, second) <= (24, 0, 0)
    if not (is_valid and minute < 60 and second < 60):
        raise ValueError("has a time of day that does not exist; write one from 00:00 to 24:00")
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    return datetime.combine(day, time()) + timedelta(hours=hour, minutes=minute, seconds=second)


def _instant(wall: datetime, given: str | None, zone: ZoneInfo) -> float:
    if given and (fixed := _fixed_zone(given)):
        return wall.replace(tzinfo=fixed).timestamp()
    early, late = (wall.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    before, after = early.isoformat(" "), late.isoformat(" ")
    if early.timestamp() > late.timestamp():
        raise ValueError(
            f"does not exist in {zone.key}, whose clocks skip it for daylight saving time; give a time "
            f'outside that change, or an offset: "{before}" or "{after}"'
        )
    instants = {each.timestamp() for each in (early, late) if given in (None, (each.tzname() or "").lower())}
    if not instants:
        raise ValueError(f"names a zone that is not {zone.key}'s on that day; give an offset, such as +01:00")
    if len(instants) > 1:
        raise ValueError(
            f"is ambiguous in {zone.key}, whose clocks show it twice as daylight saving time ends; "
            f'write "{before}" for the first, or "{after}" for the second'
        )
    return instants.pop()


def _fixed_zone(word: str) -> tzinfo | None:
    if word in ("z", "utc", "gmt"):
        return UTC
    if not (match := re.search(r"([+-])([0-9]{1,2}?):?([0-9]{2})?$", word)):
        return None
    hours, minutes = int(match[2]), int(match[3] or 0)
    if hours > 23 or minutes > 59:
        raise ValueError("has an offset that does not exist; write one such as +01:00")
    return timezone(timedelta(hours=hours, minutes=minutes) * (-1 if match[1] == "-" else 1))
