"""Puts together each MEF's deliveries from its row and the recorded decisions, and says when each was."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from mefpub.audit.files import find_metas, read_metas
from mefpub.formats.days import day_of, first_instant
from mefpub.formats.names import MefName, MetaName
from mefpub.formats.ranges import GtcSet
from mefpub.history.sealed import from_seals
from mefpub.history.selection import ALWAYS, Selection, Window
from mefpub.ledger.database import Ledger
from mefpub.ledger.pruned import PrunedDays
from mefpub.ledger.recall import look_up
from mefpub.ledger.rows import Evidence, Record
from mefpub.ledger.search import records_of_time
from mefpub.publish.on_record import delivery_of
from mefpub.storage.decisions import Decision, DecisionLog, Delivery
from mefpub.storage.target import Target

TimeSource = Literal["commit", "meta file", "decision"]


@dataclass(frozen=True, slots=True)
class Dated:
    delivery: Delivery
    decision: Decision | None
    """The one by which it was sent."""
    time: float | None
    source: TimeSource | None
    possible: Window
    """Without a `time`, its report's day."""

    def is_in(self, window: Window) -> bool:
        return window.covers(self.possible) if self.time is None else self.time in window

    def may_be_in(self, window: Window) -> bool:
        return window.overlaps(self.possible) if self.time is None else self.time in window


@dataclass(frozen=True, slots=True)
class Timeline:
    mef: MefName
    record: Record | None
    deliveries: Sequence[Dated]
    """The oldest first."""

    def may_be_in(self, window: Window) -> bool:
        if any(each.may_be_in(window) for each in self.deliveries):
            return True
        # A commit that is in doubt has the time at which its staging began, if any.
        record = self.record
        return bool(record and not self.deliveries and (record.time is None or record.time in window))


def timelines(
    target: Target,
    ledger: Ledger,
    log: DecisionLog,
    selection: Selection,
    window: Window,
    zone: ZoneInfo,
    unread: list[date],
) -> list[Timeline]:
    """Of the selected MEFs that may have been delivered within the window, in GTC order.

    `unread` gets the days of which the ledger has pruned the rows, and the target lacks the report.
    """
    recorded = _recorded(log, selection)
    records = ledger.records([*recorded, *selection.names])
    if not selection.names:
        rows = records_of_time(ledger, window.start, window.end, selection.has)
        records.update((record.name, record) for record in rows)
    days = pruned_days(ledger, selection, window, zone)
    # One that was sent again within the window may be from any day.
    days.update(
        day
        for own in PrunedDays(ledger).days_of(_parsed(recorded.keys() - records.keys())).values()
        for day in own
    )
    old = look_up(target, ledger, days, selection.has, unread)
    records.update((record.name, record) for record in old)
    found = {}
    for name in filter(selection.has, {*recorded, *records}):
        row = delivery_of(records.get(name))
        latest = [(row, log.decisions.get(row.resend or ""))] if row else []
        found[name] = distinct([*recorded.get(name, ()), *latest])
    firsts = {name: known[0][0] for name, known in found.items() if known}
    lacking = {name: each for name, each in firsts.items() if not (each.sha256 or each.sent_sha256)}
    for name, sealed in from_seals(target, lacking).items():
        found[name][0] = sealed, found[name][0][1]
    undated = {name: each for name, known in found.items() for each, _ in known if _needs_meta(each)}
    metas = _MetaTimes(target, undated, zone)
    lines = (
        Timeline(mef, records.get(name), [_dated(name, *each, metas, zone) for each in known])
        for name, known in found.items()
        if (mef := MefName.parse(name))
    )
    return sorted((line for line in lines if line.may_be_in(window)), key=lambda line: line.mef)


def pruned_days(ledger: Ledger, selection: Selection, window: Window, zone: ZoneInfo) -> set[date]:
    """Those whose reports may list a selected MEF that has no row."""
    pruned = PrunedDays(ledger)
    if selection.names:
        lacking = selection.names - ledger.states(list(selection.names)).keys()
        return {day for days in pruned.days_of(_parsed(lacking)).values() for day in days}
    return {
        day
        for day, each in pruned.days.items()
        if each.gtcs.overlaps(selection.gtcs or each.gtcs) and window.overlaps(_whole(day, zone))
    }


def distinct(copies: Iterable[tuple[Delivery, Decision | None]]) -> list[tuple[Delivery, Decision | None]]:
    """One for each delivery, of a MEF's rows as they were over time, perhaps in several ledgers."""
    kept: dict[tuple[str | None, float | None], tuple[Delivery, Decision | None]] = {}
    for delivery, decision in copies:
        key = delivery.resend, delivery.time
        if key in kept:
            # Its evidence may have grown since.
            kept[key] = delivery, kept[key][1] or decision
        elif not _is_repeated(delivery, decision, [each for each, _ in kept.values()]):
            kept[key] = delivery, decision
    deliveries = list(kept.values())
    # The ledger that made the first delivery knows it better than one that only read its report line.
    own = [each for each in deliveries if each[0].evidence == Evidence.ANSWERED and each[1] is None]
    if own and own[0] is not deliveries[0] and (own[0][0].time or 0) < (deliveries[0][0].time or 0):
        deliveries.remove(own[0])
        deliveries[0] = own[0]
    return deliveries


def _is_repeated(delivery: Delivery, decision: Decision | None, earlier: Sequence[Delivery]) -> bool:
    """Another ledger has only learnt of it."""
    if delivery.resend:
        return delivery.evidence != Evidence.ANSWERED and any(e.resend == delivery.resend for e in earlier)
    is_own = delivery.meta is not None and delivery.evidence != Evidence.REPORTED
    return bool(earlier) and not (decision or is_own)


def _recorded(log: DecisionLog, selection: Selection) -> dict[str, list[tuple[Delivery, Decision | None]]]:
    found = defaultdict(list)
    for decision in log.decisions.values():
        outcomes = log.outcomes[decision.id]
        for name in filter(selection.has, decision.mefs):
            if before := decision.mefs[name]:
                found[name].append((before, log.decisions.get(before.resend or "")))
            if name in outcomes and (after := outcomes[name].delivery):
                found[name].append((after, decision))
    return found


def _needs_meta(delivery: Delivery) -> bool:
    return delivery.evidence != Evidence.ANSWERED and not delivery.resend


class _MetaTimes:
    """The mtimes of the meta files that name these MEFs. One is read only if no row has its name."""

    def __init__(self, target: Target, undated: Mapping[str, Delivery], zone: ZoneInfo) -> None:
        fs = target.control.filesystem
        files = sorted(find_metas(fs), key=lambda file: file.mtime_ns) if undated else []
        self._of_meta = {file.name: file.mtime_ns / 1e9 for file in files}
        self._of_mef: dict[tuple[str, date], float] = {}
        unnamed = {name: each.day for name, each in undated.items() if each.meta not in self._of_meta}
        gtcs, days = GtcSet(mef.gtcs for mef in sorted(_parsed(unnamed))), set(unnamed.values())
        wanted = (
            file
            for file in files
            if day_of(file.mtime, zone) in days
            and (meta := MetaName.parse(file.name))
            and gtcs.missing(meta.gtcs) != [meta.gtcs]
        )
        for file, content in read_metas(fs, wanted):
            day = day_of(file.mtime, zone)
            self._of_mef.update(((name, day), self._of_meta[file.name]) for name in content.columns.names)

    def of(self, name: str, delivery: Delivery) -> float | None:
        return self._of_meta.get(delivery.meta or "") or self._of_mef.get((name, delivery.day or date.min))


def _parsed(names: Iterable[str]) -> Iterator[MefName]:
    return filter(None, map(MefName.parse, names))


def _dated(
    name: str, delivery: Delivery, decision: Decision | None, metas: _MetaTimes, zone: ZoneInfo
) -> Dated:
    if delivery.evidence == Evidence.ANSWERED and delivery.time is not None:
        return Dated(delivery, decision, delivery.time, "commit", ALWAYS)
    if decision:
        return Dated(delivery, decision, decision.time, "decision", ALWAYS)
    if not delivery.resend and (time := metas.of(name, delivery)) is not None:
        return Dated(delivery, None, time, "meta file", ALWAYS)
    day = None if delivery.resend else delivery.day
    return Dated(delivery, None, None, None, _whole(day, zone))


def _whole(day: date | None, zone: ZoneInfo) -> Window:
    if day is None or not date.min < day < date.max:
        return ALWAYS
    return Window(first_instant(day, zone), first_instant(day + timedelta(days=1), zone))
