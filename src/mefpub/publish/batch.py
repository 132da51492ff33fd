"""Delivers a folder's files in batches: select, stage, commit, report."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from mefpub.backend import PermanentError, Staged
from mefpub.formats.groups import in_batches
from mefpub.publish.books import Books
from mefpub.publish.commit import Ready, Unsent, commit_batch
from mefpub.publish.select import Triage
from mefpub.publish.staging import Staging
from mefpub.spool.folder import SpoolFile
from mefpub.spool.scanner import Scanner
from mefpub.storage.target import Target

Progress = Callable[[str, int, int], None]

# Keeps a batch well inside `staging_grace`, and a backlog's first files from waiting for its last.
_BATCH_BYTES = 1024**3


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
    staging.finish()
    if progress and total:
        progress(target.name, done, total)


def batches(files: Iterable[SpoolFile], target: Target) -> Iterator[list[SpoolFile]]:
    return in_batches(files, target.settings.batch_size, _BATCH_BYTES)


def deliver(books: Books, triage: Triage, files: Sequence[SpoolFile], staging: Staging) -> None:
    """Deliver and report what can be. The rest ends as a finding or a failure in the tally."""
    target, tally = books.target, books.tally
    attempt = 0
    while files:
        before = tally.published
        unsent = _attempt(books, triage, files, staging)
        causes = {**unsent.refused, **unsent.passing}
        tally.failures.update((name, str(error)) for name, error in causes.items())
        # What was delivered may have been taken by now, and have made room.
        again = causes if tally.published > before else unsent.passing
        attempt += len(again) == len(files)
        files = [file for file in files if file.name in again and attempt <= target.settings.retries]
        if files:
            target.pause(max(attempt - 1, 0), again[files[0].name])
            for file in files:
                del tally.failures[file.name]
    books.report()
    if books.has_forced_commits:
        books.advance([])


def _attempt(books: Books, triage: Triage, files: Sequence[SpoolFile], staging: Staging) -> Unsent:
    batch = triage.sort(files, books.lease.calendar)
    # Staged files are hidden, so they can travel while they are still being checked and counted.
    answers, start = staging.stage([candidate.file for candidate in batch.to_send])
    ready: list[Ready] = []
    refused = {}
    for candidate in triage.check(batch.to_send):
        answer = answers.pop(candidate.file.name)
        if isinstance(answer, Staged):
            ready.append((candidate, answer))
        elif isinstance(answer, PermanentError):
            refused[candidate.file.name] = answer
        else:
            books.tally.failures[candidate.file.name] = str(answer)
    books.target.discard([answer for answer in answers.values() if isinstance(answer, Staged)])
    unsent = commit_batch(books, staging, start, batch.present, ready)
    unsent.refused.update(refused)
    return unsent
