"""A task: one recurring job of the service, in a thread that no failure ends."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from mefpub.config.settings import Config
from mefpub.errors import MefpubError
from mefpub.registry.plugins import Registry
from mefpub.service.election import Election
from mefpub.service.log import describe_crash, log_event
from mefpub.spool.notifier import Notifier
from mefpub.spool.scanner import Scanner
from mefpub.storage.target import Target
from mefpub.system.clock import Clock
from mefpub.system.engine_scope import working_for
from mefpub.system.processes import ProcessPool


@dataclass(frozen=True)
class Shared:
    """What all engines share."""

    processes: ProcessPool
    notifier: Notifier


@dataclass(frozen=True)
class Context:
    """What the tasks of one engine share."""

    config: Config
    clock: Clock
    plugins: Registry
    stop: threading.Event
    targets: Sequence[Target]
    election: Election
    scanner: Scanner
    shared: Shared


def backoff(failures: int) -> float:
    return min(2.0 ** min(failures - 1, 10), 60.0)


class Task:
    """Calls `step` when it is due or woken. After a failure it backs off, and nothing wakes it sooner."""

    def __init__(self, name: str, context: Context, delay: float = 0.0) -> None:
        self.name, self.context = name, context
        self.config, self.clock, self.election = context.config, context.clock, context.election
        self.woken = threading.Event()
        self.crashes = 0
        """Steps in a row that ended in an exception that mefpub did not raise on purpose."""
        self._failures = 0
        self._due = self.clock.monotonic() + delay
        self._error: str | None = None
        self._timeout: str | None = None
        self._partial_failure: str | None = None

    def step(self) -> float:
        """Do what is due, and return the seconds until more is."""
        raise NotImplementedError

    def close(self) -> None:
        """Release everything, in the task's own thread."""

    @property
    def problem(self) -> str | None:
        return self._error or self._timeout or self._partial_failure

    def note_timeout(self, cause: str) -> None:
        """A server hangs. That shows from now to the end of the step, which its retries put off."""
        if not (self._timeout or self._error):
            self._log_failure(cause)
        self._timeout = cause

    def note_partial_failure(self, cause: str | None) -> None:
        """A failure that is no reason to back off, or None once it is over."""
        if cause and cause != self._partial_failure:
            self._log_failure(cause)
        self._partial_failure = cause

    def run(self) -> None:
        """Until the context's `stop` is set, and then `woken`."""
        with working_for(self.config.engine_label):
            self._run()

    def _run(self) -> None:
        stop = self.context.stop
        while not stop.is_set():
            if not self.step_if_due():
                self.clock.wait(stop if self._failures else self.woken, self._due - self.clock.monotonic())
        try:
            self.close()
        except BaseException as error:
            self._fail(error)

    def step_if_due(self) -> bool:
        """Raises nothing, and says whether a step was due."""
        if self.clock.monotonic() < self._due and (self._failures or not self.woken.is_set()):
            return False
        self.woken.clear()
        try:
            pause = self.step()
        except BaseException as error:
            self._fail(error)
            pause = backoff(self._failures)
        else:
            if self._failures or self._timeout:
                log_event("recovered", f"{self.name}: works again", task=self.name)
            self._error, self._timeout, self._failures, self.crashes = None, None, 0, 0
        self._due = self.clock.monotonic() + pause
        return True

    def _fail(self, error: BaseException) -> None:
        self.crashes = 0 if isinstance(error, MefpubError) else self.crashes + 1
        cause = describe_crash(error) if self.crashes else str(error)
        self._failures += 1
        # Once for each cause, and then at each power of two: a cause may name another file each time.
        if cause != self._error if self._failures < 16 else self._failures.bit_count() == 1:
            self._log_failure(cause, failures=self._failures)
        self._error, self._timeout = cause, None

    def _log_failure(self, cause: str, **fields: object) -> None:
        """Tasks often fail for one cause, so the line names the task, and its target only once."""
        _, _, target = self.name.partition(" ")
        message = f"{self.name}: {cause.removeprefix(f'{target}: ')}"
        log_event("failed", message, logging.ERROR, task=self.name, **fields)
