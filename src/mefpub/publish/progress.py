"""Tells how far a backlog has come: to the caller's function, and now and then to the log."""

import logging
import threading
from collections.abc import Callable, Sequence

from mefpub.spool.folder import SpoolFile
from mefpub.storage.target import Target

log = logging.getLogger(__name__)

Progress = Callable[[str, int, int], None]

_LOG_EVERY = 5.0


class BacklogProgress:
    """Within a batch it goes by the bytes that were sent, and stops short of the batch's end."""

    def __init__(self, target: Target, total: int, show: Progress | None) -> None:
        self._target, self._total, self._show = target, total, show
        self._done = self._shown = self._files = self._size = self._sent = self._sent_since_log = 0
        self._logged_at = target.clock.monotonic()
        self._lock = threading.Lock()

    def start_batch(self, files: Sequence[SpoolFile]) -> None:
        self._files, self._size, self._sent = len(files), sum(file.size for file in files), 0
        if self._show:
            self._show(self._target.name, self._done, self._total)

    def add_sent(self, size: int) -> None:
        with self._lock:
            self._sent += size
            self._sent_since_log += size
            done = self._done + min(self._files * self._sent // max(self._size, 1), max(self._files - 1, 0))
            if self._show and done > self._shown:
                self._shown = done
                self._show(self._target.name, done, self._total)
            self._log(done)

    def end_batch(self) -> None:
        with self._lock:
            self._sent_since_log += max(self._size - self._sent, 0)
            self._shown = self._done = self._done + self._files
            self._files = self._size = 0
            self._log(self._done)

    def finish(self) -> None:
        if self._show and self._total:
            self._show(self._target.name, self._done, self._total)

    def _log(self, done: int) -> None:
        now = self._target.clock.monotonic()
        if (seconds := now - self._logged_at) >= _LOG_EVERY and done < self._total:
            speed = self._sent_since_log / seconds / 1e6
            log.info(
                "%s: %s of %s MEFs sent, at %.2f MB/s",
                self._target.name,
                f"{done:,}",
                f"{self._total:,}",
                speed,
            )
            self._logged_at, self._sent_since_log = now, 0
