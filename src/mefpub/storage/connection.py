"""Keeps a backend connected, and repeats the requests that fail for a passing cause."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from mefpub.backend import Backend, Location, NotFoundError, PermanentError, StorageError, TransientError
from mefpub.errors import ConfigError, MefpubError, TargetError
from mefpub.storage.bandwidth import Limiter
from mefpub.system.clock import Clock
from mefpub.system.retry import RetryBudget

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Answer = TypeVar("Answer")
BatchCall = Callable[[Backend, Sequence[Item]], Sequence[Answer | StorageError]]

# A backend's timer may go off a little early.
_NEARLY = 0.9


class RefusedError(TargetError, PermissionError):
    """The store answers, and will not give this file or listing."""


class Connection:
    """One backend at a time. After a transient error it is closed, and the next request makes a new one."""

    def __init__(
        self,
        name: str,
        location: Location,
        make_backend: Callable[[Location], Backend],
        retries: int,
        clock: Clock,
    ) -> None:
        self.name = name
        self.location = location
        self.clock = clock
        self.is_open = False
        self.current = make_backend(location)
        """The backend, connected or not."""
        self.timeout_listeners: list[Callable[[str], None]] = []
        """Told of each attempt that fails after a whole `timeout`, before any retry."""
        self.limiter = Limiter(clock)
        self._make_backend = make_backend
        self._retries = retries

    def clone(self) -> "Connection":
        other = Connection(self.name, self.location, self._make_backend, self._retries, self.clock)
        other.timeout_listeners, other.limiter = self.timeout_listeners, self.limiter
        return other

    @property
    def backend(self) -> Backend:
        """The connected backend."""
        return self.current if self.is_open else self.call(lambda backend: backend, "connect")

    def close(self) -> None:
        backend, self.current, self.is_open = self.current, self._make_backend(self.location), False
        with suppress(Exception):
            backend.close()

    def budget(self) -> RetryBudget:
        """The retries of one piece of work, each on a new connection."""
        return RetryBudget(self._retries, self.clock, on_retry=self._before_retry)

    def failure(self, doing: str, cause: Exception) -> TargetError:
        return TargetError(f"{self.name}: cannot {doing}: {cause}")

    def missing(self) -> TargetError:
        place = "" if self.name == self.location.url else f" {self.location.url}"
        return TargetError(f"{self.name}: the directory or bucket{place} does not exist; create or mount it")

    @contextmanager
    def attempt(self) -> Iterator[Backend]:
        """The backend for one attempt. What is raised in it, and is no `MefpubError`, gets its kind."""
        if not self.is_open:
            self._open()
        with self._classified(self.current):
            yield self.current

    def retry_or_fail(self, budget: RetryBudget, doing: str, error: StorageError) -> None:
        """Return if another attempt is to be made."""
        if isinstance(error, TransientError) and budget.retry(error):
            return
        failure = self.failure(doing if self.is_open else "connect", error)
        if isinstance(error, TransientError):
            self.close()
        raise failure from error

    def call(self, request: Callable[[Backend], Answer], doing: str) -> Answer:
        """Make a request that is safe to repeat."""
        budget = self.budget()
        while True:
            try:
                with self.attempt() as backend:
                    return request(backend)
            except StorageError as error:
                self.retry_or_fail(budget, doing, error)

    def batch_once(self, items: Sequence[Item], call: BatchCall[Item, Answer]) -> list[Answer | StorageError]:
        if not items:
            return []
        try:
            with self.attempt() as backend:
                began = self.clock.monotonic()
                answers = list(call(backend, items))
        except StorageError as error:
            return [error] * len(items)
        self.note_timeout(began, answers)
        return answers

    def batch(self, items: Sequence[Item], call: BatchCall[Item, Answer]) -> list[Answer | StorageError]:
        """An answer for each item. Only the items that failed are asked for again."""
        answers, budget = self.batch_once(items, call), self.budget()
        while failed := {at: error for at, error in enumerate(answers) if isinstance(error, TransientError)}:
            cause = next(iter(failed.values()))
            if not budget.retry(cause):
                if not self.is_open:
                    raise self.failure("connect", cause)
                self.close()
                break
            again = self.batch_once([items[at] for at in failed], call)
            for at, answer in zip(failed, again, strict=True):
                answers[at] = answer
            if not all(isinstance(answer, TransientError) for answer in again):
                budget.reset()
        return answers

    def note_timeout(self, began: float, answers: Iterable[object]) -> None:
        if self.timeout_listeners and self.clock.monotonic() - began >= _NEARLY * self.location.timeout:
            cause = next((answer for answer in answers if isinstance(answer, TransientError)), None)
            for listener in self.timeout_listeners if cause else ():
                listener(f"{self.name}: {cause}; trying again")

    def _before_retry(self, cause: Exception) -> None:
        log.info("%s: trying again after: %s", self.name, cause)
        self.close()

    def _open(self) -> None:
        try:
            with self._classified(self.current):
                self.current.start()
        except ConfigError as error:
            raise ConfigError(f"{self.name}: {error}") from None
        except NotFoundError:
            raise self.missing() from None
        except PermanentError as error:
            raise self.failure("connect", error) from error
        self.is_open = True

    @contextmanager
    def _classified(self, backend: Backend) -> Iterator[None]:
        began = self.clock.monotonic()
        try:
            yield
        except MefpubError as error:
            self.note_timeout(began, [error])
            raise
        except Exception as error:
            classified = backend.classify(error)
            self.note_timeout(began, [classified])
            raise classified from error
