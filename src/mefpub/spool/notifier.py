"""One watch on every spool, since each would cost a thread that wakes many times a second."""

import logging
import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

log = logging.getLogger(__name__)

# Changes that come within this many milliseconds of each other share a pass.
_QUIET_MS = 15
_LONGEST_BURST_MS = 200
# The first timeout shows that the watch has started.
_TIMEOUT_MS = 250
_WATCH_AGAIN = 60.0
_MOST_NAMES = 10_000


class Subscription:
    def __init__(self, folder: Path, woken: threading.Event) -> None:
        self.folder = os.path.realpath(folder)
        self.is_watched = False
        self._woken = woken
        self._lock = threading.Lock()
        self._names: set[str] | None = set()

    def take(self) -> set[str] | None:
        """The names that have changed, or None if some may have been missed."""
        with self._lock:
            names, self._names = self._names, set()
        return names

    def add(self, names: Iterable[str] | None) -> None:
        with self._lock:
            if names is None or self._names is None or len(self._names) > _MOST_NAMES:
                self._names = None
            else:
                self._names.update(names)
        self._woken.set()


class Notifier:
    """Its thread runs while it has subscriptions, and starts the watch anew when they change."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._subscriptions: list[Subscription] = []
        self._changed = threading.Event()
        self._thread: threading.Thread | None = None
        self._has_warned = False

    def subscribe(self, folder: Path, woken: threading.Event) -> Subscription:
        subscription = Subscription(folder, woken)
        with self._lock:
            self._subscriptions.append(subscription)
            self._changed.set()
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="mefpub-watch", daemon=True)
                self._thread.start()
        return subscription

    def cancel(self, subscription: Subscription) -> None:
        with self._lock:
            self._subscriptions.remove(subscription)
            self._changed.set()

    def join(self, seconds: float) -> None:
        """Once all are cancelled. Python must not exit under the library's native code."""
        if thread := self._thread:
            thread.join(seconds)

    def _run(self) -> None:
        while True:
            with self._lock:
                self._changed.clear()
                if not (subscriptions := list(self._subscriptions)):
                    self._thread = None
                    return
            try:
                self._watch(subscriptions)
            except (OSError, RuntimeError) as error:
                for each in subscriptions:
                    each.is_watched = False
                # A spool that has just gone cancels its subscription, and is no reason to warn.
                if not self._has_warned and all(os.path.isdir(each.folder) for each in subscriptions):
                    self._has_warned, folders = True, ", ".join(each.folder for each in subscriptions)
                    message = "%s: cannot be watched, and is polled instead: %s"
                    log.warning(message, folders, error, extra={"fields": {"event": "polling"}})
                self._changed.wait(_WATCH_AGAIN)

    def _watch(self, subscriptions: list[Subscription]) -> None:
        import watchfiles

        watch = watchfiles.watch(
            *{each.folder for each in subscriptions},
            watch_filter=None,
            debounce=_LONGEST_BURST_MS,
            step=_QUIET_MS,
            stop_event=self._changed,
            rust_timeout=_TIMEOUT_MS,
            yield_on_timeout=True,
            raise_interrupt=False,
            force_polling=False,
            recursive=False,
        )
        with closing(watch):
            for number, changes in enumerate(watch):
                names = defaultdict[str, list[str]](list)
                for _, path in changes:
                    names[os.path.dirname(path)].append(os.path.basename(path))
                for each in subscriptions:
                    if not number:
                        # What came before the watch is found by a listing.
                        each.is_watched = True
                        each.add(None)
                    elif each.folder in names:
                        each.add(names[each.folder])
