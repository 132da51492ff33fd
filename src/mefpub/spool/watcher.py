"""Notices new spool files: by notifications, or by the folder's mtime where none come, as on NFS."""

import math
import os
import threading

from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.names import MEF_PREFIX
from mefpub.spool.notifier import Notifier, Subscription
from mefpub.system.clock import Clock

# A folder's mtime may not show a second change within this time of the first.
_COARSEST_MTIME = 2.0
_POLL_BESIDE_NOTIFICATIONS = 0.5


class Watcher:
    """Call `changes` after each `pause`, and when `woken` is set."""

    def __init__(self, config: Config, clock: Clock, notifier: Notifier, woken: threading.Event) -> None:
        self._folder, self._may_watch = config.require_spool(), config.service.watch
        self._poll = config.service.poll
        self._clock, self._notifier, self._woken = clock, notifier, woken
        self._subscription: Subscription | None = None
        self._watched_inode: int | None = None
        self._known_stamp: tuple[int, int] | None = None
        self._awaits_notification = self._is_notified = False
        self._list_again_at = math.inf

    @property
    def pause(self) -> float:
        """Once notifications have been seen to come, the mtime is only for those that do not."""
        return max(self._poll, _POLL_BESIDE_NOTIFICATIONS) if self._is_notified else self._poll

    def changes(self) -> list[str] | None:
        """The MEFs that were notified, or None if only a listing can tell."""
        stamp, now = self._stamp(), self._clock.monotonic()
        if stamp[0] != self._watched_inode:
            # Another folder has the spool's name now, and any watch is still on the old one.
            self.close()
        if self._may_watch and not self._subscription:
            self._subscription = self._notifier.subscribe(self._folder, self._woken)
            self._watched_inode = stamp[0]
        names = self._subscription.take() if self._subscription else set[str]()
        has_waited, self._awaits_notification = self._awaits_notification, False
        if names is None or names:
            self._known_stamp = stamp
            if names is None:
                return None
            self._is_notified = True
            return [name for name in names if _is_mef(name) and os.path.lexists(self._folder / name)]
        if stamp != self._known_stamp:
            if self._subscription and self._subscription.is_watched and not has_waited:
                # Its notification is probably on the way, and saves the listing.
                self._awaits_notification = True
                return []
            self._is_notified = False
            self._known_stamp, self._list_again_at = stamp, now + _COARSEST_MTIME
        elif now >= self._list_again_at:
            self._list_again_at = math.inf
        else:
            return []
        return None

    def close(self) -> None:
        subscription, self._subscription = self._subscription, None
        if subscription:
            self._notifier.cancel(subscription)

    def _stamp(self) -> tuple[int, int]:
        try:
            status = os.stat(self._folder)
        except OSError as error:
            self.close()
            raise StateError(f"{self._folder}: cannot look at the spool: {error.strerror}") from None
        return status.st_ino, status.st_mtime_ns


def _is_mef(name: str) -> bool:
    return name.startswith(MEF_PREFIX) and name.endswith(".gz") and name.isprintable()
