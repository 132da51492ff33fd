"""The selectors that `history` and `resend` share. A MEF must meet all that are given."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo

from mefpub.errors import ConfigError
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, parse_range
from mefpub.formats.times import Span, parse_time
from mefpub.verify.mefs import name_at

Time = datetime | date | str | None
Gtcs = GtcRange | int | str | None

_RANGE = re.compile(r"([0-9]{1,20})(?: *(?:[-\u2010-\u2015:]|\.\.|to) *([0-9]{1,20}))?")
_THOUSANDS = re.compile(r"(?<=[0-9])[,_](?=[0-9]{3}(?![0-9]))")
_GTCS_IN_NAME = re.compile("mef_[0-9]+_([0-9]+)_([0-9]+)")
_NAMES_QUOTED = 3


@dataclass(frozen=True, slots=True)
class Window:
    """From `start` up to, but not including, `end`."""

    start: float = -math.inf
    end: float = math.inf

    def __contains__(self, instant: float) -> bool:
        return self.start <= instant < self.end

    def covers(self, other: "Window") -> bool:
        return self.start <= other.start and other.end <= self.end

    def overlaps(self, other: "Window") -> bool:
        return self.start < other.end and other.start < self.end


ALWAYS = Window()


@dataclass(frozen=True, kw_only=True)
class Selection:
    names: frozenset[str]
    gtcs: GtcRange | None
    since: str | None
    until: str | None

    @classmethod
    def of(cls, names: Sequence[str], gtcs: Gtcs, since: Time, until: Time) -> Self:
        given = [names] if isinstance(names, str) else names
        return cls(
            names=frozenset(map(_name, given)), gtcs=_gtcs(gtcs), since=_text(since), until=_text(until)
        )

    @property
    def is_everything(self) -> bool:
        return not self.names and all(each is None for each in (self.gtcs, self.since, self.until))

    def __str__(self) -> str:
        names = sorted(self.names)
        more = [f"and {len(names) - _NAMES_QUOTED:,} more"] if len(names) > _NAMES_QUOTED else []
        options = {"--gtc": self.gtcs, "--since": self.since, "--until": self.until}
        given = (f"{flag} {shlex.quote(str(value))}" for flag, value in options.items() if value)
        return " ".join((*names[:_NAMES_QUOTED], *more, *given))

    def has(self, name: str) -> bool:
        """By name and GTCs alone."""
        if self.names and name not in self.names:
            return False
        if (gtcs := self.gtcs) is None:
            return True
        # It is asked of every row of a ledger, and `MefName.parse` would take most of the time.
        match = _GTCS_IN_NAME.match(name)
        return bool(match and int(match[2]) >= gtcs.min_gtc and int(match[1]) <= gtcs.max_gtc)

    def window(self, zone: ZoneInfo, now: float) -> Window:
        """A day without a time counts whole, at either end."""
        start = -math.inf if self.since is None else parse_time(self.since, zone, now).start
        if self.until is None:
            return Window(start)
        until = parse_time(self.until, zone, now)
        if self.since is not None:
            _check_ends(start, until, zone)
        return Window(start, until.end)


def _check_ends(start: float, until: Span, zone: ZoneInfo) -> None:
    first, last = (datetime.fromtimestamp(each // 1, zone) for each in (start, until.end))
    if start >= until.end:
        raise ConfigError(
            f"--since is {first}, which is not before --until, {last}; a time without a day is today's"
        )
    # Whoever types "yesterday 02:00" and "04:00" may mean two hours, and would send 26 again.
    if until.lacks_day and last - first > timedelta(days=1):
        raise ConfigError(
            f"--until is ambiguous: it has no day, and today's, {last}, is more than a day after "
            f"--since, {first}; give its day too"
        )


def _name(given: str) -> str:
    name = name_at(str(given).strip())
    if not MefName.parse(name):
        hint = "; put a time that has a space in quotes" if re.fullmatch("[0-9:]+|ago|[ap]m", name) else ""
        raise ConfigError(f"{given!r} is not the name of a MEF, such as mef_1681498800_1_100.xml.gz{hint}")
    return name


def _gtcs(given: Gtcs) -> GtcRange | None:
    if given is None:
        return None
    match = _RANGE.fullmatch(_THOUSANDS.sub("", str(given).strip()))
    if not (gtcs := match and parse_range(match[1], match[2] or match[1])):
        raise ConfigError(f"{given!r} is not a range of GTCs; write 801-1500, the lower first, or one GTC")
    return gtcs


def _text(given: Time) -> str | None:
    if isinstance(given, date):
        return given.isoformat()
    if not isinstance(given, str | None):
        raise ConfigError(f"{given!r} is not a time; give a datetime, a date, or text such as '2h ago'")
    return given
