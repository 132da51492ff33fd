"""Which spool files a target's next pass looks at, and when it looks at the others again."""

import math
import threading
from collections.abc import Collection

from mefpub.service.tasks import backoff
from mefpub.system.clock import Clock

# More names than this are not kept in memory: the spool is listed again instead.
MOST_NAMES = 10_000


class NameSet:
    """Names of spool files, passed between threads. None stands for the whole spool."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._names: set[str] | None = set()

    def add(self, names: Collection[str] | None) -> None:
        with self._lock:
            if names is None or self._names is None or len(self._names) + len(names) > MOST_NAMES:
                self._names = None
            else:
                self._names.update(names)

    def take(self) -> set[str] | None:
        with self._lock:
            names, self._names = self._names, set()
        return names

    def peek(self) -> set[str] | None:
        with self._lock:
            return None if self._names is None else set(self._names)


class FileQueue:
    """Other threads may only add to `new`."""

    def __init__(self, clock: Clock) -> None:
        self.new = NameSet()
        self.new.add(None)
        self.failed: dict[str, str] = {}
        """Files that the target did not take, each with the cause."""
        self._clock = clock
        self._tries: dict[str, int] = {}
        self._deferred: dict[str, float] = {}

    def take_due(self) -> set[str] | None:
        names, now = self.new.take(), self._clock.time()
        if names is None:
            self._deferred, self.failed, self._tries = {}, {}, {}
            return None
        due = {name for name, time in self._deferred.items() if time <= now}
        for name in due:
            del self._deferred[name]
        return due | (names - self.failed.keys())

    def seconds_until_due(self) -> float:
        return min(self._deferred.values(), default=math.inf) - self._clock.time()

    def defer(self, name: str, until: float) -> None:
        """Beyond `MOST_NAMES`, a file is left to the next rescan."""
        if len(self._deferred) < MOST_NAMES:
            self._deferred[name] = until

    def note_pass(self, tried: Collection[str], failures: dict[str, str], delivered: int) -> None:
        """A file that the target does not take backs off by itself, and delays no other."""
        if len(failures) > MOST_NAMES:
            self.failed, self._tries = {}, {}
            return
        accepted = [name for name in tried if name not in failures and name in self.failed]
        for name in accepted:
            del self.failed[name], self._tries[name]
        if accepted and delivered:
            # The cause is passing, as when a consumer makes room, so all the others start their waits anew.
            for name in self.failed:
                self._back_off(name, 1)
        for name, cause in failures.items():
            if name not in self.failed or name not in self._deferred:
                self.failed[name] = cause
                self._back_off(name, self._tries.get(name, 0) + 1)

    def _back_off(self, name: str, tries: int) -> None:
        self._tries[name] = tries
        self._deferred[name] = self._clock.time() + backoff(tries)
