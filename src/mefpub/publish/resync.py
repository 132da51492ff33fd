"""The full reconcile of a session: fence, resolve, and bring the reports and the ledger up to date.

Each entry point returns the meta files that have expired, for `purge`.
"""

import logging
import shutil
import sqlite3
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING

from mefpub.backend import Staged, TransientError
from mefpub.errors import StateError
from mefpub.formats.calendar import Calendar
from mefpub.formats.findings import command
from mefpub.formats.groups import in_groups
from mefpub.formats.names import SEAL_PREFIX, ReportName
from mefpub.ledger import rebuild
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Record, State
from mefpub.ledger.unfinished import learn_unfinished
from mefpub.publish.consumer import last_mef_has_gone, notice_consumer
from mefpub.publish.done_files import finish_done_files
from mefpub.publish.fence import fence_all, open_index
from mefpub.publish.meanwhile import Meanwhile, pausing
from mefpub.publish.reports import announce, apply_plan, purge_meta_files, report_delivered, report_if_due
from mefpub.publish.resolve import resolve
from mefpub.publish.session import Session
from mefpub.report.cache import remove_index
from mefpub.report.index import Index
from mefpub.report.purge import Expired, is_expired, plan_purge
from mefpub.report.reconcile import ReconcilePlan, plan_reconcile
from mefpub.storage.risks import risk_findings
from mefpub.storage.target import Target

if TYPE_CHECKING:
    from mefpub.publish.sealing import Correction, Sealing

log = logging.getLogger(__name__)

# With less free space than this beyond its own size, the cache is left alone and a temporary one is used.
_CACHE_ROOM = 16 * 1024 * 1024


def if_needed(session: Session) -> Expired:
    """Before anything is sent. After a pass that finished, only its open commits and lines are left."""
    expired: Expired = []
    if session.needs_resync:
        expired = _reconcile(session, None)
    else:
        resolve(session, list(session.ledger.unreported(State.COMMITTING)))
        report_if_due(session)
    session.last_mef = session.ledger.header.last_mef
    # Sealing waits for `if_due`, so that it never delays a MEF. It may need the meta files.
    return [] if session.seal_key else expired


def afresh(session: Session, correction: "Correction | None" = None) -> Expired:
    """In place of `if_needed`, and reading every meta file and report again."""
    _remove_cache(session)
    return _reconcile(session, _sealing(session, correction))


def if_due(session: Session, meanwhile: Meanwhile | None = None) -> Expired:
    """After the batches: every `reconcile_every`, on a new day, and when something calls for it."""
    target, summary, header = session.target, session.summary, session.ledger.header
    calendar, age = session.lease.calendar, target.clock.time() - header.reconciled_at
    is_due = not session.has_reconciled and (
        not 0 <= age < target.settings.reconcile_every or last_mef_has_gone(session)
    )
    wrote_expired = any(is_expired(meta, calendar.now, target.settings) for meta in summary.meta_files)
    is_due = is_due or wrote_expired or header.reconciled_for != _occasion(calendar)
    if (sealing := _sealing(session)) and not is_due:
        is_late = summary.has_written_closed_report or summary.has_resent
        if not (is_due := session.needs_resync or is_late or sealing.is_due()):
            sealing.repeat_findings()
    if is_due and session.pace.has_waiting:
        # Else a pause might write these lines, which the reconcile would take for lines that had gone.
        report_delivered(session)
    expired = _reconcile(session, sealing, meanwhile) if is_due else []
    summary.add_findings(risk_findings(target))
    return expired


def purge(session: Session, expired: Expired) -> None:
    purge_meta_files(session.lease, expired, session.summary)


def plan_with_ledger(
    target: Target, ledger: Ledger, index: Index, calendar: Calendar, left_out: Container[str] = ()
) -> ReconcilePlan:
    """The reports that the target and the ledger call for together. It writes nothing to the target."""
    index.exclude(record.name for record in ledger.awaiting_done())
    index.look_up(ledger.open_names())
    deliveries = rebuild.known_deliveries(target, ledger, calendar)
    index.add_deliveries(each for each in deliveries if each.mef not in left_out)
    _sift(ledger, index)
    return plan_reconcile(index, calendar, target.name)


def _sealing(session: Session, correction: "Correction | None" = None) -> "Sealing | None":
    if not (session.seal_key or correction):
        return None
    from mefpub.publish.sealing import Sealing

    return Sealing.of(session, correction)


def _reconcile(session: Session, sealing: "Sealing | None", meanwhile: Meanwhile | None = None) -> Expired:
    target, ledger, lease = session.target, session.ledger, session.lease
    notice_consumer(session)
    is_rebuild, journal = ledger.header.needs_rebuild, session.journal.record
    log.info("%s: %s", target.name, "rebuilding the ledger" if is_rebuild else "reconciling")
    if is_rebuild:
        rebuild.distrust(target, ledger, journal)
        _remove_cache(session)
    with _open_cache(session) as index:
        index.also_lists = (SEAL_PREFIX,) if sealing else ()
        began, sent_meanwhile = lease.calendar, meanwhile.sent if meanwhile else set()
        fence_all(session, index, meanwhile)
        index.exclude(sent_meanwhile)
        if is_rebuild and not journal:
            rebuild.require_readable(target, index, lease.calendar)
        witnesses = {record.witness for record in ledger.open_commits()}
        resolve(session, list(ledger.unreported(State.COMMITTING)), is_listed=index.is_listed)
        learn_unfinished(target, ledger, index, lease.calendar, session.spool)
        finish_done_files(session, index.is_listed)
        unreported = [
            record
            for record in ledger.unreported(State.DELIVERED)
            if not (record.done or record.name in sent_meanwhile)
        ]
        # A day that has ended since may lack the lines of what went out meanwhile, so it is not over yet.
        calendar = began if sent_meanwhile else lease.calendar
        with pausing(index, meanwhile):
            plan = plan_with_ledger(target, ledger, index, calendar, sent_meanwhile)
        if sent_meanwhile:
            unreported = _still_unreported(ledger, unreported)
        reports = apply_plan(lease, plan, session.summary)
        # The listing may have missed the start of such a report, or fallen within its replacement.
        busy_from = began.today if sent_meanwhile else date.max
        was_asked = session.is_adopting or (sealing and sealing.correction)
        if reports is not None and target.settings.drained and not was_asked:
            _tell_of_restored_lines(session, index, [each for each in reports if each.day < busy_from])
        with ledger.transaction():
            rebuild.learn(target, ledger, index, plan.calendar, journal)
            if reports is not None:
                _save_reports(ledger, reports, busy_from)
                ledger.mark_reported(record.name for record in unreported)
            now, occasion = target.clock.time(), _occasion(plan.calendar)
            ledger.save_header(
                replace(ledger.header, needs_rebuild=False, reconciled_at=now, reconciled_for=occasion)
            )
        index.mark_learnt(now)
        if reports is not None:
            announce(session, unreported)
        if target.settings.drained and (session.journal.record is None or session.has_forced_commits):
            session.advance([])
        witnesses -= {record.witness for record in ledger.open_commits()}
        target.uploads.discard([Staged(target.layout.witness, token) for token in witnesses])
        session.has_reconciled = True
        if sealing:
            sealing.run(plan)
        with pausing(index, meanwhile):
            return [] if reports is None else plan_purge(index, plan.calendar, target.settings)


def _sift(ledger: Ledger, index: Index) -> None:
    """Set aside the lines that the ledger knows, since nothing is delivered while it learns the others."""

    def undelivered(names: list[str]) -> list[str]:
        states = ledger.states(names)
        return [name for name in names if states.get(name) != State.DELIVERED]

    index.sift(undelivered)
    for report in index.unlearnt(ledger.header.reconciled_at):
        if ledger.reported_on(report.day):
            index.sift_old(report, undelivered)


def _still_unreported(ledger: Ledger, records: list[Record]) -> list[Record]:
    names = ledger.open_names()
    return [record for record in records if record.name in names]


def _save_reports(ledger: Ledger, listed: list[ReportName], busy_from: date) -> None:
    last = ReportName.parse(ledger.last_report() or "")
    ledger.save_reports([last, *listed] if last and last.day >= busy_from else listed, all_there_are=True)


def _occasion(calendar: Calendar) -> str:
    """When this changes, a full reconcile is due."""
    return f"{calendar.today} {calendar.zone.key} {len(calendar.former_zones)} {calendar.trusted}"


def _remove_cache(session: Session) -> None:
    try:
        remove_index(session.state.index(session.target))
    except OSError as error:
        raise StateError(f"{error.filename}: cannot be replaced: {error.strerror}") from None


@contextmanager
def _open_cache(session: Session) -> Iterator[Index]:
    target, cache = session.target, session.state.index(session.target)
    try:
        size = cache.stat().st_size if cache.exists() else 0
        has_room = shutil.disk_usage(cache.parent).free >= size + _CACHE_ROOM
        index = open_index(target, cache if has_room else None)
    except OSError as error:
        raise StateError(f"{error.filename}: cannot be replaced: {error.strerror}") from None
    try:
        with index:
            yield index
    except sqlite3.DatabaseError as error:
        # The index has removed its file. If the damage is the ledger's, the next attempt says so.
        if size and has_room and type(error) is sqlite3.DatabaseError:
            raise TransientError(f"{cache} may be damaged, and is made anew: {error}") from error
        raise


def _tell_of_restored_lines(session: Session, index: Index, reports: list[ReportName]) -> None:
    lines: Counter[ReportName] = Counter()
    for report in reports:
        for due in in_groups(each.mef for each in index.due(report.day) if not index.is_listed(each.mef)):
            lines[report] += sum(record.reported for record in session.ledger.records(due).values())
    for report, count in (+lines).items():
        audit = command("audit", "--date", str(report.day), session.target.name)
        message = (
            f"{count:,} of its lines had gone, and were restored from the ledger; let the consumer take "
            f"only mef_* files, and check the day with {audit}"
        )
        session.summary.find("report-restored", str(report), message)
