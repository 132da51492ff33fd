"""Notices new spool files: by notifications, or by the folder's mtime where none come, as on NFS."""

import logging
import math
import os
import threading
from collections.abc import Generator

from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.names import MEF_PREFIX
from mefpub.system.clock import Clock

log = logging.getLogger(__name__)

# Changes that come within this many milliseconds of each other share a pass.
_QUIET_MS = 15
_LONGEST_BURST_MS = 200
# A folder's mtime may not show a second change within this time of the first.
_COARSEST_MTIME = 2.0
_WATCH_AGAIN = 60.0


class Watcher:
    def __init__(self, config: Config, clock: Clock, stop: threading.Event) -> None:
        self._folder, self._poll = config.require_spool(), config.service.poll
        self._clock, self._stop = clock, stop
        self._watch_at = 0.0 if config.service.watch else math.inf
        self._notifications: Generator[set[str], None, None] | None = None
        self._watched_inode: int | None = None
        self._known_stamp: tuple[int, int] | None = None
        self._list_again_at = math.inf

    @property
    def is_polling(self) -> bool:
        """If so, `changes` does not wait, and its caller must."""
        return self._notifications is None

    def changes(self) -> list[str] | None:
        """The MEFs that were notified within `service.poll`, or None if only a listing can tell."""
        stamp, now = self._stamp(), self._clock.monotonic()
        if self.is_polling and now >= self._watch_at:
            self._notifications, self._watched_inode = self._watch(), stamp[0]
            # The first wait starts the watch. What came before it is found by a listing.
            self._wait()
            self._known_stamp = self._stamp()
            return None
        if stamp[0] != self._watched_inode:
            # Another folder has the spool's name now, and any watch is still on the old one.
            self.close()
        if names := self._wait():
            self._known_stamp = self._stamp()
            return [name for name in names if _is_mef(name) and os.path.lexists(self._folder / name)]
        if stamp != self._known_stamp:
            self._known_stamp, self._list_again_at = stamp, self._clock.monotonic() + _COARSEST_MTIME
        elif now >= self._list_again_at:
            self._list_again_at = math.inf
        else:
            return []
        return None

    def close(self) -> None:
        notifications, self._notifications = self._notifications, None
        if notifications:
            notifications.close()

    def _wait(self) -> set[str]:
        try:
            return next(self._notifications, set()) if self._notifications else set()
        except (OSError, RuntimeError) as error:
            self.close()
            if not self._watch_at:
                message = "%s: cannot be watched, and is polled instead: %s"
                log.warning(message, self._folder, error, extra={"fields": {"event": "polling"}})
            self._watch_at = self._clock.monotonic() + _WATCH_AGAIN
            return set()

    def _watch(self) -> Generator[set[str], None, None]:
        import watchfiles

        for changes in watchfiles.watch(
            self._folder,
            watch_filter=None,
            debounce=_LONGEST_BURST_MS,
            step=_QUIET_MS,
            stop_event=self._stop,
            rust_timeout=math.ceil(min(self._poll, 3600) * 1000),
            yield_on_timeout=True,
            raise_interrupt=False,
            force_polling=False,
            recursive=False,
        ):
            yield {os.path.basename(path) for _, path in changes}

    def _stamp(self) -> tuple[int, int]:
        try:
            status = os.stat(self._folder)
        except OSError as error:
            self.close()
            raise StateError(f"{self._folder}: cannot look at the spool: {error.strerror}") from None
        return status.st_ino, status.st_mtime_ns


def _is_mef(name: str) -> bool:
    return name.startswith(MEF_PREFIX) and name.endswith(".gz") and name.isprintable()
