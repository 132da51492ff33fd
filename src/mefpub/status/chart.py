"""The last day's deliveries as bars, for the page and for a terminal."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, tzinfo

from mefpub.formats.wording import counted
from mefpub.ledger.tally import SLOT_SECONDS, Slot

SLOTS = 86400 // SLOT_SECONDS
_BLOCKS = "·▁▂▃▄▅▆▇█"
_HOURS_BETWEEN_TICKS = 4


@dataclass(frozen=True)
class Chart:
    slots: tuple[Slot, ...]
    """Each quarter of an hour, up to the one that has begun."""

    @classmethod
    def of(cls, delivered: Iterable[Slot], now: float) -> "Chart":
        first = (int(now // SLOT_SECONDS) - SLOTS + 1) * SLOT_SECONDS
        files, events = [0] * SLOTS, [0] * SLOTS
        for slot in delivered:
            if 0 <= (at := (slot.start - first) // SLOT_SECONDS) < SLOTS:
                files[at] += slot.files
                events[at] += slot.events
        return cls(tuple(Slot(first + at * SLOT_SECONDS, files[at], events[at]) for at in range(SLOTS)))

    @property
    def total(self) -> str:
        files, events = sum(slot.files for slot in self.slots), sum(slot.events for slot in self.slots)
        return f"{counted(files, 'MEF')} with {counted(events, 'event')}"

    @property
    def peak(self) -> int:
        return max(slot.events for slot in self.slots)

    def heights(self, top: int, slots_per_bar: int = 1) -> list[int]:
        """By events, from 0 to `top`. A bar with any MEF shows, however few its events."""
        bars = [self.slots[at : at + slots_per_bar] for at in range(0, SLOTS, slots_per_bar)]
        events = [sum(slot.events for slot in bar) for bar in bars]
        peak = max(*events, 1)
        return [
            max(round(top * count / peak), any(slot.files for slot in bar))
            for bar, count in zip(bars, events, strict=True)
        ]

    def as_text(self) -> str:
        """A character for each hour."""
        return "".join(_BLOCKS[height] for height in self.heights(len(_BLOCKS) - 1, SLOTS // 24))

    def ticks(self, zone: tzinfo) -> list[tuple[int, str]]:
        """The places of some full hours, away from the two ends."""
        times = ((at, datetime.fromtimestamp(self.slots[at].start, zone)) for at in range(5, SLOTS - 13))
        return [(at, f"{t:%H:%M}") for at, t in times if not (t.minute or t.hour % _HOURS_BETWEEN_TICKS)]
