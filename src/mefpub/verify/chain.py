"""Decides whether a target's seals form one chain, and leave out no day."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from mefpub.formats.findings import Finding
from mefpub.seal.document import FileDigest
from mefpub.seal.findings import invalid_finding, missing_finding
from mefpub.seal.names import SealName
from mefpub.seal.schedule import days_from


@dataclass(frozen=True)
class Period:
    first: date = date.min
    last: date = date.max

    def __contains__(self, day: date) -> bool:
        return self.first <= day <= self.last


@dataclass(frozen=True, slots=True)
class Link:
    """What the chain needs of a valid seal."""

    sha256: str
    serial: int
    previous: FileDigest | None
    first_day: date
    is_accepted: bool


class Chain:
    """A seal that an operator's `--accept` made ends the findings about its day's earlier seals."""

    def __init__(
        self, links: Mapping[SealName, Link], invalid: Mapping[SealName, Finding], period: Period, target: str
    ) -> None:
        self._links, self._invalid, self._period, self._target = links, invalid, period, target
        self._accepted = {name.day: name for name in sorted(links) if links[name].is_accepted}
        self._present: dict[date, set[int]] = defaultdict(set)
        for name in (*links, *invalid):
            self._present[name.day].add(name.number)

    def findings(self) -> Iterator[Finding]:
        yield from (finding for name, finding in self._invalid.items() if self._counts(name))
        gone: set[SealName] = set()
        serials: dict[int, SealName] = {}
        for name, link in sorted(self._links.items()):
            twin = serials.setdefault(link.serial, name)
            if twin != name and self._counts(name) and self._counts(twin):
                cause = f"{twin} has the same place in the chain, so one of them is from another"
                yield invalid_finding(name.day, cause, str(name), self._target)
            if finding := self._previous(name, link, gone):
                yield finding
        yield from self._skipped_numbers(gone)
        yield from self._skipped_days({name.day for name in gone})

    def _counts(self, name: SealName) -> bool:
        accepted = self._accepted.get(name.day)
        return name.day in self._period and not (accepted and accepted.number > name.number)

    def _previous(self, name: SealName, link: Link, gone: set[SealName]) -> Finding | None:
        before = link.previous and SealName.parse(link.previous.file)
        if not (before and link.previous) or before in self._invalid or not self._counts(before):
            return None
        # A seal that was made in place of a removed one may have its name.
        if (accepted := self._accepted.get(before.day)) and self._links[accepted].serial >= link.serial:
            return None
        if before not in self._links:
            gone.add(before)
            cause = f"it has been removed, though {name} names it"
            return missing_finding(before.day, cause, str(before), self._target)
        if self._links[before].sha256 != link.previous.sha256:
            return invalid_finding(
                before.day, f"it is not the seal that {name} names", str(before), self._target
            )
        return None

    def _skipped_numbers(self, gone: set[SealName]) -> Iterator[Finding]:
        for name in sorted(self._links):
            before = SealName(name.day, name.number - 1, name.epoch)
            is_skipped = before.number and before.number not in self._present[name.day]
            if is_skipped and before not in gone and self._counts(before):
                yield missing_finding(
                    name.day, f"it has been removed, though {name} follows it", str(before), self._target
                )

    def _skipped_days(self, told: set[date]) -> Iterator[Finding]:
        if not self._links:
            return
        first = max(min(link.first_day for link in self._links.values()), self._period.first)
        days = days_from(first, min(max(self._links).day, self._period.last))
        for is_skipped, run in groupby(days, lambda day: not (self._present.get(day) or day in told)):
            if is_skipped:
                start, *rest = run
                cause = f"the seals from {start} to {rest[-1]} have" if rest else f"the seal of {start} has"
                yield missing_finding(start, f"{cause} been removed", None, self._target)
