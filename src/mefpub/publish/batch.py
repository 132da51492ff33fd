"""The order of writes for one batch: select, stage, meta file, record, commit, done file, report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mefpub.backend import PermanentError, Staged, StorageError
from mefpub.errors import MefpubError, TargetError
from mefpub.formats.lines import Entry
from mefpub.ledger.findings import CUT_OFF
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.publish.candidates import Candidate, waive_repeated
from mefpub.publish.digests import write_anew, write_digests
from mefpub.publish.done_files import commit_done_files, finish_done_files, stage_done_files
from mefpub.publish.outgoing import commit_files, make_folders, remove_visible
from mefpub.publish.overlaps import cut_at_overlaps
from mefpub.publish.reports import report_delivered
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


class Ready(NamedTuple):
    """A valid MEF that is staged, with its done file if the target has those."""

    record: Record
    staged: Staged
    done: Staged | None = None

    @property
    def copies(self) -> list[Staged]:
        return [self.staged, self.done] if self.done else [self.staged]


@dataclass
class Unsent:
    """The MEFs of a batch that are known not to have arrived, each with the cause."""

    transient: dict[str, MefpubError] = field(default_factory=dict)
    """Another try may work."""
    refused: dict[str, MefpubError] = field(default_factory=dict)
    """Another try may work only if the target has made room."""


def deliver(session: Session, selector: Selector, stager: Stager, files: Sequence[SpoolFile]) -> None:
    """Deliver and report what can be. The rest ends as a finding or a failure in the summary."""
    for part in cut_at_overlaps(session.target, files):
        _deliver(session, selector, stager, part)


def _deliver(session: Session, selector: Selector, stager: Stager, files: Sequence[SpoolFile]) -> None:
    summary, budget = session.summary, session.target.connection.budget()
    while files:
        before = summary.published
        unsent = _send(session, selector, stager, files)
        causes = unsent.refused | unsent.transient
        # What was delivered may have been taken by now, and have made room.
        again = causes if summary.published > before else unsent.transient
        if len(again) < len(files):
            budget.reset()
        files = [file for file in files if file.name in again]
        if files and not budget.retry(again[files[0].name]):
            files = []
        retried = {file.name for file in files}
        summary.failures.update((name, str(error)) for name, error in causes.items() if name not in retried)
    write_digests(session)
    # 7. Report. Only now, since a MEF enters a report only once it has really been published.
    report_delivered(session)
    if session.has_forced_commits:
        session.advance([])


def _send(session: Session, selector: Selector, stager: Stager, files: Sequence[SpoolFile]) -> Unsent:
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
    ready = _with_done_files(session, _ready(session, stager, valid, answers, unsent), unsent)
    stager.start_following()
    files_of = {candidate.file.name: candidate for candidate in valid}
    is_first = True
    while ready or present:
        window = ready[: _window_size(session)] if ready and target.settings.drained else ready
        make_folders(target, (each.staged.name for each in window), session.folders)
        try:
            # 3. The meta file reaches the target before its MEFs do.
            _write_meta_file(session, [*present, *(files_of[each.record.name] for each in ready)])
            session.record_delivered([each.record for each in present], Evidence.SEEN, sent=False)
            present = []
            # 4. Record "committing", in the ledger and then on the target.
            _record_committing(session, window, start, ready[len(window) :] if is_first else ())
        except WriteRefusedError as error:
            # Our own staged copies may have filled the disk, so half of them are removed.
            ready, dropped = ready[: len(ready) // 2], ready[len(ready) // 2 :]
            target.uploads.discard([copy for each in dropped for copy in each.copies])
            unsent.refused.update((each.record.name, error) for each in dropped)
            if not ready:
                raise
            continue
        ready, is_first = ready[len(window) :], False
        # 5. Commit, with one attempt each, and record the answers.
        has_failed = not _commit(session, window, unsent)
        # 6. Commit the done file of each MEF that is now delivered.
        owed = [(r, done) for r, _, done in window if done and r.done and r.state is State.DELIVERED]
        if commit_done_files(session, owed):
            finish_done_files(session)
        if has_failed and ready:
            ready = _still_staged(session, stager, start, ready, unsent)
    return unsent


def _ready(
    session: Session,
    stager: Stager,
    valid: Sequence[Candidate],
    answers: dict[str, Staged | StorageError],
    unsent: Unsent,
) -> list[Ready]:
    """The valid files that are staged. The staged copies of all others are removed."""
    ready = []
    for candidate in valid:
        answer = answers.pop(candidate.file.name)
        if isinstance(answer, Staged):
            stager.describe(candidate.record, answer)
            ready.append(Ready(candidate.record, answer))
        else:
            _note_unstaged(session, candidate.record, answer, unsent)
    session.target.uploads.discard([answer for answer in answers.values() if isinstance(answer, Staged)])
    return ready


def _with_done_files(session: Session, mefs: list[Ready], unsent: Unsent) -> list[Ready]:
    """A MEF whose done file cannot be staged is not sent either."""
    target, staged = session.target, {}
    if not (mefs and target.layout.current.done_file):
        return mefs
    # That of an earlier delivery would be there before its file.
    earlier = target.stat([target.layout.done_path(m.staged.name) or "" for m in mefs if m.record.forced])
    remove_visible(session, [info.name for info in earlier if info])
    waiting = mefs
    while waiting:
        failed = []
        for each, answer in zip(waiting, stage_done_files(session, [m.record for m in waiting]), strict=True):
            if isinstance(answer, Staged):
                staged[each.record.name] = answer
            else:
                failed.append((each, answer))
        # The MEFs may have filled the disk, so half of those that were refused make room for the others.
        refused = [each for each, error in failed if isinstance(error, PermanentError)]
        waiting = refused[: len(refused) // 2]
        again = {each.record.name for each in waiting}
        dropped = [(each, error) for each, error in failed if each.record.name not in again]
        target.uploads.discard([each.staged for each, _ in dropped])
        for each, error in dropped:
            _note_unstaged(session, each.record, error, unsent)
    return [each._replace(done=staged[each.record.name]) for each in mefs if each.record.name in staged]


def _note_unstaged(session: Session, record: Record, error: StorageError, unsent: Unsent) -> None:
    if isinstance(error, PermanentError):
        unsent.refused[record.name] = error
    else:
        session.summary.failures[record.name] = str(error)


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


def _commit(session: Session, window: Sequence[Ready], unsent: Unsent) -> bool:
    """One attempt for each, and then a look at those that failed. Whether none did."""
    target, records = session.target, [each.record for each in window]
    answers = commit_files(target, [each.staged for each in window])
    failed = [(record, error) for record, error in zip(records, answers, strict=True) if error]
    note_failures(session, failed, is_repeat=False)
    session.record_delivered([record for record, error in zip(records, answers, strict=True) if not error])
    if not failed:
        return True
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
    return False


def _still_staged(
    session: Session, stager: Stager, start: Start, ready: list[Ready], unsent: Unsent
) -> list[Ready]:
    """After a failure the store may have forgotten its staged copies, whose commits would end in doubt."""
    if start.witness is None:
        return ready
    target, copies = session.target, [each.staged for each in ready]
    has_witness = stager.check_witness(start.witness)
    found = target.uploads.find(copies) if has_witness else [False] * len(copies)
    gone = [each for each, is_there in zip(ready, found, strict=True) if not is_there]
    target.uploads.discard([copy for each in gone for copy in each.copies])
    unsent.transient.update(
        (each.record.name, StorageError("the store has lost its staged copy")) for each in gone
    )
    return [each for each, is_there in zip(ready, found, strict=True) if is_there]
