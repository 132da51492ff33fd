"""Target against target. Only the lines that some target lacks on their day are looked at one by one."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import chain, permutations
from typing import get_args

from mefpub.errors import MefpubError
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.overlaps.record import read_trims
from mefpub.statement.day_list import DayList, Line, gtcs_of, touches
from mefpub.statement.findings import count_finding, missing_findings
from mefpub.statement.reports import Reports
from mefpub.statement.results import Adjustment, Reason, StatementFinding


@dataclass(eq=False)
class Side:
    """One target in a comparison."""

    reports: Reports
    days: Mapping[date, DayList]
    odd: dict[str, Line] = field(default_factory=dict)
    """Its lines of the period that not every target has alike."""
    outside: dict[str, Line] = field(default_factory=dict)
    """Its lines outside the period, for the odd ones of other targets."""
    absent: dict[str, Reason] = field(default_factory=dict)
    """Why its period lacks each of those."""
    trimmed: dict[str, int] = field(default_factory=dict)
    findings: list[StatementFinding] = field(default_factory=list)
    error: MefpubError | None = None

    @property
    def name(self) -> str:
        return self.reports.target.name

    def line(self, name: str) -> Line | None:
        return self.odd.get(name) or self.outside.get(name)

    def lines(self) -> Iterator[tuple[str, Line]]:
        return chain(self.odd.items(), self.outside.items())

    def untrimmed_events(self, line: Line) -> int:
        return (line.events or 0) + self.trimmed.get(line.name, 0)

    def adjustments(self, base: "Side") -> tuple[Adjustment, ...]:
        """What leads from the totals of `base` to this target's."""
        files, events = Counter[Reason](), Counter[Reason]()
        for name in chain(self.odd, (name for name in base.odd if name not in self.odd)):
            ours, theirs = self.odd.get(name), base.odd.get(name)
            more = _events(ours) - _events(theirs)
            if ours and theirs:
                trimmed = base.trimmed.get(name, 0) - self.trimmed.get(name, 0)
                events["trimmed"] += trimmed
                events["count"] += more - trimmed
            else:
                reason = (base if ours else self).absent.get(name, "missing")
                files[reason] += 1 if ours else -1
                events[reason] += more
        reasons = (reason for reason in get_args(Reason) if files[reason] or events[reason])
        return tuple(Adjustment(reason, files[reason], events[reason]) for reason in reasons)


class Comparison:
    """Making it fills in each side. One that fails meanwhile gets its `error`, and stops no other."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._sides = sides
        self._accepted = GtcSet(each.gtcs for side in sides for each in side.reports.target.settings.accepted)
        self._set_odd_lines()
        self._odd = {name: line for side in reversed(sides) for name, line in side.odd.items()}
        for step in (self._look_outside, self._read_trims, self._compare_counts, self._explain_absences):
            for side in sides:
                try:
                    if not side.error:
                        step(side)
                except MefpubError as error:
                    side.error = error

    def _set_odd_lines(self) -> None:
        for day in sorted({day for side in self._sides for day in side.days}):
            for side, other in permutations(self._sides, 2):
                if day in side.days:
                    lines = side.days[day].not_in(other.days.get(day) or DayList(day))
                    side.odd.update((line.name, line) for line in lines)

    def _look_outside(self, side: Side) -> None:
        excused, lacking = side.reports.target.settings.excused, [n for n in self._odd if n not in side.odd]
        side.absent = {name: "not-expected" for name in lacking if excused.covers(gtcs_of(name))}
        side.outside = side.reports.find(name for name in lacking if name not in side.absent)
        side.absent.update((name, "other-period") for name in side.outside)

    def _read_trims(self, side: Side) -> None:
        lines = {
            name: line
            for name, line in side.lines()
            if any((theirs := each.line(name)) and theirs.events != line.events for each in self._sides)
        }
        target = side.reports.target
        trims = read_trims(target.control.filesystem, target.layout, sorted(lines))
        side.trimmed = {
            name: trim.dropped for name, trim in trims.items() if trim.describes(lines[name].events)
        }

    def _compare_counts(self, side: Side) -> None:
        """Against the first target that has a count for the MEF."""
        for name, line in side.lines():
            if line.events is None:
                continue
            base, theirs = next(
                (each, own) for each in self._sides if (own := each.line(name)) and own.events is not None
            )
            ours, expected = side.untrimmed_events(line), base.untrimmed_events(theirs)
            if ours != expected and not self._accepted.covers(gtcs_of(name)):
                shown = side.odd.get(name) or self._odd[name]
                side.findings.append(count_finding(shown, side.name, ours, base.name, expected))

    def _explain_absences(self, side: Side) -> None:
        """A MEF that was made again from the event files has another name, and perhaps other ends."""
        lacking = [name for name in self._odd if name not in side.odd and name not in side.absent]
        lacking.sort(key=lambda name: gtcs_of(name).min_gtc)
        if not (lacking and side.reports.is_whole):
            return
        covered = side.reports.coverage()
        for run in side.reports.target.settings.excused:
            covered.add(run)
        renamed: dict[Side, list[str]] = defaultdict(list)
        missing: dict[tuple[str, ...], list[Line]] = defaultdict(list)
        for name in lacking:
            owners = [each for each in self._sides if name in each.odd]
            if covered.covers(gtcs_of(name)):
                renamed[owners[0]].append(name)
            else:
                missing[tuple(each.name for each in owners)].append(self._odd[name])
        for names_of_owners, lines in missing.items():
            side.findings += missing_findings(lines, side.name, names_of_owners)
        for owner, names in renamed.items():
            gtcs = GtcSet(map(gtcs_of, names))
            runs = list(gtcs)
            ours, theirs = (_events_by_run(runs, each.reports.touching(gtcs)) for each in (side, owner))
            for name in names:
                run = runs[_run_at(runs, name)]
                if ours[run] == theirs[run] or touches(self._accepted, gtcs_of(name)):
                    side.absent[name] = "other-names"
                else:
                    side.findings += missing_findings([self._odd[name]], side.name, [owner.name])


def _events(line: Line | None) -> int:
    return (line.events or 0) if line else 0


def _run_at(runs: Sequence[GtcRange], name: str) -> int:
    return bisect_left(runs, gtcs_of(name).min_gtc, key=lambda run: run.max_gtc)


def _events_by_run(runs: Sequence[GtcRange], lines: Iterable[Line]) -> Counter[GtcRange]:
    events = Counter[GtcRange]()
    for line in {line.name: line for line in lines}.values():
        events[runs[_run_at(runs, line.name)]] += _events(line)
    return events
