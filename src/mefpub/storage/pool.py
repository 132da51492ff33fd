"""The connections to one target, on which the engines of a site take turns."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from mefpub.backend import Backend, Location, NotFoundError, TransientError
from mefpub.errors import MefpubError
from mefpub.system.clock import Clock

# A turn usually comes sooner than a login is done.
_WAIT_BEFORE_LOGIN = 0.1
# Servers and firewalls drop idle connections in silence, and a commit on a dead one has no known outcome.
_SPARE_SECONDS = 30.0
_LAST_SECONDS = 600.0
# After a server has refused one more login, it is not asked again for this long.
_REFUSED_SECONDS = 300.0


@dataclass(eq=False)
class Turn:
    is_bulk: bool
    """It may take long. Such turns leave one connection to the others."""
    backend: Backend | None = None
    preferred: Backend | None = None
    """The connection of the last turn, which may know something of the files that it staged."""


class Pool:
    """First come, first served, so that no engine starves. It connects only as often as the load needs."""

    def __init__(self, make_backend: Callable[[Location], Backend], size: int, clock: Clock) -> None:
        self._make_backend, self._size, self._clock = make_backend, size, clock
        self._changed = threading.Condition()
        self._idle: list[tuple[Backend, float]] = []
        self._turns: set[Turn] = set()
        self._waiting: deque[Turn] = deque()
        self._refused: tuple[int, float] | None = None
        """How many connections there were when the server refused another, and when."""
        self._failure: Exception | None = None
        self._is_closed = False

    @property
    def is_wanted(self) -> bool:
        return bool(self._waiting)

    def take(self, turn: Turn, location: Location) -> Backend:
        """Wait for a connection, and have it work at `location` until `give_back`."""
        while True:
            known = self._failure
            self._wait_for(turn, location.timeout)
            if backend := turn.backend:
                return self._moved(turn, backend, location)
            if (failure := self._failure) and failure is not known:
                # A login failed while we waited. If every engine tried it too, the account might be locked.
                self.give_back(turn)
                raise failure
            try:
                turn.backend = self._connect(location)
                return turn.backend
            except BaseException as error:
                with self._changed:
                    self._turns.remove(turn)
                    self._changed.notify_all()
                    others = len(self._idle) + sum(each.backend is not None for each in self._turns)
                    if not isinstance(error, Exception) or _is_about_the_folder(error, location):
                        raise
                    if not others:
                        self._failure = error
                        raise
                    self._refused = others, self._clock.monotonic()

    def give_back(self, turn: Turn) -> None:
        with self._changed:
            self._turns.discard(turn)
            if turn.backend:
                self._idle.append((turn.backend, self._clock.monotonic()))
            self._changed.notify_all()
        if self._is_closed:
            self.close()

    def discard(self, turn: Turn) -> None:
        """After a transient error. The idle connections may be as dead, and would use up the retries."""
        backend, turn.backend = turn.backend, None
        _close(backend)
        self._close_idle(lambda *_: True)
        self.give_back(turn)

    def close_unused(self) -> None:
        self._close_idle(lambda age, is_last: age > (_LAST_SECONDS if is_last else _SPARE_SECONDS))

    def close(self) -> None:
        self._is_closed = True
        self._close_idle(lambda *_: True)

    def _wait_for(self, turn: Turn, timeout: float) -> None:
        self.close_unused()
        with self._changed:
            self._waiting.append(turn)
            try:
                self._changed.wait_for(
                    lambda: self._is_next(turn) and (self._idle or not self._turns), _WAIT_BEFORE_LOGIN
                )
                # One login at a time.
                if not self._changed.wait_for(
                    lambda: self._is_next(turn) and (self._idle or all(each.backend for each in self._turns)),
                    None if turn.is_bulk else timeout,
                ):
                    raise TransientError(
                        "timed out, waiting for a connection that the engines share", refused=True
                    )
                at = next((at for at, each in enumerate(self._idle) if each[0] is turn.preferred), -1)
                turn.backend = self._idle.pop(at)[0] if self._idle else None
                self._turns.add(turn)
            finally:
                self._waiting.remove(turn)
                self._changed.notify_all()

    def _is_next(self, turn: Turn) -> bool:
        size = self._size
        if self._refused and self._clock.monotonic() - self._refused[1] < _REFUSED_SECONDS:
            size = self._refused[0]
        has_room = sum(each.is_bulk for each in self._turns) < max(size - 1, 1)
        first = next((each for each in self._waiting if has_room or not each.is_bulk), None)
        return first is turn and (len(self._turns) < size or bool(self._idle))

    def _connect(self, location: Location) -> Backend:
        backend = self._make_backend(location)
        try:
            backend.start()
        except BaseException as error:
            _close(backend)
            if isinstance(error, Exception) and not isinstance(error, MefpubError):
                raise backend.classify(error) from error
            raise
        return backend

    def _moved(self, turn: Turn, backend: Backend, location: Location) -> Backend:
        try:
            backend.change_folder(location)
        except BaseException as error:
            is_sound = isinstance(error, Exception) and not isinstance(
                backend.classify(error), TransientError
            )
            (self.give_back if is_sound else self.discard)(turn)
            raise
        return backend

    def _close_idle(self, should_go: Callable[[float, bool], bool]) -> None:
        with self._changed:
            now, last = self._clock.monotonic(), None if self._turns else len(self._idle) - 1
            going = [each for at, each in enumerate(self._idle) if should_go(now - each[1], at == last)]
            self._idle = [each for each in self._idle if each not in going]
        for backend, _ in going:
            _close(backend)


def _is_about_the_folder(error: Exception, location: Location) -> bool:
    """Such an error is only one engine's."""
    return isinstance(error, NotFoundError) or location.path.lstrip("/~") in str(error)


def _close(backend: Backend | None) -> None:
    with suppress(Exception):
        if backend:
            backend.close()
