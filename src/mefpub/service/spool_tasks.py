"""The tasks that find new spool files and offer them to the publish tasks."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from mefpub.errors import StateError
from mefpub.formats.groups import in_groups
from mefpub.formats.wording import counted
from mefpub.ledger.rows import State
from mefpub.ledger.state import StateFolder
from mefpub.service.file_queue import MOST_NAMES, NameSet
from mefpub.service.log import log_event
from mefpub.service.publish_task import PublishTask
from mefpub.service.tasks import Context, Task
from mefpub.spool.folder import LARGE_SPOOL, MOST_REMEMBERED, list_spool, mef_names
from mefpub.spool.retention import remove_delivered
from mefpub.spool.watcher import Watcher
from mefpub.status.backlog import count_unproved, read_ledger, unfinished_files

_FINISHED = (State.DELIVERED, State.WAIVED)


class RescanTask(Task):
    """Applies `spool.keep`, and lists the spool for what the watch missed, so that no scrape has to."""

    def __init__(self, context: Context, publishers: Sequence[PublishTask]) -> None:
        super().__init__("rescan the spool", context)
        self.publishers = publishers
        self.arrived = NameSet()
        """The files that were offered since the start of the last listing."""
        self.unproved: dict[str, Counter[str]] = {}
        """For each target, as of the last listing. These files are finished, and so not in `open_names`."""
        self.finished: set[str] = set()
        """In a large spool, the files that need nothing on any target. Each is looked at again in time."""
        self._finished_until = 0.0
        self._arrived_earlier = NameSet()
        self._listed: set[str] | None = None
        self._logged: dict[str, int] = {}
        self.election.subscribers.append(self.woken)

    def open_names(self) -> set[str] | None:
        """Every file that some target may lack, or None if they are too many."""
        parts = [self.arrived.peek(), self._arrived_earlier.peek(), self._listed]
        return None if None in parts else {name for part in parts for name in part or ()}

    def offer(self, names: Collection[str], publishers: Sequence[PublishTask]) -> None:
        self.arrived.add(names)
        self.finished.difference_update(names)
        for publisher in publishers if names else ():
            publisher.offer(names)

    def step(self) -> float:
        start = time.thread_time()
        self.context.scanner.forget()
        config = replace(self.config, targets={})
        if removed := remove_delivered(config, self.context.targets, said=self._logged):
            log_event("removed", f"spool: removed {counted(removed, 'delivered MEF')}", files=removed)
        self._list()
        # However large the spool, listing it takes no more than a twentieth of one core.
        return max(config.service.rescan, 20 * (time.thread_time() - start))

    def _list(self) -> None:
        """Offer every file that is not finished as it now is."""
        # What arrives during the listing stays known until the next one.
        self._arrived_earlier, self.arrived = self.arrived, NameSet()
        found = NameSet()
        unusable: list[str] = []
        counts = {target.name: Counter[str]() for target in self.context.targets}
        self._review_finished()
        spool = self.config.require_spool()
        listing = list_spool(
            spool, only=mef_names(spool, self.finished), unusable=lambda name, _: unusable.append(name)
        )
        for files in in_groups(listing):
            finished = Counter[str]()
            for publisher in self.publishers:
                target = publisher.target
                # The publish task says what is wrong with its ledger, and no other target suffers from it.
                with suppress(StateError), read_ledger(StateFolder.of(self.config), target) as ledger:
                    counts[target.name] += count_unproved(ledger, files)
                    if names := [file.name for file, _ in unfinished_files(ledger, target, files)]:
                        found.add(names)
                        publisher.offer(names)
                    listed = [file.name for file in files]
                    finished.update(set(listed).difference(names, ledger.unproved(listed)))
            if len(self.finished) < MOST_REMEMBERED:
                self.finished.update(name for name, n in finished.items() if n == len(self.publishers))
        self.offer(unusable[:MOST_NAMES], self.publishers)
        self._listed, self._arrived_earlier, self.unproved = found.peek(), NameSet(), counts

    def _review_finished(self) -> None:
        now = self.clock.monotonic()
        if now >= self._finished_until or len(self.finished) < LARGE_SPOOL:
            every = min((each.target.settings.reconcile_every for each in self.publishers), default=0)
            self.finished, self._finished_until = set(), now + every
        for publisher in self.publishers if self.finished else ():
            with suppress(StateError), read_ledger(StateFolder.of(self.config), publisher.target) as ledger:
                self.finished -= ledger.open_names()


class WatchTask(Task):
    def __init__(self, context: Context, rescan: RescanTask) -> None:
        super().__init__("watch the spool", context)
        self._rescan = rescan
        self._watcher = Watcher(self.config, self.clock, context.shared.notifier, self.woken)
        self._must_list = False

    def step(self) -> float:
        for publisher in self._rescan.publishers:
            publisher.look_at_ledger()
        names, start = self._watcher.changes(), time.thread_time()
        if names:
            self._rescan.offer(names, self._rescan.publishers)
        self._must_list |= names is None
        if self._must_list:
            self._list()
            self._must_list = False
        return max(self._watcher.pause, time.thread_time() - start)

    def close(self) -> None:
        self._watcher.close()

    def _list(self) -> None:
        """Offer the names that a ledger does not have as delivered. It reads no file's details."""
        listing = mef_names(self.config.require_spool(), self._rescan.finished)
        for names in in_groups(filter(str.isprintable, listing)):
            for each in self._rescan.publishers:
                with suppress(StateError), read_ledger(StateFolder.of(self.config), each.target) as ledger:
                    states = ledger.states(names)
                    self._rescan.offer([name for name in names if states.get(name) not in _FINISHED], [each])
