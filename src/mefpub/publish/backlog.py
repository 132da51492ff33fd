"""Cuts the files that a target lacks into batches, in GTC order, and delivers one after the other."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from mefpub.formats.groups import in_batches
from mefpub.publish.encryption import open_encryptor
from mefpub.publish.progress import BacklogProgress, Progress
from mefpub.publish.reports import report_delivered
from mefpub.publish.select import Selector
from mefpub.publish.sender import Sender
from mefpub.publish.session import Session
from mefpub.publish.stage import Stager
from mefpub.publish.trimming import Trimming
from mefpub.spool.folder import SpoolFile
from mefpub.spool.scanner import Scanner
from mefpub.storage.location import is_url
from mefpub.storage.target import Target

# Keeps a batch well inside `staging_grace`, and a backlog's first files from waiting for its last.
_BATCH_BYTES = 1024**3
# On a slow link the first batch takes this many seconds, and each next one twice as long up to the
# most. Short batches show MEFs sooner, and each writes a meta file and the report.
_FIRST_SECONDS = 2.0
_MOST_SECONDS = 15.0
# A first batch above this size starts with a sample, which shows how fast the link is.
_MEASURED_ABOVE = 4 * 1024**2
_SAMPLE_BYTES = 512 * 1024
_SLOW_SECONDS = 10.0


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
    target, ledger, limiter = session.target, session.ledger, session.target.connection.limiter
    counter = BacklogProgress(target, ledger.enqueue(files), progress)
    backlog = Backlog(target, ledger.queued(folder))
    assert session.config
    trimming = Trimming(session.config, target, ledger, scanner, session.state.trimming(target))
    with closing(trimming), open_encryptor(target, session.state) as encryptor:
        selector, stager = Selector(ledger, scanner, session.summary, trimming), Stager(session, encryptor)
        sender, stop = Sender(session, selector, stager), stop or threading.Event()
        try:
            current = backlog.first_batch(selector, stager)
            while current and (sender.has_prepared or not stop.is_set()):
                limiter.on_sent = counter.add_sent if backlog.is_slow else None
                counter.start_batch(current)
                started, following = target.clock.monotonic(), backlog.next_batch()
                stager.next_batch(selector.read_ahead(following))
                sender.deliver(current, () if stop.is_set() or backlog.is_slow else following)
                stager.end_batch(current)
                if not sender.has_prepared:
                    # A MEF that is sent again may be trimmed, whatever the setting.
                    trimming.clear()
                session.lease.keep()
                backlog.note_speed(current, target.clock.monotonic() - started)
                counter.end_batch()
                current = following
        except Exception:
            # Not on an interrupt, which must end the process at once.
            sender.cancel()
            stager.cancel()
            raise
        finally:
            limiter.on_sent = None
            sender.close()
        if session.pace.has_waiting and not session.keeps_lease:
            report_delivered(session)
        stager.finish()
    counter.finish()


def batches(files: Iterable[SpoolFile], target: Target) -> Iterator[list[SpoolFile]]:
    return in_batches(files, target.settings.batch_size, _BATCH_BYTES)


class Backlog:
    """Gives whole `batches`, or on a slow link as much of one as takes a few seconds."""

    def __init__(self, target: Target, files: Iterable[SpoolFile]) -> None:
        self._target = target
        self._batches = batches(files, target)
        self._rest: deque[SpoolFile] = deque()
        self._seconds = _FIRST_SECONDS
        self._slow_speed: float | None = None
        """Bytes a second, if the link itself was found to be slow."""

    @property
    def is_slow(self) -> bool:
        return bool(self._slow_speed or self._target.connection.limiter.limit)

    def first_batch(self, selector: Selector, stager: Stager) -> list[SpoolFile]:
        """Its staging has started."""
        files = self.next_batch()
        new = selector.read_ahead(files)
        if is_url(self._target.url) and not self.is_slow and _size(new) > _MEASURED_ABOVE:
            sample = next(in_batches(new, len(new), _SAMPLE_BYTES))
            speed = _size(sample) / max(stager.measure(sample), 0.001)
            if _size(new) > speed * _SLOW_SECONDS:
                kept = files.index(sample[-1]) + 1
                self._slow_speed, self._rest = speed, deque(files[kept:])
                return files[:kept]
        stager.start(new)
        return files

    def next_batch(self) -> list[SpoolFile]:
        self._rest = self._rest or deque(next(self._batches, ()))
        speeds = [speed for speed in (self._slow_speed, self._target.connection.limiter.limit) if speed]
        room, files = min(speeds, default=float("inf")) * self._seconds, list[SpoolFile]()
        while self._rest and (not files or self._rest[0].size <= room):
            files.append(self._rest.popleft())
            room -= files[-1].size
        self._seconds = min(2 * self._seconds, _MOST_SECONDS)
        return files

    def note_speed(self, files: list[SpoolFile], seconds: float) -> None:
        # A batch whose files were there already, or had been staged ahead, seems far faster than the link.
        if self._slow_speed:
            self._slow_speed = min(_size(files) / max(seconds, 0.001), 2 * self._slow_speed)


def _size(files: Iterable[SpoolFile]) -> int:
    return sum(file.size for file in files)
