"""FindingLog new spool files: by notifications, by the folder's mtime, and by listing it now and then."""

import logging
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MEF_PREFIX
from mefpub.ledger.rows import State
from mefpub.ledger.state import StateFolder
from mefpub.service.publish_task import NameSet, PublishTask
from mefpub.service.tasks import Task, log_event
from mefpub.spool.folder import list_spool
from mefpub.spool.retention import remove_delivered
from mefpub.spool.scanner import Scanner
from mefpub.status.backlog import MOST_NAMES, read_ledger, unfinished_files, unproved
from mefpub.system.clock import Clock

# Changes that come within this many milliseconds of each other share a pass.
_QUIET_MS = 15
_LONGEST_BURST_MS = 200
# A folder's mtime may not show a second change within this time of the first.
_COARSEST_MTIME = 2.0
_WATCH_AGAIN = 60.0
_SETTLED = (State.DELIVERED, State.WAIVED)


class Spool:
    """Hands names to the publishers, and knows which files may be unsettled, so that no scrape lists it."""

    def __init__(self, config: Config, publishers: Sequence[PublishTask]) -> None:
        self.path = config.require_spool()
        self._state = StateFolder.of(config)
        self._publishers = publishers
        self._listed: set[str] | None = None
        self._since, self._before = NameSet(), NameSet()
        self.unproved: dict[str, Counter[str]] = {}
        """For each target, as of the last rescan. These files are settled, and so not among the open ones."""

    def open_names(self) -> set[str] | None:
        """Every file that some target may lack, or None if they are too many."""
        parts = [self._since.peek(), self._before.peek(), self._listed]
        return None if None in parts else {name for part in parts for name in part or ()}

    def offer(self, names: Collection[str]) -> None:
        self._since.add(names)
        for publisher in self._publishers:
            publisher.offer(names)

    def look(self) -> None:
        """Offer the names that a ledger does not have as delivered. It reads no file's details."""
        for names in in_groups(self._names()):
            for publisher in self._publishers:
                # The publisher says what is wrong with its ledger, and no other target suffers from it.
                with suppress(StateError), read_ledger(self._state, publisher.target) as ledger:
                    states = ledger.states(names)
                    if new := [name for name in names if states.get(name) not in _SETTLED]:
                        self._since.add(new)
                        publisher.offer(new)

    def rescan(self) -> None:
        """Offer every file that is not settled as it now is."""
        # What arrives during the listing stays known until the next one.
        self._before, self._since = self._since, NameSet()
        found = NameSet()
        odd: list[str] = []
        counts: dict[str, Counter[str]] = {publisher.target.name: Counter() for publisher in self._publishers}
        for files in in_groups(list_spool(self.path, unusable=lambda name, _: odd.append(name))):
            for publisher in self._publishers:
                with suppress(StateError), read_ledger(self._state, publisher.target) as ledger:
                    counts[publisher.target.name] += unproved(ledger, files)
                    if names := [file.name for file, _ in unfinished_files(ledger, publisher.target, files)]:
                        found.add(names)
                        publisher.offer(names)
        if odd:
            self.offer(odd[:MOST_NAMES])
        self._listed, self._before, self.unproved = found.peek(), NameSet(), counts

    def _names(self) -> Iterator[str]:
        try:
            with os.scandir(self.path) as entries:
                yield from (entry.name for entry in entries if _is_mef(entry.name))
        except OSError as error:
            raise StateError(f"{self.path}: cannot list the spool: {error.strerror}") from None


def _is_mef(name: str) -> bool:
    return name.startswith(MEF_PREFIX) and name.endswith(".gz") and name.isprintable()


class WatchTask(Task):
    """Lists the spool only for a change of its mtime that no notification explains, as on NFS."""

    def __init__(self, config: Config, spool: Spool, clock: Clock, stop: threading.Event) -> None:
        super().__init__("watch the spool", clock)
        self._spool, self._stop, self._poll = spool, stop, config.service.poll
        self._watch_at = 0.0 if config.service.watch else math.inf
        self._changes: Generator[list[str], None, None] | None = None
        self._explained: tuple[int, int] | None = None
        self._watched_inode: int | None = None
        self._once_more = math.inf
        self._has_warned = False

    def step(self) -> float:
        stamp = self._stamp()
        if self._changes is None and self.clock.monotonic() >= self._watch_at:
            self._changes = _notifications(self._spool.path, self._poll, self._stop)
            self._watched_inode = stamp[0]
            # The first wait starts the watch. What came before it is found by a listing.
            self._notified()
            return self._look(self._stamp())
        if self._changes and stamp[0] != self._watched_inode:
            # Another folder has the spool's name now, and the watch is still on the old one.
            self.close()
        elif self._changes and self._notified():
            self._explained = self._stamp()
            return 0.0
        if stamp != self._explained:
            self._once_more = self.clock.monotonic() + _COARSEST_MTIME
        elif self.clock.monotonic() >= self._once_more:
            self._once_more = math.inf
        else:
            return 0.0 if self._changes else self._poll
        return self._look(stamp)

    def close(self) -> None:
        changes, self._changes = self._changes, None
        if changes:
            changes.close()

    def _look(self, stamp: tuple[int, int]) -> float:
        began = time.thread_time()
        self._spool.look()
        self._explained = stamp
        return 0.0 if self._changes else max(self._poll, time.thread_time() - began)

    def _notified(self) -> bool:
        """Wait for `poll` at most, and say whether anything in the folder changed."""
        assert self._changes is not None
        try:
            names = next(self._changes, [])
        except (OSError, RuntimeError) as error:
            self.close()
            self._watch_at = self.clock.monotonic() + _WATCH_AGAIN
            if not self._has_warned:
                message = f"{self._spool.path}: cannot be watched, and is polled instead: {error}"
                log_event(logging.WARNING, "polling", message)
            self._has_warned = True
            return False
        if mefs := [name for name in names if _is_mef(name) and os.path.lexists(self._spool.path / name)]:
            self._spool.offer(mefs)
        return bool(names)

    def _stamp(self) -> tuple[int, int]:
        try:
            status = os.stat(self._spool.path)
        except OSError as error:
            self.close()
            raise StateError(f"{self._spool.path}: cannot look at the spool: {error.strerror}") from None
        return status.st_ino, status.st_mtime_ns


def _notifications(folder: Path, patience: float, stop: threading.Event) -> Generator[list[str], None, None]:
    import watchfiles

    for changes in watchfiles.watch(
        folder,
        watch_filter=None,
        debounce=_LONGEST_BURST_MS,
        step=_QUIET_MS,
        stop_event=stop,
        rust_timeout=math.ceil(min(patience, 3600) * 1000),
        yield_on_timeout=True,
        raise_interrupt=False,
        force_polling=False,
        recursive=False,
    ):
        yield list({os.path.basename(path) for _, path in changes})


class RescanTask(Task):
    """The safety net under the watcher. It also applies `spool.keep`."""

    def __init__(
        self, config: Config, spool: Spool, publishers: Sequence[PublishTask], scanner: Scanner
    ) -> None:
        self._targets = [publisher.target for publisher in publishers]
        super().__init__("rescan the spool", self._targets[0].clock)
        self._config, self._spool, self._scanner = replace(config, targets={}), spool, scanner
        self._said: dict[str, int] = {}

    def step(self) -> float:
        began = time.thread_time()
        self._scanner.forget()
        if removed := remove_delivered(self._config, self._targets, said=self._said):
            message = f"spool: removed {removed:,} delivered MEF{'s' * (removed > 1)}"
            log_event(logging.INFO, "removed", message, files=removed)
        self._spool.rescan()
        # However large the spool, listing it takes no more than a twentieth of one core.
        return max(self._config.service.rescan, 20 * (time.thread_time() - began))
