"""Logs what is due and does not move, in the tree, the spool or a commit."""

import logging
from collections.abc import Callable, Iterator

from mefpub.config.settings import Config
from mefpub.ledger.rows import State
from mefpub.service.tasks import FindingLog, QuietRegistry, Task, log_event
from mefpub.status.api import PATIENCE, Status, TargetStatus
from mefpub.system.clock import Clock

_REMIND_EVERY = 900.0


def is_late(status: TargetStatus, config: Config) -> bool:
    return (status.oldest_pending_age or 0) > config.spool.delay + PATIENCE


class Waits:
    """Says when something begins to wait, and again now and then, with its age."""

    def __init__(self, config: Config, clock: Clock) -> None:
        self._config, self._clock = config, clock
        self._delivered: dict[str, int] = {}
        self._told: dict[tuple[str, str | None], float] = {}

    def stalled(self, status: Status) -> list[TargetStatus]:
        """The targets with a late backlog that have got nothing since the last call."""
        before, self._delivered = self._delivered, {each.target: each.files for each in status.targets}
        return [s for s in status.targets if is_late(s, self._config) and before.get(s.target) == s.files]

    def log(self, status: Status) -> None:
        now, told = self._clock.monotonic(), {}
        for place, target, age, what in self._waits(status):
            last = self._told.get((place, target))
            if last is None or now - last >= _REMIND_EVERY:
                last = now
                message = f"{what} for {age:,.0f} s; `mefpub status` says more"
                log_event(logging.WARNING, "waiting", message, place=place, target=target, seconds=round(age))
            told[place, target] = last
        self._told = told

    def _waits(self, status: Status) -> Iterator[tuple[str, str | None, float, str]]:
        if status.tree_overdue:
            yield "tree", None, status.oldest_tree_age or 0, "an event file has waited for generate"
        for each in self.stalled(status):
            what = f"{each.target}: a MEF has waited in the spool"
            yield "spool", each.target, each.oldest_pending_age or 0, what
        for each in status.targets:
            if (age := each.oldest_commit_age or 0) > PATIENCE:
                yield "commit", each.target, age, f"{each.target}: a MEF has been committing"


class WaitLogTask(Task):
    """In a thread of its own, since the task that should do the work may be the one that hangs."""

    def __init__(
        self, config: Config, read: Callable[[], Status | None], plugins: QuietRegistry, clock: Clock
    ) -> None:
        super().__init__("log what waits", clock)
        self._read, self._period = read, config.service.rescan
        self._waits, self._notices = Waits(config, clock), FindingLog(plugins, clock)
        self._due = clock.monotonic() + self._period

    def step(self) -> float:
        began = self.clock.monotonic()
        if began >= self._due:
            if status := self._read():
                self._waits.log(status)
                # Passes log the other kinds. One that cannot finish a commit logs only its error.
                self._notices.hear(each for each in status.findings if each.kind == State.COMMITTING)
            now = self.clock.monotonic()
            self._due = now + max(self._period, min(20 * (now - began), PATIENCE))
        return self._due - self.clock.monotonic()
