"""The operations on one target's files, and which of them are safe to repeat."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Self, TypeVar
from zoneinfo import ZoneInfo

from mefpub.backend import (
    Backend,
    Content,
    CutOffError,
    FileInfo,
    Location,
    NotFoundError,
    PermanentError,
    Staged,
    StorageError,
    TooLargeError,
    TransientError,
    Upload,
    Visibility,
)
from mefpub.config.settings import TargetSettings
from mefpub.errors import DamagedFileError
from mefpub.registry.plugins import Registry
from mefpub.storage.connection import Retrying
from mefpub.storage.layout import OwnNames
from mefpub.system.clock import Clock

Answer = TypeVar("Answer")


@dataclass
class Begun:
    """Staging that is under way on one connection."""

    uploads: Sequence[Upload]
    backend: Backend | None
    """None once it was called off."""
    finish: Callable[[], Sequence[Staged | StorageError]]


class Target(Retrying):
    """One target, connected when first used. Make it with `open_target`, and close it after use.

    Reads, staging and removals are retried here, and end in a `TargetError` that names the target.
    `commit`, `replace` and `move` get one attempt and hand back the backend's own error kind, since
    only the caller knows how to find out what happened.
    """

    def __init__(
        self,
        name: str,
        settings: TargetSettings,
        location: Location,
        make_backend: Callable[[Location], Backend],
        *,
        timezone: ZoneInfo | None,
        clock: Clock,
        plugins: Registry,
    ) -> None:
        super().__init__(name, settings, location, make_backend, clock)
        self.timezone = timezone
        self.plugins = plugins
        self.own = OwnNames(settings.staging_prefix)
        self.is_declared_drained = settings.drained
        self._giving_way: Begun | None = None
        self._is_cramped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

    @property
    def commits_atomically(self) -> bool:
        """Whether a staged copy that is still there proves that its file was never visible."""
        if self.settings.atomic_rename is not None:
            return self.settings.atomic_rename
        abilities = self.backend.abilities
        return abilities.atomic_rename or (abilities.staged_uploads and not abilities.lingering_uploads)

    def treat_as_drained(self, drained: bool) -> None:
        """Follow what the target itself records. The setting `drained = true` always holds."""
        drained |= self.is_declared_drained
        if drained != self.settings.drained:
            self.settings = replace(self.settings, drained=drained)
            self.location = replace(self.location, drained=drained)
            self.close()

    def twin(self) -> "Target":
        """The same target on a connection of its own, for another thread."""
        return Target(
            self.name,
            self.settings,
            self.location,
            self._make_backend,
            timezone=self.timezone,
            clock=self.clock,
            plugins=self.plugins,
        )

    def scan(
        self,
        consume: Callable[[Iterator[FileInfo]], Answer],
        folder: str = "",
        *,
        prefixes: tuple[str, ...] = ("",),
        brief: tuple[str, ...] = (),
    ) -> Answer:
        """Give a listing to `consume`, from its start again after a failure.

        A missing subfolder is empty. A missing target is an error.
        """

        def listing(backend: Backend) -> Iterator[FileInfo]:
            try:
                with self._classified(backend):
                    files = backend.scan(folder, prefixes, brief)
                    yield from map(self._corrected, files) if self.settings.mtime_offset else files
            except NotFoundError:
                if not folder:
                    raise self.missing() from None

        return self._retry(lambda backend: consume(listing(backend)), f"list {folder or self.url}", own=True)

    def files(
        self, folder: str = "", *, prefixes: tuple[str, ...] = ("",), brief: tuple[str, ...] = ()
    ) -> list[FileInfo]:
        return self.scan(list, folder, prefixes=prefixes, brief=brief)

    def stat(self, names: Sequence[str]) -> list[FileInfo | None]:
        """None means that the store said "absent". If it could not say, this raises."""
        answers = self._batch(names, lambda backend, some: backend.stat(some))
        for name, answer in zip(names, answers, strict=True):
            if isinstance(answer, StorageError) and not isinstance(answer, NotFoundError):
                raise self.failure(f"look for {name}", answer)
        return [self._corrected(answer) if isinstance(answer, FileInfo) else None for answer in answers]

    def read(self, names: Sequence[str], limit: int) -> list[Content | PermanentError | None]:
        """Each small file, None if absent, or why the store will not give this one."""
        answers = self._batch(names, lambda backend, some: backend.read(some, limit))
        return [
            answer
            if isinstance(answer, Content)
            or (isinstance(answer, PermanentError) and not isinstance(answer, NotFoundError))
            else self._unless_absent(f"read {name}", answer)
            for name, answer in zip(names, answers, strict=True)
        ]

    def read_one(self, name: str, limit: int) -> Content | None:
        [answer] = self.read([name], limit)
        if isinstance(answer, TooLargeError):
            raise DamagedFileError(f"{self.name}: {name}: {answer}")
        if isinstance(answer, PermanentError):
            raise self.failure(f"read {name}", answer)
        return answer

    def stream(self, name: str, consume: Callable[[BinaryIO], Answer]) -> Answer | None:
        """Give a file of any size to `consume`, from its start again after a failure. None if absent.

        An error from `consume` that is no `MefpubError` is taken for the store's.
        """

        def attempt(backend: Backend) -> Answer | None:
            try:
                with self._classified(backend), backend.open(name) as stream:
                    return consume(stream)
            except NotFoundError:
                return None

        return self._retry(attempt, f"read {name}")

    def upload(
        self, name: str, source: Path | bytes, size: int | None = None, *, once: bool = False
    ) -> Upload:
        if size is None:
            size = len(source) if isinstance(source, bytes) else os.path.getsize(source)
        return Upload(name, source, size, self.own.staging(name), once)

    def stage_ahead(self, uploads: Sequence[Upload], *, gives_way: bool = False) -> Begun | None:
        """Begin staging beside other work, if the backend can. Give the result to `stage` or `call_off`.

        With `gives_way`, `make_room` may undo it, and `stage` then starts afresh.
        """
        if not uploads or (gives_way and self._is_cramped):
            return None
        if (backend := self.backend).visibility is not Visibility.RENAME:
            return None
        try:
            finish = backend.stage_ahead(uploads)
        except Exception as error:
            self.pause(0, backend.classify(error))
            finish = list
        begun = Begun(uploads, backend, finish) if finish else None
        if gives_way:
            self._giving_way = begun
        return begun

    def make_room(self) -> bool:
        """After a refused write, remove what may have filled the disk. Whether there was any."""
        if self._giving_way is None:
            return False
        self._is_cramped = True
        # The refusals may have ended the connection, and `call_off` makes none.
        _ = self.backend
        self.call_off(self._giving_way)
        return True

    def call_off(self, begun: Begun | None) -> None:
        """Remove what was staged ahead, if that is easy. Otherwise the next full reconcile does."""
        if begun is None:
            return
        if self._take_up(begun) is self._backend:
            self._attempt(begun.uploads, lambda backend, some: begun.finish())
        if self._started:
            names = [upload.staging_name for upload in begun.uploads]
            self._attempt(names, lambda backend, some: backend.remove(some))

    def _take_up(self, begun: Begun) -> Backend | None:
        """The backend that has its answers, which can be asked for only once."""
        if begun is self._giving_way:
            self._giving_way = None
        backend, begun.backend = begun.backend, None
        return backend

    def stage(self, uploads: Sequence[Upload], begun: Begun | None = None) -> list[Staged | StorageError]:
        """Stage each file. A failed attempt's remains are removed, and its hidden name is not reused."""
        spoilt = {upload.name: upload.staging_name for upload in uploads} if begun else {}
        remains: list[str] = []
        begun_on = self._take_up(begun) if begun else None

        def attempt(backend: Backend, some: Sequence[Upload]) -> Sequence[Staged | StorageError]:
            if begun and begun_on is backend:
                return begun.finish()
            fresh = [
                replace(u, staging_name=self.own.staging(u.name)) if u.name in spoilt else u for u in some
            ]
            remains.extend(spoilt[upload.name] for upload in some if upload.name in spoilt)
            spoilt.update((upload.name, upload.staging_name) for upload in fresh)
            return backend.stage(fresh)

        answers = self._batch(uploads, attempt)
        remains += [
            spoilt[u.name] for u, a in zip(uploads, answers, strict=True) if not isinstance(a, Staged)
        ]
        if remains and self._backend.visibility is Visibility.RENAME:
            # What stays behind here goes with the next full reconcile.
            self._attempt(remains, lambda backend, some: backend.remove(some))
        return answers

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        """One attempt to make each file visible."""
        if not staged:
            return []
        backend, began = self.backend, self.clock.monotonic()
        try:
            answers = backend.commit(staged)
        except Exception as error:
            # Whatever its kind, an error that ends a batch midway says nothing of each file's fate.
            answers = [TransientError(str(backend.classify(error)))] * len(staged)
        self._note_timeout(began, answers)
        return answers

    def replace(self, staged: Staged, version: str | None) -> None:
        backend = self.backend
        with self._classified(backend):
            backend.replace(staged, version)

    def move(self, source: str, destination: str) -> None:
        backend = self.backend
        with self._classified(backend):
            backend.move(source, destination)

    def find_staged(self, staged: Sequence[Staged]) -> list[bool | None]:
        """None for a copy that an interrupted commit used up, perhaps without showing the file."""
        answers = self._batch(staged, lambda backend, some: backend.find_staged(some))
        return [
            None
            if isinstance(answer, CutOffError)
            else bool(self._unless_absent(f"look for the staged copy of {file.name}", answer))
            for file, answer in zip(staged, answers, strict=True)
        ]

    def answers_at_once(self) -> bool:
        """Whether a single request on a new connection gets an answer, so that the store is not down."""
        self.close()
        [answer] = self._attempt([self.own.lease], lambda backend, names: backend.stat(names))
        return not isinstance(answer, TransientError)

    def discard(self, staged: Sequence[Staged]) -> None:
        held = [file for file in staged if file.token is not None]
        for file, answer in zip(held, self._batch(held, lambda b, some: b.discard(some)), strict=True):
            self._unless_absent(f"remove the staged copy of {file.name}", answer)

    def staged_uploads(self, names: Sequence[str]) -> list[Staged]:
        return self._retry(lambda backend: backend.staged_uploads(names), "list unfinished uploads")

    def remove(self, names: Sequence[str]) -> None:
        """A file that is already gone is success."""
        for name, answer in zip(names, self._batch(names, lambda b, some: b.remove(some)), strict=True):
            self._unless_absent(f"remove {name}", answer)

    def make_folder(self, name: str) -> None:
        self._retry(lambda backend: backend.make_folder(name), f"make the folder {name}")

    def remove_folder(self, name: str) -> None:
        def attempt(backend: Backend) -> None:
            with suppress(NotFoundError), self._classified(backend):
                backend.remove_folder(name)

        self._retry(attempt, f"remove the folder {name}")

    def true_mtime_ns(self, mtime_ns: int) -> int:
        """Undo `mtime_offset`, for a server that passes its local time off as UTC."""
        offset = self.settings.mtime_offset
        if isinstance(offset, ZoneInfo):
            wall = datetime.fromtimestamp(mtime_ns // 10**9, UTC).replace(tzinfo=offset)
            offset = mtime_ns // 10**9 - wall.timestamp()
        return mtime_ns - round(offset * 1000) * 10**6

    def _corrected(self, info: FileInfo) -> FileInfo:
        if not self.settings.mtime_offset or not info.mtime_ns:
            return info
        return replace(info, mtime_ns=self.true_mtime_ns(info.mtime_ns))

    def _unless_absent(self, doing: str, answer: Answer | StorageError) -> Answer | None:
        if isinstance(answer, NotFoundError):
            return None
        if isinstance(answer, StorageError):
            raise self.failure(doing, answer)
        return answer
