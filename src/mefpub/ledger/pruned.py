"""All that a ledger keeps of the deliveries beyond its retention: one line for each report's day."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.database import Ledger


@dataclass(frozen=True, slots=True)
class PrunedDay:
    first_time: int
    last_time: int
    """With `first_time`, the span of the times in its MEFs' names."""
    gtcs: GtcRange
    files: int
    events: int
    """With `files`, the totals of those that have no row."""

    @classmethod
    def of(cls, deliveries: Iterable[tuple[MefName, int | None]]) -> Self:
        mefs, counts = zip(*deliveries, strict=True)
        gtcs = GtcRange(min(mef.gtcs.min_gtc for mef in mefs), max(mef.gtcs.max_gtc for mef in mefs))
        times = [mef.time for mef in mefs]
        return cls(min(times), max(times), gtcs, len(mefs), sum(filter(None, counts)))

    def joined(self, other: "PrunedDay | None") -> Self:
        if other is None:
            return self
        low, high = min(self.gtcs.min_gtc, other.gtcs.min_gtc), max(self.gtcs.max_gtc, other.gtcs.max_gtc)
        return replace(
            self,
            first_time=min(self.first_time, other.first_time),
            last_time=max(self.last_time, other.last_time),
            gtcs=GtcRange(low, high),
            files=self.files + other.files,
            events=self.events + other.events,
        )

    def spans(self, mef: MefName) -> bool:
        return self.first_time <= mef.time <= self.last_time and self.gtcs.overlaps(mef.gtcs)


class PrunedDays:
    """As they were when this was made."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        rows = ledger.connection.execute("SELECT * FROM pruned_days ORDER BY day")
        self.days = {
            date.fromisoformat(day): PrunedDay(
                int(first), int(last), GtcRange(int(low), int(high)), n, int(e)
            )
            for day, first, last, low, high, n, e in rows
        }

    def days_of(self, mefs: Iterable[MefName]) -> dict[MefName, list[date]]:
        """Those that may be pruned deliveries, each with the days whose reports would then list it."""
        if not self.days or not (mefs := list(mefs)):
            return {}
        whole = PrunedDay.of((mef, None) for mef in mefs)
        near = {
            day: each
            for day, each in self.days.items()
            if each.first_time <= whole.last_time and whole.first_time <= each.last_time
            if each.gtcs.overlaps(whole.gtcs)
        }
        covered = GtcSet(self._ledger.coverage(whole.gtcs) if near else ())
        return {
            mef: days
            for mef in mefs
            if covered.covers(mef.gtcs) and (days := [day for day, each in near.items() if each.spans(mef)])
        }

    def among(self, names: Iterable[str]) -> set[str]:
        """The names of those that may be pruned deliveries."""
        return {mef.text for mef in self.days_of(filter(None, map(MefName.parse, names)))}

    def save(self, days: Mapping[date, PrunedDay]) -> None:
        # As text, since the numbers in a name may not fit SQLite's integers.
        rows = [
            (
                str(day),
                *map(str, (d.first_time, d.last_time, d.gtcs.min_gtc, d.gtcs.max_gtc)),
                d.files,
                float(d.events),
            )
            for day, d in days.items()
            if d != self.days.get(day)
        ]
        if rows:
            with self._ledger.transaction():
                self._ledger.connection.executemany(
                    "REPLACE INTO pruned_days VALUES (?, ?, ?, ?, ?, ?, ?)", rows
                )
        self.days.update(days)
