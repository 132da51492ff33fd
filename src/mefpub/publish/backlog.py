"""Cuts the files that a target lacks into batches, in GTC order, and delivers one after the other."""

import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mefpub.formats.groups import in_batches
from mefpub.publish import batch
from mefpub.publish.encryption import open_encryptor
from mefpub.publish.select import Selector
from mefpub.publish.session import Session
from mefpub.publish.stage import Stager
from mefpub.spool.folder import SpoolFile
from mefpub.spool.scanner import Scanner
from mefpub.storage.target import Target

Progress = Callable[[str, int, int], None]

# Keeps a batch well inside `staging_grace`, and a backlog's first files from waiting for its last.
_BATCH_BYTES = 1024**3


def send_files(
    session: Session,
    scanner: Scanner,
    folder: Path,
    files: Iterable[SpoolFile],
    *,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Deliver those of a folder's `files` that the target lacks. `stop` ends it between two batches."""
    target, ledger = session.target, session.ledger
    total, done = ledger.enqueue(files), 0
    with open_encryptor(target, session.state) as encryptor:
        selector, stager = Selector(ledger, scanner, session.summary), Stager(session, encryptor)
        queue = batches(ledger.queued(folder), target)
        current = next(queue, [])
        try:
            stager.start(selector.read_ahead(current))
            while current and not (stop and stop.is_set()):
                if progress:
                    progress(target.name, done, total)
                following = next(queue, [])
                stager.next_batch(selector.read_ahead(following))
                batch.deliver(session, selector, stager, current)
                stager.end_batch(current)
                session.lease.keep()
                done += len(current)
                current = following
        except Exception:
            # Not on an interrupt, which must end the process at once.
            stager.cancel()
            raise
        stager.finish()
    if progress and total:
        progress(target.name, done, total)


def batches(files: Iterable[SpoolFile], target: Target) -> Iterator[list[SpoolFile]]:
    return in_batches(files, target.settings.batch_size, _BATCH_BYTES)
