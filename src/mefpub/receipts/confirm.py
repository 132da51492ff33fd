"""Lets receipts resolve the MEFs that are in doubt, and prove the deliveries that are only inferred."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from mefpub.events.scan import Scan
from mefpub.formats.receipts import Receipt
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import CUT_OFF, WAS_DIFFERENT
from mefpub.ledger.rebuild import end_needless_doubts
from mefpub.ledger.receipts import ReceiptTables
from mefpub.ledger.rows import UNPROVED, Evidence, Record, State
from mefpub.publish.reports import report_delivered
from mefpub.publish.session import Session
from mefpub.spool.folder import SpoolFile
from mefpub.storage.layout import is_encrypted


class Counted(NamedTuple):
    """A spool file, read for a row that has no digest."""

    file: SpoolFile
    scan: Scan


def shows_arrival(receipt: Receipt, record: Record) -> bool:
    """Whether the receipt can only be about this row's latest delivery, and about all of the file."""
    if record.note == WAS_DIFFERENT:
        return False
    if record.forced or record.resend:
        # The name has gone out before, so a first load may be an answer to that.
        return any(
            each.status == "loaded"
            and each.time > (record.time or 0)
            and (
                each.number > 1 or any(e.status == "rejected" and e.time < each.time for e in receipt.answers)
            )
            for each in receipt.answers
        )
    if record.note == CUT_OFF:
        # The consumer may have loaded the part.
        return receipt.confirms(record.events) and receipt.events is not None
    # A rejection shows that the file came, but the spool's copy may still be needed.
    return record.state is State.IN_DOUBT or receipt.confirms(record.events)


def answered(ledger: Ledger, names: Iterable[str]) -> list[Record]:
    """Those of these MEFs that are in doubt or not proved, and whose receipts show that they arrived."""
    receipts = ReceiptTables(ledger).of(names)
    return [
        record
        for record in ledger.records(list(receipts)).values()
        if record.state is State.IN_DOUBT or (record.state is State.DELIVERED and record.evidence in UNPROVED)
        if shows_arrival(receipts[record.name], record)
    ]


def confirm(session: Session, names: Iterable[str], counted: Mapping[str, Counted]) -> list[str]:
    """Returns the MEFs whose evidence is now the receipt."""
    ledger, target = session.ledger, session.target
    records = [_with_content(each, counted.get(each.name)) for each in answered(ledger, names)]
    proved = [each for each in records if each.state is State.DELIVERED and each.digest]
    receipts = ReceiptTables(ledger).of(each.name for each in proved)
    ledger.save([replace(each, evidence=_evidence(receipts[each.name])) for each in proved])
    doubts = [each for each in records if each.state is State.IN_DOUBT]
    if doubts:
        _deliver(session, doubts)
        end_needless_doubts(target, ledger)
        if target.settings.drained:
            session.advance([])
        report_delivered(session)
    return [each.name for each in (*doubts, *proved)]


def _evidence(receipt: Receipt) -> Evidence:
    return Evidence.DECIDED if receipt.is_accepted else Evidence.RECEIPTED


def _with_content(record: Record, counted: Counted | None) -> Record:
    """The spool's file counts as the delivered one if all that is known of that one agrees with it."""
    if record.digest or counted is None or not counted.file.is_unchanged():
        return record
    file, scan = counted
    sent = None if is_encrypted(record.staged.name) else record.sent_digest
    if record.events not in (None, scan.events) or sent not in (None, scan.digest):
        return record
    return replace(record, events=scan.events, digest=scan.digest, size=file.size, mtime_ns=file.mtime_ns)


def _deliver(session: Session, records: list[Record]) -> None:
    target = session.target
    # A staged copy that is still there must never be committed now.
    target.uploads.discard([copy for each in records if each.token for copy in each.copies])
    for record, info in zip(records, target.stat_mefs([each.name for each in records]), strict=True):
        if info and info.name != record.path:
            record.forget_sent()
        record.path = info.name if info else record.path or target.layout.mef_path(record.name)
        record.done = record.done_token = None
        record.day = record.day or session.lease.calendar.today
        session.summary.forget(record.name)
    # Without a digest the spool's copy is not known to be what arrived, and stays to be confirmed.
    session.record_delivered([each for each in records if each.digest], Evidence.RECEIPTED, sent=False)
    session.record_delivered([each for each in records if not each.digest], Evidence.REPORTED, sent=False)
