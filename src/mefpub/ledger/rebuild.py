"""Rebuilds the ledger from the journal, and from an index of the target."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from itertools import chain

from mefpub.errors import TargetError
from mefpub.formats.calendar import Calendar
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MefName, ReportName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import UNKNOWN_FATE, UNREADABLE, WAS_DIFFERENT
from mefpub.ledger.journal import is_unlisted, outline, records_in
from mefpub.ledger.old_lines import OldLines
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.trims import learn_trims
from mefpub.report.index import Delivery, Index
from mefpub.storage.journal import JournalRecord
from mefpub.storage.layout import is_encrypted
from mefpub.storage.target import Target

# A report line does not end these: the spool's copy is still not the one that went out.
_KEPT = (State.DELIVERED, State.CONFLICT, State.RESEND)


def known_deliveries(target: Target, ledger: Ledger, calendar: Calendar) -> Iterator[Delivery]:
    """The ledger's deliveries, but for those whose reports are old enough to be archived.

    Where no consumer takes files, one that was reported and has gone is lost.
    """
    recent = ledger.reported_since(_first_recent_day(target, calendar))
    for record in chain(recent, ledger.unreported(State.DELIVERED)):
        if record.day and not record.done:
            certain = target.settings.drained or not record.reported
            yield Delivery(record.name, record.events, record.day, certain)


def _first_recent_day(target: Target, calendar: Calendar) -> date:
    return calendar.day_of(max(calendar.now - target.settings.meta_retention, 2 * 86400))


def require_readable(target: Target, index: Index, calendar: Calendar) -> None:
    """On a drained target with no journal, only meta files and reports keep a new ledger from resending."""
    old = set(map(str, _archived_reports(target, index, calendar)))
    for finding in index.findings(target.name):
        if finding.kind == "unreadable-file" and finding.file not in old and target.settings.drained:
            raise TargetError(
                f"{finding}; nothing is sent until then, since it may name MEFs that were delivered"
            )


def _archived_reports(target: Target, index: Index, calendar: Calendar) -> list[ReportName]:
    oldest = _first_recent_day(target, calendar)
    reports = map(index.reports.get, index.unreadable())
    return [report for report in reports if report and report.closed and report.day < oldest]


def distrust(target: Target, ledger: Ledger, journal: JournalRecord | None) -> None:
    """Another ledger has been at work, so only the journal says what our open commits came to.

    An operator's old word no longer applies either.
    """
    adopted = records_in(journal, target.clock.time()) if journal else []
    known = ledger.records([record.name for record in adopted])
    may_have_gone_out = _may_have_gone_out(target, journal)
    records = list(ledger.unreported(State.COMMITTING, State.RESEND))
    for record in records:
        was_named = record.state is State.COMMITTING or (record.meta or record.resend) is not None
        # Where and as what it went out, if it did, is the other ledger's to say.
        record.put_back().forget_sent()
        if was_named and may_have_gone_out(record.mef):
            record.state, record.note = State.IN_DOUBT, UNKNOWN_FATE
        else:
            record.state, record.forced, record.resend = State.PENDING, False, None
    records += _follow_done_files(ledger, adopted)
    for record in ledger.unreported(State.IN_DOUBT) if journal else ():
        # The other ledger has ended this doubt, perhaps with a ciphertext of its own. No report will say so.
        if record.forced and record.name not in known:
            record.forget_sent()
            records.append(record)
    adopted = [record for record in adopted if _take_over(record, known.get(record.name))]
    with ledger.transaction():
        ledger.save([*records, *adopted])
        ledger.cover(record.mef.gtcs for record in adopted if record.state is State.DELIVERED)
        if journal:
            _inherit(ledger, *journal.gtcs)
        resending = journal.resending.id if journal and journal.resending else None
        window = [record.name for record in adopted if record.resend]
        ledger.save_header(replace(ledger.header, resending=resending, resend_window=window))


def _follow_done_files(ledger: Ledger, adopted: list[Record]) -> list[Record]:
    """The other ledger may have shown the done files that we owe, or have staged them anew."""
    theirs, records = {record.name: record for record in adopted}, ledger.awaiting_done()
    for record in records:
        other = theirs.get(record.name) or Record(record.name, State.PENDING)
        if record.done_token != other.done_token:
            record.done, record.done_token = other.done or record.done, other.done_token
            record.witness, record.target_time = other.witness, other.target_time
        record.target_time = record.target_time and other.target_time
        if other.state is State.DELIVERED and not other.done:
            record.done = None
    return records


def _take_over(record: Record, own: Record | None) -> bool:
    """Whether the journal's record replaces our own. Of one commit, what either knows against it counts."""
    if own and own.state is State.DELIVERED and not (record.forced or record.resend):
        return False
    if own and record.state is State.IN_DOUBT and (own.state is State.IN_DOUBT or record.resend):
        # What was sent may have been trimmed, and our digest of the spool's file must not pass for its.
        if is_encrypted(record.staged.name) or record.sent_digest in (None, own.digest):
            record.digest, record.size, record.mtime_ns = own.digest, own.size, own.mtime_ns
        record.events, record.meta, record.day = own.events, own.meta, own.day
        record.note = own.note if own.note == WAS_DIFFERENT else record.note
    elif own and own.token and own.token == record.token:
        record.target_time = own.target_time and record.target_time
        record.atomic = own.atomic and record.atomic
        record.note = own.note
    return True


def _inherit(ledger: Ledger, *ranges: GtcRange) -> None:
    header = ledger.header
    runs = outline([*header.inherited_gtcs, *ranges])
    ledger.save_header(replace(header, inherited=[(run.min_gtc, run.max_gtc) for run in runs]))


def _may_have_gone_out(target: Target, journal: JournalRecord | None) -> Callable[[MefName], bool]:
    """Of a MEF that a meta file names, and that is neither on the target nor in a report."""
    gtcs = GtcSet(journal.gtcs if journal else ())
    return lambda mef: target.settings.drained and (journal is None or gtcs.covers(mef.gtcs))


def learn(
    target: Target, ledger: Ledger, index: Index, calendar: Calendar, journal: JournalRecord | None
) -> None:
    """Record what is published, what a meta file only names, and what lies there unnamed."""
    is_rebuild = ledger.header.needs_rebuild
    with ledger.transaction():
        old = OldLines(target, ledger, index, calendar)
        _learn_published(ledger, index, old, target.clock.time())
        learn_trims(target, ledger, index.own_files)
        _learn_named(
            ledger, index, old, calendar, _may_have_gone_out(target, journal) if is_rebuild else None
        )
        end_needless_doubts(target, ledger)
        if not target.settings.drained:
            ledger.forget(State.FOUND)
        elif is_rebuild and journal is None:
            _allow_for_archived_reports(target, ledger, index, calendar)
        for names in in_groups(filter(MefName.parse, index.orphans(target.settings.start_gtc))):
            known = ledger.states(names).keys() | old.unlisted(names)
            ledger.save([Record(name, State.FOUND) for name in names if name not in known])
        ledger.save_header(replace(ledger.header, archived_until=index.archived_until))


def end_needless_doubts(target: Target, ledger: Ledger) -> None:
    """Those of duplicates, and those that only an archived report left and that `start_gtc` now excuses."""
    inherited, start = ledger.header.inherited_gtcs, target.settings.start_gtc or 0
    records = [
        record
        for record in ledger.unreported(State.IN_DOUBT)
        if is_duplicate(target, ledger, record)
        or (record.mef.gtcs.max_gtc < start and is_unlisted(record, inherited))
    ]
    ledger.save([record.put_back() for record in records])


def is_duplicate(target: Target, ledger: Ledger, record: Record) -> bool:
    """Other MEFs have all its GTCs. A forced one may be covered by nothing but its own report line."""
    return target.settings.duplicates == "hold" and not record.forced and ledger.covers(record.mef.gtcs)


def _allow_for_archived_reports(target: Target, ledger: Ledger, index: Index, calendar: Calendar) -> None:
    """They may list any GTCs below those of later reports, or any MEF that was made by their day's end."""
    archived = _archived_reports(target, index, calendar)
    if not archived:
        return
    if runs := ledger.coverage_outline(0):
        _inherit(ledger, GtcRange(0, runs[0].max_gtc))
    last = max(report.day for report in archived)
    if all(report.day <= last for report in index.reports.values()):
        end = ReportName.of(last + timedelta(days=1), calendar.zone).epoch
        ledger.save_header(replace(ledger.header, unlisted_until=end))


def _learn_published(ledger: Ledger, index: Index, old: OldLines, now: float) -> None:
    forced = {record.name for record in ledger.unreported(State.IN_DOUBT, State.COMMITTING) if record.forced}
    # Nothing shows that these differ: a publisher that wakes from a pause sees its successor's ciphertext.
    unreadable = {record.name for record in ledger.unreported(State.CONFLICT) if record.note == UNREADABLE}
    for lines in chain(
        in_groups(chain(index.lines_naming(ledger.open_names()), index.news())), old.unlearnt()
    ):
        known = ledger.states([line.mef for line in lines])
        news = [line for line in lines if known.get(line.mef) != State.DELIVERED]
        gtcs = GtcSet(mef.gtcs for line in news if (mef := MefName.parse(line.mef)))
        news = old.sift(news, known)
        ledger.cover(gtcs)
        # With no size or digest, the spool's copy is compared before it counts as this one.
        records = [
            Record(line.mef, State.DELIVERED, line.events, day=line.day, reported=True, time=now)
            for line in news
            if (known.get(line.mef) not in _KEPT or line.mef in unreadable) and line.mef not in forced
        ]
        for record in records:
            record.evidence = Evidence.REPORTED
        ledger.save(records)
    old.save()


def _learn_named(
    ledger: Ledger,
    index: Index,
    old: OldLines,
    calendar: Calendar,
    is_in_doubt: Callable[[MefName], bool] | None,
) -> None:
    for entries in in_groups(index.meta_entries(unpublished_only=True)):
        known = ledger.records([entry.mef for entry in entries])
        changed, pruned = [], old.unlisted(entry.mef for entry in entries) - known.keys()
        for entry in (entry for entry in entries if entry.mef not in pruned):
            record = known.get(entry.mef) or Record(entry.mef, State.PENDING)
            if record.state in (State.DELIVERED, State.COMMITTING, State.WAIVED):
                continue
            if (
                is_in_doubt
                and record.state not in (State.IN_DOUBT, State.CONFLICT)
                and is_in_doubt(record.mef)
            ):
                record.state, record.note = State.IN_DOUBT, UNKNOWN_FATE
            record.events, record.meta, record.day = (
                entry.events,
                entry.meta,
                calendar.day_of(entry.mtime),
            )
            changed.append(record)
        ledger.save(changed)
