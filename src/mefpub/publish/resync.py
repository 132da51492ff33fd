"""The full reconcile of a publisher: fence, resolve, bring the reports and the ledger up to date, purge."""

import logging
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

from mefpub.backend import Staged, Visibility
from mefpub.errors import StateError
from mefpub.formats.groups import in_groups
from mefpub.formats.names import ReportName
from mefpub.ledger import rebuild as rebuilding
from mefpub.ledger.rows import State
from mefpub.publish.books import Books
from mefpub.publish.consumer import notice_consumer
from mefpub.publish.full_target import remove_staged
from mefpub.publish.resolve import settle
from mefpub.publish.fence import fence, finish_survey, staged
from mefpub.report.index import Survey
from mefpub.report.reconcile import purge_meta_files, reconcile
from mefpub.storage.journal import read_journal
from mefpub.storage.small_files import WriteRefusedError
from mefpub.storage.target_time import Calendar

log = logging.getLogger(__name__)

# With less free space than this beyond its own size, the cache is left alone and a temporary one is used.
_CACHE_ROOM = 16 * 1024 * 1024


def occasion(calendar: Calendar) -> str:
    """When this changes, a full reconcile is due."""
    return f"{calendar.today} {calendar.zone.key} {len(calendar.former_zones)} {calendar.trusted}"


def resync(books: Books, cache: Path, spool: Path | None, *, afresh: bool, purge: bool, adopt: bool) -> None:
    target, ledger, lease = books.target, books.ledger, books.lease
    notice_consumer(books)
    is_rebuild, journal = ledger.standing.needs_rebuild, books.journal.record
    log.info("%s: %s", target.name, "rebuilding the ledger" if is_rebuild else "reconciling")
    if is_rebuild:
        rebuilding.distrust(target, ledger, journal)
    with _open_survey(books, cache, afresh=afresh or is_rebuild) as survey:
        _sweep(books, survey, can_journal=journal is not None or not is_rebuild)
        if is_rebuild and not journal:
            rebuilding.require_readable(survey, lease.calendar)
        committing = list(ledger.unreported(State.COMMITTING))
        witnesses = {record.witness for record in committing}
        settle(books, committing, is_listed=survey.is_listed)
        rebuilding.disregard_conflicts(ledger, survey, spool)
        unreported, calendar = list(ledger.unreported(State.DELIVERED)), lease.calendar
        survey.hear(rebuilding.testimony(target, ledger, calendar))
        reports = reconcile(survey, calendar, lease, books.tally)
        if reports is not None and target.settings.drained and not adopt:
            _tell_of_restored_lines(books, survey, reports)
        with ledger.transaction():
            rebuilding.learn(ledger, survey, calendar, journal, rebuilding=is_rebuild)
            if reports is not None:
                ledger.save_reports(reports, all_there_are=True)
                ledger.mark_reported(record.name for record in unreported)
            ledger.save_standing(
                replace(
                    ledger.standing,
                    needs_rebuild=False,
                    reconciled_at=target.clock.time(),
                    reconciled_for=occasion(calendar),
                )
            )
        if reports is not None:
            books.announce((record, record.entry) for record in unreported)
        if target.settings.drained and (books.journal.record is None or books.has_forced_commits):
            books.advance([])
        witnesses -= {record.witness for record in ledger.unreported(State.COMMITTING)}
        target.discard([Staged(target.own.witness, token) for token in witnesses])
        if reports is not None and purge:
            purge_meta_files(survey, calendar, lease, books.tally)


def _open_survey(books: Books, cache: Path, *, afresh: bool) -> Survey:
    try:
        size = cache.stat().st_size if cache.exists() else 0
        has_room = shutil.disk_usage(cache.parent).free >= size + _CACHE_ROOM
        if afresh and not has_room:
            cache.unlink(missing_ok=True)
        return Survey(books.target, cache if has_room else None, afresh=afresh)
    except OSError as error:
        raise StateError(f"{error.filename}: cannot be replaced: {error.strerror}") from None


def _sweep(books: Books, survey: Survey, *, can_journal: bool) -> None:
    """Remove every staged copy but those of committing MEFs, so that whoever made them cannot commit."""
    target, own, backend = books.target, books.target.own, books.target.backend
    has_removed = fence(books.lease, survey)
    if target.settings.drained and can_journal:
        _claim_journal(books)
    spared = {t for each in books.ledger.unreported(State.COMMITTING) for t in (each.token, each.witness)}
    stale = [name for name in staged(survey, "mef") if name not in spared]
    stale += (name for name in survey.own_files if own.moved_from(name) == own.journal)
    if own.journal in survey.own_files and not target.settings.drained:
        stale.append(own.journal)
    finish_survey(books.lease, survey, stale, relist=has_removed)
    if target.settings.drained and backend.visibility is Visibility.PUT and backend.abilities.staged_uploads:
        # No listing shows unfinished uploads.
        names = [own.witness, *(sighting.mef for sighting in survey.sightings(unpublished_only=True))]
        if uploads := [upload for upload in target.staged_uploads(names) if upload.token not in spared]:
            books.lease.check()
            target.discard(uploads)


def _claim_journal(books: Books) -> None:
    """No staged copy goes while the journal may still name it, or it would pass for committed."""
    try:
        books.advance([])
    except WriteRefusedError:
        found = read_journal(books.target, books.lease.record)
        if not remove_staged(books.target, books.ledger, found.record if found else None, keep_witness=True):
            raise
        books.advance([])


def _tell_of_restored_lines(books: Books, survey: Survey, reports: list[ReportName]) -> None:
    lines: Counter[ReportName] = Counter()
    for report in reports:
        for due in in_groups(each.mef for each in survey.due(report.day) if not survey.is_listed(each.mef)):
            lines[report] += sum(record.reported for record in books.ledger.records(due).values())
    for report, count in (+lines).items():
        message = (
            f"{count:,} of its lines had gone, and were restored from the ledger; let the consumer take "
            f"only mef_* files, and check the day with `mefpub audit --date {report.day} {books.quoted_name}`"
        )
        books.tally.find("report-restored", str(report), message)
