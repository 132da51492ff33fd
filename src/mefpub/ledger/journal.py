"""What a ledger tells the journal, and what another ledger takes from it."""

from collections.abc import Iterable
from dataclasses import replace

from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import CUT_OFF, UNKNOWN_FATE
from mefpub.ledger.rows import Evidence, Header, Record, State
from mefpub.storage.journal import Committing, Delivered, JournalRecord, Resending, Sent

# Older runs of GTCs are given as one range. That can only add doubt, and keeps the journal small.
_MOST_RUNS = 256


def outline(ranges: Iterable[GtcRange]) -> tuple[GtcRange, ...]:
    runs = list(GtcSet(ranges))
    older, newer = runs[:-_MOST_RUNS], runs[-_MOST_RUNS:]
    return (GtcRange(older[0].min_gtc, older[-1].max_gtc), *newer) if older else tuple(newer)


def is_unlisted(record: Record, inherited: GtcSet) -> bool:
    """In doubt only by its GTCs, as it would be for any ledger that has the journal."""
    return record.meta is None and not record.forced and inherited.covers(record.mef.gtcs)


def journal_of(ledger: Ledger) -> JournalRecord:
    header = ledger.header
    inherited = header.inherited_gtcs
    unsure = ledger.unreported(State.FOUND, State.CONFLICT)
    delivered = ledger.unreported_by_meta()
    in_doubt = [record for record in ledger.unreported(State.IN_DOUBT) if not is_unlisted(record, inherited)]
    return JournalRecord(
        ledger=header.mark,
        gtcs=outline([*ledger.coverage_outline(_MOST_RUNS), *inherited, *(r.mef.gtcs for r in unsure)]),
        in_doubt={record.name: record.forced for record in in_doubt},
        committing=tuple(map(_entry, ledger.unreported(State.COMMITTING))),
        delivered=tuple(Delivered(meta, day, events) for (meta, day), events in delivered.items()),
        awaiting_done=tuple(map(_entry, ledger.awaiting_done())),
        sent={record.name: _sent(record) for record in in_doubt if record.path or record.resend},
        resending=Resending(header.resending, _resent(ledger, header)) if header.resending else None,
    )


def _resent(ledger: Ledger, header: Header) -> tuple[Committing, ...]:
    """No report line will show that these went out again."""
    window = ledger.records(header.resend_window).values()
    return tuple(_entry(each) for each in window if each.resend == header.resending and each.reported)


def records_in(journal: JournalRecord, now: float) -> list[Record]:
    records = [
        Record(name, State.DELIVERED, events, group.meta, group.day, time=now)
        for group in journal.delivered
        for name, events in group.events.items()
    ]
    records += map(_record, journal.awaiting_done)
    resent = journal.resending.delivered if journal.resending else ()
    records += (replace(_record(entry), reported=True) for entry in resent)
    for record in records:
        record.state, record.evidence = State.DELIVERED, Evidence.REPORTED
    records += (_in_doubt(name, forced, journal.sent.get(name)) for name, forced in journal.in_doubt.items())
    return [*records, *map(_record, journal.committing)]


def _sent(record: Record) -> Sent:
    size, digest = record.sent_as(record.path) if record.path else (None, None)
    return Sent(record.path, size, digest.hex() if digest else None, record.note == CUT_OFF, record.resend)


def _in_doubt(name: str, forced: bool, sent: Sent | None) -> Record:
    record = Record(name, State.IN_DOUBT, note=UNKNOWN_FATE, forced=forced)
    if sent:
        record.path, record.sent_size, record.resend = sent.path, sent.size, sent.resend
        record.sent_digest = bytes.fromhex(sent.sha256) if sent.sha256 else None
        record.note = CUT_OFF if sent.cut_off else UNKNOWN_FATE
    return record


def _entry(record: Record) -> Committing:
    return Committing(
        name=record.name,
        events=record.events,
        meta=record.meta,
        day=record.day,
        size=record.size,
        sha256=record.digest.hex() if record.digest else None,
        token=record.token,
        witness=record.witness,
        atomic=record.atomic,
        forced=record.forced,
        time=record.time,
        target_time=record.target_time,
        path=record.path,
        sent_size=record.sent_size,
        sent_sha256=record.sent_digest.hex() if record.sent_digest else None,
        done=record.done,
        done_token=record.done_token,
        resend=record.resend,
        dropped=record.dropped,
    )


def _record(entry: Committing) -> Record:
    return Record(
        entry.name,
        State.COMMITTING,
        entry.events,
        entry.meta,
        entry.day,
        size=entry.size,
        digest=bytes.fromhex(entry.sha256) if entry.sha256 else None,
        token=entry.token,
        time=entry.time,
        target_time=entry.target_time,
        witness=entry.witness,
        atomic=entry.atomic,
        forced=entry.forced,
        path=entry.path,
        sent_size=entry.sent_size,
        sent_digest=bytes.fromhex(entry.sent_sha256) if entry.sent_sha256 else None,
        done=entry.done,
        done_token=entry.done_token,
        resend=entry.resend,
        dropped=entry.dropped,
    )
