"""Keeps a backend connected, and repeats what fails for a passing cause."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from mefpub.backend import (
    Backend,
    Location,
    NotFoundError,
    PermanentError,
    StorageError,
    TransientError,
)
from mefpub.config.settings import TargetSettings
from mefpub.errors import ConfigError, MefpubError, TargetError
from mefpub.system.clock import Clock

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 10.0
# A backend's timer may go off a little early.
_NEARLY = 0.9


class _Connector:
    """Makes the backends of a target and of its twins, which thereby share one listener."""

    def __init__(self, make_backend: Callable[[Location], Backend]) -> None:
        self._make_backend = make_backend
        self.on_timeout: Callable[[str], None] | None = None

    def __call__(self, location: Location) -> Backend:
        return self._make_backend(location)


class Retrying:
    """The part of a `Target` that knows nothing of files."""

    def __init__(
        self,
        name: str,
        settings: TargetSettings,
        location: Location,
        make_backend: Callable[[Location], Backend],
        clock: Clock,
    ) -> None:
        self.name = name
        self.settings = settings
        self.location = location
        self.clock = clock
        self._make_backend = (
            make_backend if isinstance(make_backend, _Connector) else _Connector(make_backend)
        )
        self._backend = make_backend(location)
        self._started = False

    @property
    def url(self) -> str:
        return self.location.url

    @property
    def is_connected(self) -> bool:
        return self._started

    def close(self) -> None:
        """Drop the connection. Using the target again makes a new one."""
        backend, self._backend, self._started = self._backend, self._make_backend(self.location), False
        with suppress(Exception):
            backend.close()

    @property
    def backend(self) -> Backend:
        """The connected backend, for its declarations."""
        return self._backend if self._started else self._retry(lambda backend: backend, "connect")

    def on_timeout(self, listener: Callable[[str], None]) -> None:
        """Tell `listener` of each attempt that fails after a whole `timeout`, before any retry."""
        self._make_backend.on_timeout = listener

    def failure(self, doing: str, cause: Exception) -> TargetError:
        return TargetError(f"{self.name}: cannot {doing}: {cause}")

    def pause(self, attempt: int, cause: Exception) -> None:
        """Wait before another attempt, and start it on a new connection."""
        log.info("%s: trying again after: %s", self.name, cause)
        self.close()
        self.clock.sleep(min(_FIRST_PAUSE * 2 ** min(attempt, 10), _LONGEST_PAUSE))

    def missing(self) -> TargetError:
        place = "" if self.name == self.url else f" {self.url}"
        return TargetError(f"{self.name}: the directory or bucket{place} does not exist; create or mount it")

    @contextmanager
    def _classified(self, backend: Backend) -> Iterator[None]:
        began = self.clock.monotonic()
        try:
            yield
        except MefpubError as error:
            self._note_timeout(began, [error])
            raise
        except Exception as error:
            classified = backend.classify(error)
            self._note_timeout(began, [classified])
            raise classified from error

    def _note_timeout(self, began: float, answers: Iterable[object]) -> None:
        listener = self._make_backend.on_timeout
        if listener and self.clock.monotonic() - began >= _NEARLY * self.settings.timeout:
            cause = next((answer for answer in answers if isinstance(answer, TransientError)), None)
            if cause:
                listener(f"{self.name}: {cause}; trying again")

    def _connected(self) -> Backend:
        if not self._started:
            try:
                with self._classified(self._backend):
                    self._backend.start()
            except ConfigError as error:
                raise ConfigError(f"{self.name}: {error}") from None
            except NotFoundError:
                raise self.missing() from None
            except PermanentError as error:
                raise self.failure("connect", error) from error
            self._started = True
        return self._backend

    def _retry(self, action: Callable[[Backend], Answer], doing: str, *, own: bool = False) -> Answer:
        """With `own`, the action sorts the backend's errors itself, and its others pass through."""
        attempt = 0
        while True:
            try:
                backend = self._connected()
                if own:
                    return action(backend)
                with self._classified(backend):
                    return action(backend)
            except StorageError as error:
                if not isinstance(error, TransientError) or attempt == self.settings.retries:
                    failure = self.failure(doing if self._started else "connect", error)
                    if isinstance(error, TransientError):
                        self.close()
                    raise failure from error
                self.pause(attempt, error)
                attempt += 1

    def _attempt(
        self,
        items: Sequence[Item],
        call: Callable[[Backend, Sequence[Item]], Sequence[Answer | StorageError]],
    ) -> list[Answer | StorageError]:
        if not items:
            return []
        try:
            backend, began = self._connected(), self.clock.monotonic()
            with self._classified(backend):
                answers = list(call(backend, items))
        except StorageError as error:
            return [error] * len(items)
        self._note_timeout(began, answers)
        return answers

    def _batch(
        self,
        items: Sequence[Item],
        call: Callable[[Backend, Sequence[Item]], Sequence[Answer | StorageError]],
    ) -> list[Answer | StorageError]:
        answers = self._attempt(items, call)
        attempt = 0
        while failed := [at for at, answer in enumerate(answers) if isinstance(answer, TransientError)]:
            cause = answers[failed[0]]
            assert isinstance(cause, TransientError)
            if attempt == self.settings.retries:
                if not self._started:
                    raise self.failure("connect", cause)
                self.close()
                break
            self.pause(attempt, cause)
            again = self._attempt([items[at] for at in failed], call)
            for at, answer in zip(failed, again, strict=True):
                answers[at] = answer
            # Only attempts that get nowhere count, so a long batch survives a flaky link.
            attempt += all(isinstance(answer, TransientError) for answer in again)
        return answers
