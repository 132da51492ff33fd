"""One recurring job of the service, in a thread that no failure ends."""

import logging
import threading
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path

from mefpub.errors import MefpubError
from mefpub.formats.findings import Finding
from mefpub.registry.plugins import Registry
from mefpub.system.clock import Clock

log = logging.getLogger("mefpub.service")

_FIRST_BACKOFF = 1.0
_LONGEST_BACKOFF = 60.0


def backoff(failures: int) -> float:
    return min(_FIRST_BACKOFF * (1 << min(failures - 1, 10)), _LONGEST_BACKOFF)


def log_event(level: int, event: str, message: str, **fields: object) -> None:
    """A log line, with fields for those who read JSON."""
    log.log(level, "%s", message, extra={"fields": {"event": event, **fields}})


class Task:
    """Calls `step` when it is due or woken. After a failure it backs off, and nothing wakes it sooner."""

    def __init__(self, name: str, clock: Clock) -> None:
        self.name = name
        self.clock = clock
        self._error: str | None = None
        self._trouble: str | None = None
        self._timeout: str | None = None
        self.crashes = 0
        """Steps in a row that ended in an exception that mefpub did not raise on purpose."""
        self._failures = 0
        self._woken = threading.Event()

    def step(self) -> float:
        """Do what is due, and return the seconds until more is."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of everything, in the task's own thread."""

    @property
    def problem(self) -> str | None:
        return self._error or self._timeout or self._trouble

    def note_timeout(self, cause: str) -> None:
        """A server hangs. That shows from now to the end of the step, which its retries put off."""
        if not (self._timeout or self._error):
            self._tell_failure(cause)
        self._timeout = cause

    def note_trouble(self, trouble: str | None) -> None:
        """A failure that is no reason to back off, or None once it is over."""
        if trouble and trouble != self._trouble:
            self._tell_failure(trouble)
        self._trouble = trouble

    def wake(self) -> None:
        self._woken.set()

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set and the task is woken."""
        due = self.clock.monotonic()
        while not stop.is_set():
            left = due - self.clock.monotonic()
            if left > 0 and self._failures:
                self.clock.wait(stop, left)
            elif left > 0 and not self._woken.is_set():
                self.clock.wait(self._woken, left)
            else:
                self._woken.clear()
                if stop.is_set():
                    break
                pause = self.run_once()
                due = self.clock.monotonic() + pause
        self._guarded(self._close)

    def run_once(self) -> float:
        """One step, which raises nothing. Returns the seconds until the next."""
        return self._guarded(self.step)

    def _close(self) -> float:
        self._failures = 0
        self.close()
        return 0.0

    def _guarded(self, action: Callable[[], float]) -> float:
        try:
            pause = action()
        except MefpubError as error:
            self.crashes = 0
            return self._failed(str(error))
        except BaseException as error:
            self.crashes += 1
            return self._failed(unexpected(error))
        if self._failures or self._timeout:
            log_event(logging.INFO, "recovered", f"{self.name}: works again", task=self.name)
        self._error, self._timeout, self._failures, self.crashes = None, None, 0, 0
        return pause

    def _failed(self, error: str) -> float:
        self._failures += 1
        # Once for each cause, and then ever more rarely: a cause may name another file each time.
        is_round = self._failures & (self._failures - 1) == 0
        if (error != self._error and self._failures < 16) or (is_round and self._failures >= 16):
            self._tell_failure(error, failures=self._failures)
        self._error, self._timeout = error, None
        return backoff(self._failures)

    def _tell_failure(self, cause: str, **fields: object) -> None:
        """Tasks often fail for one cause, so the line names the task, and its target only once."""
        _, _, target = self.name.partition(" ")
        message = f"{self.name}: {cause.removeprefix(f'{target}: ')}"
        log_event(logging.ERROR, "failed", message, task=self.name, **fields)


def unexpected(error: BaseException) -> str:
    """Where it happened, and not its text, in which a library may have put a secret."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    return f"unexpected {type(error).__name__}{cause} at {places}; this is a bug, and it is tried again"


class QuietRegistry(Registry):
    """Keeps passes from announcing all that they find, so that `FindingLog` can announce what is new."""

    def announce(self, findings: Iterable[Finding]) -> None:
        pass


class FindingLog:
    """Logs and announces a finding when it appears. One that was gone for `memory` seconds is new again."""

    def __init__(self, plugins: Registry, clock: Clock, memory: float = 0.0) -> None:
        self._plugins, self._clock, self._memory = plugins, clock, memory
        self._seen: dict[Finding, float] = {}

    def hear(self, findings: Iterable[Finding]) -> None:
        now = self._clock.monotonic()
        current = dict.fromkeys(findings, now)
        news = [finding for finding in current if finding not in self._seen]
        self._seen = {each: at for each, at in self._seen.items() if now - at < self._memory} | current
        for finding in news:
            fields = {"kind": finding.kind, "target": finding.target, "file": finding.file}
            log_event(logging.WARNING, "finding", f"{finding.kind}: {finding}", **fields)
        Registry.announce(self._plugins, news)
