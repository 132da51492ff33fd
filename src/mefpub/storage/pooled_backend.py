"""One engine's view of a shared target: a backend that takes a turn in the pool for each request."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, TypeVar

from mefpub.backend import Backend, FileInfo, Staged, StorageError, TransientError, Upload
from mefpub.storage.pool import Pool, Turn

Answer = TypeVar("Answer")

_BULK_BYTES = 256 * 1024
_BULK_FILES = 50
_WITHOUT_CONNECTION = frozenset(("classify", "mtime", "path"))
_DECLARATIONS = ("visibility", "mtime_semantics", "abilities")


class PooledBackend:
    """It stands in for a `Backend`. Requests that overlap, as within a listing, share one turn."""

    def __init__(self, pool: Pool, unconnected: Backend) -> None:
        self._pool, self._own = pool, unconnected
        self._turn: Turn | None = None
        self._stager: Backend | None = None
        self._depth = 0
        self._has_failed = False

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._own, name)
        if name in _WITHOUT_CONNECTION or not callable(found) or isinstance(found, type):
            return found
        return partial(self._request, name)

    def start(self) -> None:
        with self._backend(Turn(is_bulk=False)):
            pass

    def close(self) -> None:
        """A request that is left unfinished ends with its connection."""
        turn, self._turn, self._depth = self._turn, None, 0
        if turn:
            self._pool.discard(turn)

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        with self._backend(Turn(is_bulk=False)) as backend:
            yield from backend.scan(folder, prefixes, brief)

    def open(self, name: str) -> BinaryIO:
        with self._backend(Turn(is_bulk=False)) as backend:
            stream = backend.open(name)
            self._depth += 1
            return io.BufferedReader(_Download(stream, self, self._turn))

    def stage_ahead(self, uploads: Sequence[Upload]) -> Callable[[], list[Staged | StorageError]] | None:
        # From one batch to the next, the turn would never end.
        if self._pool.is_wanted:
            return None
        with self._backend(_turn_for(uploads)) as backend:
            if (finish := backend.stage_ahead(uploads)) is None:
                return None
            if self._turn:
                self._turn.is_bulk = True
            self._depth += 1
            return partial(self._finish, finish, self._turn)

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        turn = _turn_for([file.upload for file in staged if file.upload and file.token is None])
        turn.preferred = self._stager
        return self._once(turn, len(staged), lambda backend: backend.commit(staged))

    def write_directly(self, uploads: Sequence[Upload]) -> list[StorageError | None]:
        return self._once(_turn_for(uploads), len(uploads), lambda backend: backend.write_directly(uploads))

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        with self._backend(_turn_for(uploads)) as backend:
            self._stager = backend
            return self._noted(backend.stage(uploads))

    def _once(
        self, turn: Turn, count: int, request: Callable[[Backend], list[StorageError | None]]
    ) -> list[StorageError | None]:
        """Without a connection nothing was tried, which leaves no file in doubt."""
        is_tried = False
        try:
            with self._backend(turn) as backend:
                is_tried = True
                return self._noted(request(backend))
        except Exception as error:
            if is_tried:
                raise
            return [TransientError(str(self._own.classify(error)), refused=True)] * count

    def _request(self, name: str, *arguments: Any, **named: Any) -> Any:
        with self._backend(Turn(is_bulk=False)) as backend:
            return self._noted(getattr(backend, name)(*arguments, **named))

    def _finish(self, finish: Callable[[], Answer], turn: Turn | None) -> Answer:
        try:
            with self._watched():
                return self._noted(finish())
        finally:
            self._leave(turn)

    def _noted(self, answers: Answer) -> Answer:
        if isinstance(answers, list) and any(isinstance(each, TransientError) for each in answers):
            self._has_failed = True
        return answers

    @contextmanager
    def _backend(self, wanted: Turn) -> Iterator[Backend]:
        if self._turn and self._turn.backend:
            backend = self._turn.backend
        else:
            backend = self._pool.take(wanted, self._own.location)
            self._turn, self._has_failed = wanted, False
        turn, self._depth = self._turn, self._depth + 1
        try:
            with self._watched():
                yield backend
        finally:
            if turn is self._turn:
                for name in _DECLARATIONS:
                    setattr(self._own, name, getattr(backend, name))
            self._leave(turn)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            is_answer = isinstance(error, Exception) and not isinstance(
                self._own.classify(error), TransientError
            )
            self._has_failed |= not is_answer
            raise

    def _leave(self, turn: Turn | None) -> None:
        if turn and turn is self._turn:
            self._depth -= 1
            if not self._depth:
                self._turn = None
                (self._pool.discard if self._has_failed else self._pool.give_back)(turn)


class _Download(io.RawIOBase):
    """It keeps the turn until it is closed."""

    def __init__(self, stream: BinaryIO, owner: PooledBackend, turn: Turn | None) -> None:
        self._stream, self._owner, self._turn = stream, owner, turn

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._owner._watched():
            data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            try:
                with self._owner._watched():
                    self._stream.close()
            finally:
                self._owner._leave(self._turn)


def _turn_for(uploads: Sequence[Upload]) -> Turn:
    return Turn(len(uploads) > _BULK_FILES or sum(upload.size for upload in uploads) > _BULK_BYTES)
