"""Delivers one batch: stage, name in a meta file, record, make visible, report."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from mefpub.backend import AlreadyExistsError, NotFoundError, Staged, StorageError, TransientError, Visibility
from mefpub.errors import MefpubError
from mefpub.formats.groups import in_batches
from mefpub.formats.lines import Entry
from mefpub.publish.books import Books
from mefpub.publish.records import Record, State
from mefpub.publish.scanning import Scanner
from mefpub.publish.settling import is_refusal, settle, unvouch
from mefpub.publish.spool import SpoolFile
from mefpub.publish.staging import Staging
from mefpub.publish.triage import Candidate, Triage
from mefpub.report.meta_files import publish_meta
from mefpub.target.connection import Target

log = logging.getLogger(__name__)

Progress = Callable[[str, int, int], None]

# Keeps a batch well inside `staging_grace`, and a backlog's first files from waiting for its last.
_BATCH_BYTES = 1024**3
# Where a drained store cannot stage, a crash leaves the whole batch in doubt.
_UNSTAGED_BATCH = 32


def send_files(
    books: Books,
    scanner: Scanner,
    folder: Path,
    files: Iterable[SpoolFile],
    *,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Deliver those of a folder's `files` that the target lacks. `stop` ends it between two batches."""
    target = books.target
    total, done = books.ledger.enqueue(files), 0
    triage = Triage(books.ledger, scanner, books.tally)
    queue = batches(books.ledger.queued(folder), target)
    batch, staging = next(queue, []), Staging(books)
    try:
        staging.begin(triage.read_ahead(batch))
        while batch and not (stop and stop.is_set()):
            if progress:
                progress(target.name, done, total)
            following = next(queue, [])
            staging.next_batch(triage.read_ahead(following))
            deliver(books, triage, batch, staging)
            books.lease.keep()
            done += len(batch)
            batch = following
    except Exception:
        # Not on an interrupt, which must end the process at once.
        staging.call_off()
        raise
    staging.call_off()
    if progress and total:
        progress(target.name, done, total)


def batches(files: Iterable[SpoolFile], target: Target) -> Iterator[list[SpoolFile]]:
    most = target.settings.batch_size
    backend = target.backend
    if (
        target.settings.drained
        and backend.visibility is Visibility.PUT
        and not backend.abilities.staged_uploads
    ):
        most = min(most, _UNSTAGED_BATCH)
    return in_batches(files, most, _BATCH_BYTES)


def deliver(books: Books, triage: Triage, files: Sequence[SpoolFile], staging: Staging) -> None:
    """Deliver and report what can be. The rest ends as a finding or a failure in the tally."""
    target = books.target
    attempt = 0
    while again := _attempt(books, triage, files, staging):
        if len(again) == len(files):
            if attempt == target.settings.retries:
                break
            attempt += 1
        target.pause(attempt, next(iter(again.values())))
        files = [file for file in files if file.name in again]
    books.tally.failures.update((name, str(error)) for name, error in again.items())
    books.report()


def _attempt(
    books: Books, triage: Triage, files: Sequence[SpoolFile], staging: Staging
) -> dict[str, StorageError]:
    """Returns the files that are known not to have arrived, and may on another try."""
    target, tally = books.target, books.tally
    batch = triage.sort(files, books.lease.calendar)
    # Staged files are hidden, so they can travel while they are still being checked and counted.
    results, start = staging.stage([candidate.file for candidate in batch.to_send])
    ready: list[tuple[Candidate, Staged]] = []
    for candidate in triage.check(batch.to_send):
        answer = results.pop(candidate.file.name)
        if isinstance(answer, Staged):
            ready.append((candidate, answer))
        else:
            tally.failures[candidate.file.name] = str(answer)
    target.discard([answer for answer in results.values() if isinstance(answer, Staged)])

    _name_in_meta_file(books, [*batch.present, *(candidate for candidate, _ in ready)])
    books.record_delivered([candidate.record for candidate in batch.present], sent=False)
    if not ready:
        return {}
    before = {candidate.file.name: candidate.record.state for candidate, _ in ready}
    for candidate, staged in ready:
        record = candidate.record
        record.state, record.token, record.reported = State.COMMITTING, staged.token, False
        record.time, record.target_time, record.note = start.time, start.target_time, None
    return _commit(
        books, [candidate.record for candidate, _ in ready], [staged for _, staged in ready], before
    )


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


def _commit(
    books: Books, records: Sequence[Record], staged: Sequence[Staged], before: dict[str, State]
) -> dict[str, StorageError]:
    def put_back(unsent: Sequence[Record]) -> None:
        for record in unsent:
            record.state = State.RESEND if before[record.name] is State.RESEND else State.PENDING
        books.ledger.save(unsent)

    try:
        books.advance(records)
    except MefpubError:
        # With no staged copy to show it, only this process knows that nothing was sent.
        put_back([record for record in records if record.token is None])
        raise
    answers = books.target.commit(staged)
    books.record_delivered([record for record, error in zip(records, answers, strict=True) if error is None])

    again: dict[str, StorageError] = {}
    unsent, unknown, unvouched = [], [], []
    for record, error in zip(records, answers, strict=True):
        if error is None:
            continue
        turned_away = isinstance(error, TransientError) and error.refused
        if is_refusal(error):
            books.tally.failures[record.name] = str(error)
        else:
            again[record.name] = error
        if record.token is None and (is_refusal(error) or turned_away):
            unsent.append(record)
        elif not is_refusal(error):
            unknown.append(record)
        if isinstance(error, NotFoundError | AlreadyExistsError):
            unvouched.append(record)
    put_back(unsent)
    unvouch(books.ledger, unvouched)
    if unknown:
        # A new connection, so that a request stuck in the old one cannot arrive later.
        books.target.close()
        settle(books, unknown)
        put_back([record for record in unknown if record.state is State.PENDING])
    return {
        r.name: again[r.name] for r in records if r.name in again and r.state in (State.PENDING, State.RESEND)
    }
