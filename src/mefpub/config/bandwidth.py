"""The setting `bandwidth`: one limit, or a timetable of them."""

import re
from collections.abc import Mapping
from datetime import time
from itertools import combinations
from typing import NamedTuple

from mefpub.config.schema import parse_size

_DAY = 24 * 60
_BITS = {"kbit": 10**3, "mbit": 10**6, "gbit": 10**9}
_LOWEST = 1000
_EXAMPLE = '{ from = "08:00", to = "20:00", limit = "2.5MB" }'


class TimedLimit(NamedTuple):
    """Bytes a second, from one minute of the day up to another. It may run past midnight."""

    start: int
    end: int
    limit: int

    def applies_at(self, minute: int) -> bool:
        return (minute - self.start) % _DAY < ((self.end - self.start) % _DAY or _DAY)


def timetable(value: object) -> tuple[TimedLimit, ...]:
    if not isinstance(value, list | tuple):
        return (TimedLimit(0, 0, _limit(value)),)
    limits = tuple(map(_timed_limit, value))
    if any(
        one.applies_at(other.start) or other.applies_at(one.start) for one, other in combinations(limits, 2)
    ):
        raise ValueError("has times that overlap; give each time of day one limit")
    return limits


def _timed_limit(entry: object) -> TimedLimit:
    if not isinstance(entry, Mapping) or entry.keys() != {"from", "to", "limit"}:
        raise ValueError(f"each entry of a timetable has from, to and limit, as in {_EXAMPLE}")
    start, end = _minute(entry["from"]), _minute(entry["to"])
    if start == end:
        raise ValueError('has an entry that ends when it starts; a whole day is from "00:00" to "24:00"')
    return TimedLimit(start % _DAY, end % _DAY, _limit(entry["limit"]))


def _minute(value: object) -> int:
    text = value.strftime("%H:%M") if isinstance(value, time) else str(value).strip()
    match = re.fullmatch("([0-9]{1,2}):([0-5][0-9])(?::00)?", text)
    if not match or (minute := int(match[1]) * 60 + int(match[2])) > _DAY:
        raise ValueError('from and to are times of day, such as "08:00" and "20:00"')
    return minute


def _limit(value: object) -> int:
    text = re.sub(r" */ *s(ec)?$", "", str(value).strip())
    if re.search("[0-9 ][KkMmGg]b$", text):
        raise ValueError('could mean bits or bytes; write "20Mbit" or "2.5MB"')
    if bits := re.fullmatch(
        r"([0-9]{1,15}(?:\.[0-9]+)?) *([kmg])(?:bit|bps)", text.replace("Bps", "B").lower()
    ):
        limit = int(float(bits[1]) * _BITS[f"{bits[2]}bit"] / 8)
    else:
        try:
            limit = parse_size(text)
        except ValueError:
            raise ValueError(f'is an amount a second, such as "2.5MB" or "20Mbit", or [{_EXAMPLE}]') from None
    if limit < _LOWEST:
        raise ValueError('must be at least "1KB" a second; for no limit, leave it out')
    return limit
