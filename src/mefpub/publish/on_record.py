"""Puts an operator's decision on the target before it is carried out, and then what came of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mefpub.errors import ConfigError
from mefpub.ledger.rows import Record, State
from mefpub.publish.session import Session
from mefpub.storage.decisions import Decision, Delivery, Outcome, Outcomes, write_record
from mefpub.storage.layout import unique
from mefpub.system.operator import operator

_LONGEST_REASON = 1000


def checked_reason(reason: str | None) -> str | None:
    """On one line, with single spaces."""
    if reason is None:
        return None
    text = " ".join(reason.encode(errors="replace").decode().split())
    if not text or len(text) > _LONGEST_REASON:
        raise ConfigError(
            f"--reason takes 1 to {_LONGEST_REASON:,} characters that say why, such as a ticket"
        )
    return text


def delivery_of(record: Record | None) -> Delivery | None:
    if record is None or record.state is not State.DELIVERED:
        return None
    return Delivery(
        time=record.time,
        evidence=record.evidence and record.evidence.value,
        events=record.events,
        day=record.day,
        meta=record.meta,
        path=record.path,
        sha256=record.digest.hex() if record.digest else None,
        sent_size=record.sent_size,
        sent_sha256=record.sent_digest.hex() if record.sent_digest else None,
        dropped=record.dropped,
        resend=record.resend,
    )


def new_decision(session: Session, action: str, reason: str | None, names: Sequence[str]) -> Decision:
    known = session.ledger.records(names)
    return Decision(
        id=unique(),
        time=session.target.clock.time(),
        serial=session.ledger.header.decisions + 1,
        who=operator(),
        action=action,
        reason=reason,
        mefs={name: delivery_of(known.get(name)) for name in names},
    )


def record_decision(session: Session, decision: Decision) -> None:
    session.lease.check()
    if write_record(session.target, decision):
        header = session.ledger.header
        session.ledger.save_header(replace(header, decisions=header.decisions + 1))


def record_outcomes(session: Session, decision: Decision, mefs: Mapping[str, Outcome]) -> Outcomes:
    outcomes = Outcomes(decision=decision.id, time=session.target.clock.time(), mefs=mefs)
    if mefs:
        write_record(session.target, outcomes)
    return outcomes


class Recorder:
    """For one run of `recover`, whose attempts must not record one decision twice."""

    def __init__(self, reason: str | None) -> None:
        self._reason = reason
        self._decisions: dict[tuple[str, ...], Decision] = {}

    def record(self, session: Session, action: str, names: Sequence[str]) -> None:
        """Before the rows change."""
        if names:
            decision = new_decision(session, action, self._reason, names)
            record_decision(session, self._decisions.setdefault((action, *names), decision))

    def record_sent(self, session: Session, action: str, names: Sequence[str]) -> None:
        """After the files of a recorded decision were sent, or tried."""
        if names:
            known = session.ledger.records(names).items()
            sent = {name: Outcome("sent", each) for name, record in known if (each := delivery_of(record))}
            record_outcomes(session, self._decisions[action, *names], sent)
