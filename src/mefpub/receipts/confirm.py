"""Lets receipts resolve the MEFs that are in doubt, and prove the deliveries that are only inferred."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from mefpub.events.scan import Scan
from mefpub.formats.receipts import Receipt
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import CUT_OFF, WAS_DIFFERENT
from mefpub.ledger.rebuild import end_needless_doubts
from mefpub.ledger.receipts import ReceiptTables
from mefpub.ledger.rows import RECALLED, UNPROVED, Evidence, Record, State
from mefpub.publish.reports import report_delivered
from mefpub.publish.session import Session
from mefpub.spool.folder import SpoolFile
from mefpub.storage.decisions import read_decisions
from mefpub.storage.layout import is_encrypted
from mefpub.storage.target import Target


class Counted(NamedTuple):
    """A spool file, read for a row that has no digest."""

    file: SpoolFile
    scan: Scan


def shows_arrival(receipt: Receipt, record: Record) -> bool:
    """Whether the receipt can only be about this row's latest delivery, and about all of the file."""
    if record.note == WAS_DIFFERENT:
        return False
    if record.note == RECALLED and record.digest is None:
        # The file that was delivered had left the spool, and this one may only have its name.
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
    receipts = ReceiptTables(ledger).of(each.name for each in records)
    records = _of_latest_deliveries(target, records, receipts)
    proved = [each for each in records if each.state is State.DELIVERED and each.digest]
    ledger.save([replace(each, evidence=_evidence(receipts[each.name])) for each in proved])
    doubts = [each for each in records if each.state is State.IN_DOUBT]
    if doubts:
        _deliver(session, doubts)
        end_needless_doubts(target, ledger)
        if target.settings.drained:
            session.advance([])
        report_delivered(session)
    return [each.name for each in (*doubts, *proved)]


def _of_latest_deliveries(
    target: Target, records: list[Record], receipts: Mapping[str, Receipt]
) -> list[Record]:
    """Without those whose answers may all be about earlier resends, or about a direct upload's part."""
    resends = Counter[str]()
    if any(record.resend for record in records):
        log = read_decisions(target)
        for decision in log.resends():
            unsent = {name for name, each in log.outcomes[decision.id].items() if each.state == "not sent"}
            resends.update(decision.mefs.keys() - unsent)
    has_parts = any(placement.direct for placement in target.layout.placements)

    def counts(record: Record) -> bool:
        answers = receipts[record.name].answers
        loads = max((each.number for each in answers if each.status != "rejected"), default=0)
        deliveries = loads + (0 if has_parts and not loads else receipts[record.name].rejections)
        return deliveries > resends[record.name]

    return list(filter(counts, records))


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
