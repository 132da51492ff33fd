"""Writes a target's reports under the lease, and tells the plugins of what they now list."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import date

from mefpub.errors import DamagedFileError
from mefpub.formats.calendar import Calendar
from mefpub.formats.lines import Entry
from mefpub.formats.names import ReportName
from mefpub.ledger.rows import Record, State
from mefpub.publish.done_files import finish_done_files
from mefpub.publish.report_pace import LONGEST_WAIT
from mefpub.publish.session import Session
from mefpub.publish.summary import PassSummary
from mefpub.report.daily import ReportUpdate, ReportWriter
from mefpub.report.reconcile import ReconcilePlan
from mefpub.storage.lease import Lease

_PURGE_GROUP = 2000


def report_if_due(session: Session) -> None:
    """`report_delivered`, unless the lines may wait for the next upload of a large report."""
    pace, today = session.pace, session.lease.calendar.today
    finish_done_files(session)
    is_first = not session.summary.has_reported
    if not (pace.is_early(today, is_first=is_first) and pace.may_hold(session.ledger.unreported_by_day())):
        _report(session)
        return
    if not pace.has_waiting:
        until = session.target.clock.time() + LONGEST_WAIT
        session.ledger.save_header(replace(session.ledger.header, lines_wait_until=until))
        pace.has_waiting = True
    journal = session.journal.record
    if journal and _have_ended(
        session, [each.name for each in (*journal.committing, *journal.awaiting_done)]
    ):
        # No line shows a standby that these commits have ended, and their witness is about to go.
        session.advance([])


def report_delivered(session: Session) -> None:
    """Add each delivered MEF, once it has its done file, to the report of its meta file's day."""
    finish_done_files(session)
    _report(session)


def _have_ended(session: Session, commits: list[str]) -> bool:
    """Whether any of them has."""
    records = session.ledger.records(commits).values()
    return any(each.state is State.DELIVERED and not (each.done or each.reported) for each in records)


def _report(session: Session) -> None:
    ledger, lease = session.ledger, session.lease
    by_day: dict[date, list[Record]] = defaultdict(list)
    for record in ledger.unreported(State.DELIVERED):
        if not record.done:
            by_day[record.day or lease.calendar.today].append(record)
    for day, records in sorted(by_day.items()):
        known = ledger.report_of(day)
        entries = [record.entry for record in records]
        try:
            update = _writer(lease).update(
                _calendar_for(session, day), day, entries, [known] if known else []
            )
        except DamagedFileError as error:
            session.summary.find("unreadable-file", None, str(error))
            if ledger.header.lines_wait_until:
                ledger.save_header(replace(ledger.header, lines_wait_until=0.0))
            continue
        session.pace.note(update, is_first=not session.summary.has_reported)
        _note(session.summary, update)
        with ledger.transaction():
            ledger.save_reports([update.name])
            ledger.mark_reported(record.name for record in records)
            # Not sooner: until the lease was seen again, the meta file may lie in an empty mount point.
            if meta := records[-1].meta:
                ledger.save_header(replace(ledger.header, last_meta=meta, last_mef=records[-1].name))
        announce(session, records)
    session.pace.has_waiting = False


def _calendar_for(session: Session, day: date) -> Calendar:
    """It does not close a day that has a batch on its way, since that batch's report will."""
    calendar = session.lease.calendar
    if calendar.is_over(day) and day in {each.day for each in session.ledger.unreported(State.COMMITTING)}:
        return replace(calendar, trusted=False)
    return calendar


def apply_plan(lease: Lease, plan: ReconcilePlan, summary: PassSummary) -> list[ReportName] | None:
    """Returns the reports' names, or None if one of them could not be brought up to date."""
    summary.add_findings(plan.findings)
    names, is_complete = dict(plan.reports), plan.is_complete
    for day in plan.days:
        try:
            for update in plan.apply(day, _writer(lease)):
                _note(summary, update)
                names[day.day] = update.name
                lease.keep()
        except DamagedFileError as error:
            summary.find("unreadable-file", None, str(error))
            is_complete = False
    return list(names.values()) if is_complete else None


def purge_meta_files(lease: Lease, rounds: Iterable[list[str]], summary: PassSummary) -> None:
    for names in rounds:
        for start in range(0, len(names), _PURGE_GROUP):
            group = names[start : start + _PURGE_GROUP]
            lease.check()
            lease.target.writable_filesystem.rm(group)
            summary.purged += group


def announce(session: Session, reported: Iterable[Record]) -> None:
    target = session.target
    if not target.plugins.has_listeners("mefpub_batch_published"):
        return
    by_meta: dict[str, list[Entry]] = defaultdict(list)
    for record in reported:
        by_meta[record.meta or ""].append(record.entry)
    for meta, entries in by_meta.items():
        batch = tuple(sorted(entries, key=lambda entry: entry.mef))
        target.plugins.notify("mefpub_batch_published", target=target.name, meta_file=meta, entries=batch)


def _writer(lease: Lease) -> ReportWriter:
    target = lease.target
    versioned_guard = lease.check_unless_seen if lease.compares_versions else None
    return ReportWriter(target.writable_filesystem, target.layout, target.name, lease.check, versioned_guard)


def _note(summary: PassSummary, update: ReportUpdate) -> None:
    summary.add_report(update)
    if update.closed:
        name, target = update.name, summary.target
        target.plugins.notify("mefpub_day_closed", target=target.name, day=name.day, report=str(name))
