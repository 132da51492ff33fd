"""Makes a batch's staged MEFs visible: the meta file, and then the record and the commit of each window."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from mefpub.backend import Staged, StorageError, Visibility
from mefpub.errors import MefpubError, TargetError
from mefpub.formats.lines import Entry
from mefpub.ledger.rows import Evidence, State
from mefpub.publish.books import Books
from mefpub.publish.resolve import Retry, is_refusal, note_failures, settle, was_not_done
from mefpub.publish.select import Candidate
from mefpub.publish.staging import Staging, Start
from mefpub.report.meta import publish_meta
from mefpub.storage.small_files import WriteRefusedError

log = logging.getLogger(__name__)

# On a drained target no more MEFs than this are ever committing, and so no crash leaves more in doubt.
WINDOW = 32

Ready = tuple[Candidate, Staged]


@dataclass
class Unsent:
    """The MEFs of a batch that are known not to have arrived, each with the cause."""

    passing: dict[str, StorageError] = field(default_factory=dict)
    """Another try may work."""
    refused: dict[str, MefpubError] = field(default_factory=dict)
    """Another try may work only if the target has made room."""


def commit_batch(
    books: Books, staging: Staging, start: Start, present: Sequence[Candidate], ready: list[Ready]
) -> Unsent:
    """`present` are on the target already, and need only a meta file."""
    target, unsent = books.target, Unsent()
    is_first = True
    while ready or present:
        window = ready[: _window_size(books)] if ready and target.settings.drained else ready
        try:
            _name_in_meta_file(books, [*present, *(candidate for candidate, _ in ready)])
            books.record_delivered([each.record for each in present], Evidence.SEEN, sent=False)
            present = ()
            _record_committing(books, window, start, ready[len(window) :] if is_first else ())
        except WriteRefusedError as error:
            # Our own staged copies may have filled the disk.
            ready, dropped = ready[: len(ready) // 2], ready[len(ready) // 2 :]
            target.discard([staged for _, staged in dropped])
            unsent.refused.update((staged.name, error) for _, staged in dropped)
            if not ready:
                raise
            continue
        ready, is_first = ready[len(window) :], False
        if not _commit(books, window, unsent) and ready:
            ready = _still_staged(books, staging, start, ready, unsent)
    return unsent


def _window_size(books: Books) -> int:
    open_commits = list(books.ledger.unreported(State.COMMITTING))
    if len(open_commits) >= WINDOW:
        raise TargetError(
            f"{books.target.name}: the commits of {len(open_commits)} MEFs do not end, so no more are "
            f"begun: {open_commits[0].note or 'see `mefpub status`'}"
        )
    return WINDOW - len(open_commits)


def _name_in_meta_file(books: Books, candidates: Sequence[Candidate]) -> None:
    unnamed = sorted(
        (each for each in candidates if each.record.meta is None), key=lambda each: each.file.mef
    )
    if not unnamed:
        return
    entries = [Entry(each.file.mef, each.record.events) for each in unnamed]
    meta = publish_meta(books.target, books.lease.calendar, entries, unnamed[0].file.mtime_ns // 10**9)
    books.tally.meta_files.append(meta.name)
    log.info("%s: %s names %d MEFs", books.target.name, meta.name, len(entries))
    for candidate in unnamed:
        candidate.record.meta, candidate.record.day = meta.name, meta.day


def _record_committing(books: Books, window: Sequence[Ready], start: Start, later: Sequence[Ready]) -> None:
    """The `later` ones are saved as pending, so that they keep their meta file after a failure."""
    if not window:
        return
    records, atomic = [candidate.record for candidate, _ in window], books.target.commits_atomically
    for candidate, _ in (*window, *later):
        record = candidate.record
        record.forced |= record.state is State.RESEND and books.ledger.covers(record.mef.gtcs)
        record.reported, record.note, record.evidence = False, None, None
        record.put_back()
    for record, (_, staged) in zip(records, window, strict=True):
        record.state, record.token, record.atomic = State.COMMITTING, staged.token, atomic
        record.time, record.target_time, record.witness = start.time, start.target_time, start.witness
    try:
        books.advance([*records, *(candidate.record for candidate, _ in later)])
    except MefpubError as error:
        # With no staged copy to show it, only this process knows that nothing was sent.
        is_undone = isinstance(error, WriteRefusedError)
        books.ledger.save([record.put_back() for record in records if is_undone or record.token is None])
        raise


def _commit(books: Books, window: Sequence[Ready], unsent: Unsent) -> bool:
    """One attempt for each, and then a look at those that failed. Whether none did."""
    target, records = books.target, [candidate.record for candidate, _ in window]
    answers = target.commit([staged for _, staged in window])
    failed = [(record, error) for record, error in zip(records, answers, strict=True) if error]
    note_failures(books, failed, is_repeat=False)
    books.record_delivered([record for record, error in zip(records, answers, strict=True) if not error])
    if not failed:
        return True
    is_put = target.backend.visibility is Visibility.PUT
    turned_away = [record for record, error in failed if is_put and was_not_done(error)]
    if turned_away:
        books.advance([record.put_back() for record in turned_away])
        target.discard([Staged(record.name, record.token) for record in turned_away])
    if unknown := [(record, error) for record, error in failed if record.state is State.COMMITTING]:
        # A new connection, so that a request stuck in the old one cannot arrive later.
        target.close()
        anew = {
            record.name: Retry.NEW_COPY
            for record, error in unknown
            if (was_not_done(error) if target.settings.drained else is_refusal(error))
        }
        settle(books, [record for record, _ in unknown], retries=anew)
    for record, error in failed:
        if record.state in (State.PENDING, State.RESEND):
            if is_refusal(error):
                books.tally.failures[record.name] = str(error)
            else:
                unsent.passing[record.name] = error
    return False


def _still_staged(
    books: Books, staging: Staging, start: Start, ready: list[Ready], unsent: Unsent
) -> list[Ready]:
    """After a failure the store may have forgotten its staged copies, whose commits would end in doubt."""
    if start.witness is None:
        return ready
    target, copies = books.target, [staged for _, staged in ready]
    has_witness = staging.check_witness(start.witness)
    found = target.find_staged(copies) if has_witness else [False] * len(copies)
    gone = [staged for staged, is_there in zip(copies, found, strict=True) if not is_there]
    target.discard(gone)
    unsent.passing.update((each.name, StorageError("the store has lost its staged copy")) for each in gone)
    return [each for each, is_there in zip(ready, found, strict=True) if is_there]
