"""Decides which of the selected MEFs go out again. For one reason, a MEF does so once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from mefpub.formats.groups import in_groups
from mefpub.history.selection import Window
from mefpub.history.timeline import Timeline
from mefpub.ledger.findings import finding_for
from mefpub.ledger.rows import Record, State
from mefpub.resend.results import ResentMef, Tally
from mefpub.storage.decisions import DecisionLog, Delivery

STUCK = (State.IN_DOUBT, State.COMMITTING, State.HELD, State.CONFLICT, State.DAMAGED)


def choose(lines: Iterable[Timeline], window: Window, log: DecisionLog, tally: Tally) -> dict[str, Delivery]:
    """Each MEF that is to go, with its latest delivery. The tally gets those that are left out."""
    same = [each.id for each in log.resends() if (each.reason or "").casefold() == _folded(tally.reason)]
    ended = {name for key in same for name, end in log.outcomes[key].items() if end.state != "not sent"}
    chosen = {}
    for line in lines:
        name, record = line.mef.text, line.record
        if record and record.state in STUCK:
            tally.leave_out(name, finding_for(record, tally.target.name))
        elif not (record and line.deliveries and can_go_again(record)):
            continue
        elif record.state is State.DELIVERED and (name in ended or record.resend in same):
            tally.add(ResentMef(name, "sent before", record.events))
        elif any(each.is_in(window) for each in line.deliveries):
            chosen[name] = _latest([each.delivery for each in line.deliveries])
        else:
            tally.has_no_time(line.mef, line.deliveries[0].delivery.day)
    return chosen


def can_go_again(record: Record) -> bool:
    """Its first delivery has ended, report line and all, and nothing of a later one may have arrived."""
    return record.reported if record.state is State.DELIVERED else is_waiting(record)


def is_waiting(record: Record) -> bool:
    return record.state in (State.RESEND, State.PENDING) and record.resend is not None


def absent(names: Iterable[str], tally: Tally) -> list[str]:
    """Those that do not lie on the target any more."""
    gone = []
    for group in in_groups(names):
        for name, info in zip(group, tally.target.stat_mefs(group), strict=True):
            if info:
                tally.is_there(name, info.name)
            else:
                gone.append(name)
    return gone


def _folded(reason: str | None) -> str | None:
    return reason and reason.casefold()


def _latest(deliveries: Sequence[Delivery]) -> Delivery:
    """A ledger that only learnt of it lacks the digest, which an earlier record may have."""
    digest = next((each.sha256 for each in reversed(deliveries) if each.sha256), None)
    last = deliveries[-1]
    return replace(last, sha256=digest) if last.evidence else last
