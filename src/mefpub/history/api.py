"""Reads a target's deliveries and its operators' decisions. It takes no lease, and changes nothing."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from mefpub.config.settings import Config
from mefpub.formats.findings import Finding
from mefpub.formats.receipts import Answer, Receipt
from mefpub.formats.wording import counted
from mefpub.history.selection import ALWAYS, Gtcs, Selection, Time, Window
from mefpub.history.timeline import Dated, Timeline, TimeSource, timelines
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.findings import unfinished_resend
from mefpub.ledger.rows import RECALLED, State
from mefpub.ledger.state import StateFolder
from mefpub.publish.dry_run import preview_reconcile
from mefpub.receipts.store import StoredReceipts
from mefpub.storage.attempts import with_attempts
from mefpub.storage.decisions import Decision, DecisionLog, read_decisions
from mefpub.storage.journal import last_mark, read_journal
from mefpub.storage.layout import is_encrypted
from mefpub.storage.lease import choose_zone
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.target import Target

_UNREADABLE = ("unreadable-file", "unreadable-line")


@dataclass(frozen=True, kw_only=True, slots=True)
class PastDelivery:
    name: str
    number: int
    """1 for the MEF's first delivery that is known."""
    time: datetime | None
    time_from: TimeSource | None
    """Only that of a `commit` is exact. The others tell when its batch or its resend began."""
    day: date | None
    """That of the report which lists the MEF."""
    events: int | None
    evidence: str | None
    sha256: str | None
    """Of the MEF before any trimming or encryption."""
    path: str
    sent_sha256: str | None
    """Of the file that the consumer got, which is another if it was trimmed or encrypted."""
    decision: str | None
    """The id of the decision by which it was sent."""
    receipt: str | None
    """`loaded` or `rejected`, with when that was taken in."""
    receipt_time: datetime | None


@dataclass(frozen=True, kw_only=True, slots=True)
class PastDecision:
    id: str
    time: datetime
    who: str
    action: str
    reason: str | None
    selection: str | None
    mefs: tuple[str, ...]
    sent: tuple[str, ...]
    """Those whose delivery by this decision is on record."""


@dataclass(frozen=True, slots=True)
class OpenMef:
    name: str
    state: str


@dataclass(frozen=True, kw_only=True)
class History:
    target: str
    zone: str
    since: datetime | None
    until: datetime | None
    deliveries: tuple[PastDelivery, ...]
    undelivered: tuple[OpenMef, ...]
    """The selected MEFs that are in another state now, such as in doubt."""
    decisions: tuple[PastDecision, ...]
    notes: tuple[str, ...]
    """What is not known, or only roughly."""
    findings: tuple[Finding, ...]


class Known(NamedTuple):
    """What a command that only reads can know of a target."""

    ledger: Ledger
    zone: ZoneInfo
    findings: Sequence[Finding]


def read_history(
    config: Config,
    target: Target,
    names: Sequence[str] = (),
    *,
    gtcs: Gtcs = None,
    since: Time = None,
    until: Time = None,
) -> History:
    """Every delivery and decision, or those of the MEFs that meet all the selectors.

    `since` and `until` are delivery times, in the report zone unless they have one. A MEF that is known
    only by its day is included if that day reaches into the time.
    """
    selection = Selection.of(names, gtcs, since, until)

    def attempt() -> History:
        with known_of(config, target) as (ledger, zone, findings):
            window, log = selection.window(zone, target.clock.time()), read_decisions(target)
            unread: list[date] = []
            lines = timelines(target, ledger, log, selection, window, zone, unread)
            notes = [*time_notes(lines, window), *gap_notes(ledger, window, zone), *unread_notes(unread)]
        found = {line.mef.text for line in lines}
        stored = StoredReceipts(target)
        receipts = stored.of(found)
        if window == ALWAYS:
            notes += (f"nothing is known of {name}" for name in sorted(selection.names - found))
        if unsure := sum(not any(each.is_in(window) for each in line.deliveries) for line in _sent(lines)):
            notes.append(f"{counted(unsure, 'MEF')} with only a day may lie outside these times")
        unfinished = [unfinished_resend(target.name)] if log.unfinished() else []
        return History(
            target=target.name,
            zone=zone.key,
            since=local_time(window.start, zone),
            until=local_time(window.end, zone),
            deliveries=tuple(
                each for line in lines for each in _deliveries(line, receipts.get(line.mef.text), zone)
            ),
            undelivered=tuple(
                OpenMef(line.mef.text, line.record.state.value)
                for line in lines
                if line.record and line.record.state is not State.DELIVERED
            ),
            decisions=tuple(_decisions(log, selection, window, found, zone)),
            notes=tuple(notes),
            findings=(*findings, *log.findings, *stored.findings, *unfinished),
        )

    return with_attempts(target, attempt)


@contextmanager
def known_of(config: Config, target: Target) -> Iterator[Known]:
    """The ledger if it is current, and otherwise a temporary one that is rebuilt from the target."""
    config.require_one_engine()
    state = StateFolder.of(config) if config.state_folder else None
    file, place = state.ledger(target) if state else None, MefPlace(target)
    mark = last_mark(place.lease, read_journal(target, place.lease) if place.is_drained else None)
    with ledger_errors(file or Path()), closing(Ledger.for_reading(file)) as ledger:
        header = ledger.header
        # A running publisher may have gone on since the mark was read.
        is_current = header.continues(mark) or (
            mark and mark.id == header.id and mark.counter < header.counter
        )
        if is_current and not (header.needs_rebuild or header.lacks_evidence):
            yield Known(ledger, choose_zone(target, place.lease, rezone=False), ())
            return
    with preview_reconcile(target, state) as preview:
        findings = [each for each in preview.summary.result().findings if each.kind in _UNREADABLE]
        yield Known(preview.ledger, preview.calendar.zone, findings)


def local_time(instant: float | None, zone: ZoneInfo) -> datetime | None:
    return None if instant is None or math.isinf(instant) else datetime.fromtimestamp(instant // 1, zone)


def time_notes(lines: Sequence[Timeline], window: Window) -> Iterator[str]:
    pruned = {line.mef for line in lines if line.record and line.record.note == RECALLED}
    if pruned:
        yield (
            "beyond ledger_retention, only the reports, seals and decisions tell of "
            f"{counted(len(pruned), 'MEF')}, so a time or a digest may be lacking"
        )
    sources = [line.deliveries[0].source for line in _sent(lines) if line.mef not in pruned]
    cause = "as after a crash, a failover or a lost ledger"
    if count := sources.count("meta file"):
        yield (
            f"the ledger lacks the delivery time of {counted(count, 'MEF')}, {cause}; the meta file's time "
            "stands in, which is when the batch began"
            + (", so an interrupted batch may have ended later" if window != ALWAYS else "")
        )
    if count := sources.count(None):
        yield f"only the day is known of {counted(count, 'MEF')}, {cause} once the meta files are purged"


def gap_notes(ledger: Ledger, window: Window, zone: ZoneInfo) -> Iterator[str]:
    if (end := ledger.header.archived_until) and window.start < end:
        yield (
            f"reports from before {local_time(end, zone):%Y-%m-%d} are archived, and a ledger that was "
            "rebuilt since lacks their MEFs; restore them and run `mefpub report` to see those"
        )


def unread_notes(days: Sequence[date]) -> Iterator[str]:
    if days:
        yield (
            f"the MEFs of {counted(len(days), 'day')} from {days[0]} to {days[-1]} are left out, since they "
            "are beyond ledger_retention and their reports cannot be read; restore those, and run "
            "`mefpub report`"
        )


def _sent(lines: Sequence[Timeline]) -> Iterator[Timeline]:
    return (line for line in lines if line.deliveries)


def _deliveries(line: Timeline, receipt: Receipt | None, zone: ZoneInfo) -> Iterator[PastDelivery]:
    """Each with the consumer's last answer before the next delivery."""
    answers = [each for each in receipt.answers if each.status != "accepted"] if receipt else []
    starts = [-math.inf, *(each.time or math.inf for each in line.deliveries[1:]), math.inf]
    for number, dated in enumerate(line.deliveries, 1):
        own = [each for each in answers if starts[number - 1] <= each.time < starts[number]]
        yield _past(line.mef.text, number, dated, own[-1] if own else None, zone)


def _past(name: str, number: int, dated: Dated, answer: Answer | None, zone: ZoneInfo) -> PastDelivery:
    delivery, path = dated.delivery, dated.delivery.path or name
    return PastDelivery(
        name=name,
        number=number,
        time=local_time(dated.time, zone),
        time_from=dated.source,
        day=delivery.day,
        events=delivery.events,
        evidence=delivery.evidence,
        sha256=delivery.sha256 or (None if is_encrypted(path) else delivery.sent_sha256),
        path=path,
        sent_sha256=delivery.sent_sha256 or (None if is_encrypted(path) else delivery.sha256),
        decision=dated.decision.id if dated.decision else None,
        receipt=answer.status if answer else None,
        receipt_time=local_time(answer.time, zone) if answer else None,
    )


def _decisions(
    log: DecisionLog, selection: Selection, window: Window, found: set[str], zone: ZoneInfo
) -> Iterator[PastDecision]:
    """Those about a MEF that is shown, and those that were made within the window."""

    def is_shown(decision: Decision) -> bool:
        if not found.isdisjoint(decision.mefs):
            return True
        is_about = any(map(selection.has, decision.mefs)) or not (selection.names or selection.gtcs)
        return is_about and decision.time in window

    for decision in filter(is_shown, log.decisions.values()):
        yield PastDecision(
            id=decision.id,
            time=datetime.fromtimestamp(decision.time // 1, zone),
            who=decision.who,
            action=decision.action,
            reason=decision.reason,
            selection=decision.selection,
            mefs=tuple(decision.mefs),
            sent=tuple(name for name, each in log.outcomes[decision.id].items() if each.delivery),
        )
