"""What day it is on a target, and which days are over."""

from dataclasses import dataclass
from datetime import date
from zoneinfo import ZoneInfo

from mefpub.formats.days import day_of, zone_named


@dataclass(frozen=True)
class FormerZone:
    zone: str
    until: int


@dataclass(frozen=True)
class Calendar:
    """The facts about time that decisions on reports depend on."""

    zone: ZoneInfo
    now: float
    trusted: bool
    """The two clocks agree. If not, no day is closed and nothing is purged."""
    former_zones: tuple[FormerZone, ...] = ()

    @property
    def today(self) -> date:
        return self.day_of(self.now)

    def day_of(self, instant: float) -> date:
        return day_of(instant, self.zone)

    def is_over(self, day: date) -> bool:
        return self.trusted and day < self.today

    def former_days(self, instant: float) -> set[date]:
        """The dates that an instant has had under zones that the target has since given up."""
        return {day_of(instant, zone_named(old.zone)) for old in self.former_zones if instant <= old.until}
