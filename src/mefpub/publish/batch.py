"""The order of writes for one batch: select, stage, meta file, record, commit, done file, report."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mefpub.backend import StorageError
from mefpub.errors import MefpubError, TargetError
from mefpub.formats.lines import Entry
from mefpub.ledger.findings import CUT_OFF
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.publish.candidates import Candidate, waive_repeated
from mefpub.publish.digests import write_anew, write_digests
from mefpub.publish.done_files import commit_done_files, finish_done_files
from mefpub.publish.outgoing import make_folders
from mefpub.publish.ready import Ready, Unsent, ready_files, still_staged, with_done_files
from mefpub.publish.reports import report_if_due
from mefpub.publish.resolve import is_refused, note_failures, resolve_failures
from mefpub.publish.select import Selector
from mefpub.publish.session import Session
from mefpub.publish.stage import Stager, Start
from mefpub.report.meta import write_meta
from mefpub.spool.folder import SpoolFile
from mefpub.storage.small_files import WriteRefusedError

log = logging.getLogger(__name__)

# On a drained target no more MEFs than this are ever committing, and so no crash leaves more in doubt.
WINDOW = 32
# Finding out whether a store compares versions takes so many round trips, and spares each window one.
_MANY_WINDOWS = 5

Failed = list[tuple[Record, StorageError]]


@dataclass
class Prepared:
    """One try at a batch, as far as it has come."""

    start: Start
    candidates: dict[str, Candidate]
    ready: list[Ready]
    """Not yet recorded as committing."""
    unsent: Unsent
    window: list[Ready] = field(default_factory=list)
    """Recorded as committing, and not yet tried."""


def prepare(session: Session, selector: Selector, stager: Stager, files: Sequence[SpoolFile]) -> Prepared:
    target, unsent = session.target, Unsent()
    # 1. Select. Those that are `present` on the target need only a meta file.
    to_send, present, repeated, trims = selector.select(files, session.lease.calendar)
    # The record of a trim comes before anything that it explains.
    for trim in trims:
        write_anew(session, target.layout.trim(trim.name), trim.encode())
        log.log(logging.INFO if trim.dropped else logging.WARNING, "%s: %s", target.name, trim.reason)
    waive_repeated(session.ledger, session.summary, repeated)
    # 2. Stage. Staged files are hidden, so they can travel while they are still being checked and counted.
    answers, start = stager.stage([candidate.outgoing for candidate in to_send])
    valid = selector.check(to_send)
    ready = with_done_files(session, ready_files(session, stager, valid, answers, unsent), unsent)
    stager.start_following()
    if target.settings.drained and len(ready) > _MANY_WINDOWS * WINDOW:
        session.lease.try_versions()
    batch = Prepared(start, {candidate.file.name: candidate for candidate in valid}, ready, unsent)
    _open_window(session, batch, present, is_first=True)
    return batch


def _open_window(session: Session, batch: Prepared, present: list[Candidate], *, is_first: bool) -> None:
    """Record the next of the ready MEFs as committing. The window is empty if none is left."""
    target, batch.window = session.target, []
    while batch.ready or present:
        ready = batch.ready
        window = ready[: _window_size(session)] if ready and target.settings.drained else ready
        make_folders(target, (each.staged.name for each in window), session.folders)
        try:
            # 3. The meta file reaches the target before its MEFs do.
            _write_meta_file(session, [*present, *(batch.candidates[each.record.name] for each in ready)])
            session.record_delivered([each.record for each in present], Evidence.SEEN, sent=False)
            present = []
            # 4. Record "committing", in the ledger and then on the target.
            _record_committing(session, window, batch.start, ready[len(window) :] if is_first else ())
        except WriteRefusedError as error:
            # Our own staged copies may have filled the disk, so half of them are removed.
            batch.ready, dropped = ready[: len(ready) // 2], ready[len(ready) // 2 :]
            target.uploads.discard([copy for each in dropped for copy in each.copies])
            batch.unsent.refused.update((each.record.name, error) for each in dropped)
            if not batch.ready:
                raise
        else:
            batch.window, batch.ready = window, ready[len(window) :]
            return


def send(session: Session, stager: Stager, batch: Prepared, commit: Callable[[list[Ready]], Failed]) -> None:
    while window := batch.window:
        # 5. Commit, with one attempt each, and record the answers.
        if failed := commit(window):
            _resolve(session, window, failed, batch.unsent)
        # 6. Commit the done file of each MEF that is now delivered.
        owed = [(r, done) for r, _, done in window if done and r.done and r.state is State.DELIVERED]
        if commit_done_files(session, owed):
            finish_done_files(session)
        if failed and batch.ready:
            batch.ready = still_staged(session, stager, batch.start, batch.ready, batch.unsent)
        _open_window(session, batch, [], is_first=False)


def report(session: Session) -> None:
    write_digests(session)
    # 7. Report. Only now, since a MEF enters a report only once it has really been published.
    report_if_due(session)
    if session.has_forced_commits:
        session.advance([])


def _window_size(session: Session) -> int:
    open_commits = session.ledger.open_commits()
    if len(open_commits) >= WINDOW:
        raise TargetError(
            f"{session.target.name}: the commits of {len(open_commits)} MEFs do not end, so no more are "
            f"started: {open_commits[0].note or 'see `mefpub status`'}"
        )
    return WINDOW - len(open_commits)


def _write_meta_file(session: Session, candidates: Sequence[Candidate]) -> None:
    unnamed = sorted(
        (each for each in candidates if not (each.record.meta or each.record.resend)),
        key=lambda each: each.file.mef,
    )
    if not unnamed:
        return
    time = unnamed[0].file.mtime_ns // 10**9
    entries = [Entry(each.file.mef, each.record.events) for each in unnamed]
    meta = write_meta(session.lease.target.writable_filesystem, session.lease.calendar, entries, time)
    session.summary.meta_files.append(meta.name)
    log.info("%s: %s names %d MEFs", session.target.name, meta.name, len(entries))
    for candidate in unnamed:
        candidate.record.meta, candidate.record.day = meta.name, meta.day


def _record_committing(
    session: Session, window: Sequence[Ready], start: Start, later: Sequence[Ready]
) -> None:
    """The `later` ones are saved as pending, so that they keep their meta file after a failure."""
    if not window:
        return
    records, atomic = [each.record for each in window], session.target.commits_atomically
    for record, _, _ in (*window, *later):
        record.forced |= record.state is State.RESEND and session.ledger.covers(record.mef.gtcs)
        record.reported, record.note, record.evidence = False, None, None
        record.put_back()
    for record, staged, done in window:
        record.done, record.done_token = (done.name, done.token) if done else (None, None)
        record.state, record.token, record.atomic = State.COMMITTING, staged.token, atomic
        record.time, record.target_time, record.witness = start.time, start.target_time, start.witness
    try:
        session.advance([*records, *(each.record for each in later)])
    except MefpubError as error:
        # With no staged copy to show it, only this process knows that nothing was sent.
        is_undone = isinstance(error, WriteRefusedError)
        session.ledger.save([record.put_back() for record in records if is_undone or record.token is None])
        raise


def record_answers(
    session: Session, window: Sequence[Ready], answers: Sequence[StorageError | None]
) -> Failed:
    pairs = [(each.record, error) for each, error in zip(window, answers, strict=True)]
    failed = [(record, error) for record, error in pairs if error]
    note_failures(session, failed, is_repeat=False)
    session.record_delivered([record for record, error in pairs if not error])
    return failed


def _resolve(session: Session, window: Sequence[Ready], failed: Failed, unsent: Unsent) -> None:
    """Look at the commits that failed."""
    target, records = session.target, [each.record for each in window]
    # A consumer may have removed a folder that it had emptied.
    session.folders.clear()
    resolve_failures(session, failed)
    if len(failed) == len(window) and all(record.note == CUT_OFF for record in records):
        # Each further window would end in doubt too.
        raise TargetError(f"{target.name}: cannot deliver {records[0].name}: {failed[0][1]}")
    for record, error in failed:
        if record.state in (State.PENDING, State.RESEND):
            if is_refused(error):
                session.summary.failures[record.name] = str(error)
            else:
                unsent.transient[record.name] = error
