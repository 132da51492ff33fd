"""One target, and the requests to it that are safe to repeat."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self
from zoneinfo import ZoneInfo

from mefpub.backend import (
    Backend,
    Content,
    FileInfo,
    NotFoundError,
    PermanentError,
    StorageError,
    TooLargeError,
    TransientError,
    Visibility,
)
from mefpub.config.settings import TargetSettings
from mefpub.errors import DamagedFileError
from mefpub.formats.packed import Packed
from mefpub.registry.plugins import Registry
from mefpub.storage.connection import Connection, RefusedError
from mefpub.storage.layout import Layout
from mefpub.storage.uploads import Uploads

if TYPE_CHECKING:
    from mefpub.storage.filesystem import TargetFileSystem
    from mefpub.storage.writable import WritableFileSystem


class Target:
    """One target, connected when first used. Make it with `open_target`, and close it after use."""

    def __init__(
        self,
        connection: Connection,
        settings: TargetSettings,
        timezone: ZoneInfo | None,
        plugins: Registry,
        control: "Target | None" = None,
    ) -> None:
        self.name = connection.name
        self.url = connection.location.url
        self.clock = connection.clock
        self.connection = connection
        self.settings = settings
        self.timezone = timezone
        self.plugins = plugins
        self.control = control or self
        """Where the lease, the journal, the meta files and the reports are."""
        self.layout = Layout(settings.staging_prefix)
        self.uploads = Uploads(connection, self.layout)
        self.is_declared_drained = settings.drained
        self.has_settings = True
        """False for a URL that no configuration names, which is delivered to as its lease records."""
        self.seal_key: Path | None = None
        """`[seal] key` of the configuration that opened it, so that whatever closes a day seals it."""
        self.treat_as_drained(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

    def close(self) -> None:
        """Drop the connection. Using the target again makes a new one."""
        self.connection.close()
        if self.control is not self:
            self.control.close()

    def clone(self) -> "Target":
        """The same target on a connection of its own, for another thread."""
        control = None if self.control is self else self.control.clone()
        other = Target(self.connection.clone(), self.settings, self.timezone, self.plugins, control)
        other.layout = self.layout
        return other

    @cached_property
    def filesystem(self) -> "TargetFileSystem":
        """The target as a read-only fsspec filesystem, since a write would skip the lease."""
        from mefpub.storage.filesystem import TargetFileSystem

        return TargetFileSystem(self)

    @cached_property
    def writable_filesystem(self) -> "WritableFileSystem":
        from mefpub.storage.writable import WritableFileSystem

        return WritableFileSystem(self)

    @property
    def backend(self) -> Backend:
        """The connected backend, for its declarations."""
        return self.connection.backend

    @property
    def renames(self) -> bool:
        return self.backend.visibility is Visibility.RENAME

    @property
    def commits_atomically(self) -> bool:
        """Whether a staged copy that is still there proves that its file was never visible."""
        if self.settings.atomic_rename is not None:
            return self.settings.atomic_rename
        abilities = self.backend.abilities
        return abilities.atomic_rename or (abilities.staged_uploads and not abilities.lingering_uploads)

    @property
    def is_drop_box(self) -> bool:
        """Nothing depends on seeing its files, so the account may be denied all but uploads."""
        return self.control is not self and self.settings.drained

    def treat_as_drained(self, drained: bool) -> None:
        """Follow what the target itself records. The setting `drained = true` always applies."""
        drained |= self.is_declared_drained or self.settings.upload == "direct"
        if drained != self.settings.drained:
            self.settings = replace(self.settings, drained=drained)
            self.connection.location = replace(self.connection.location, drained=drained)
            self.connection.close()
        self.control.settings = replace(self.control.settings, drained=drained)
        self.uploads.may_be_denied = self.is_drop_box

    def allows_looks(self) -> bool:
        [answer] = self.connection.batch([self.layout.lease], lambda backend, names: backend.stat(names))
        return isinstance(answer, FileInfo | NotFoundError | TransientError)

    def shows_its_files(self) -> bool:
        """Whether the account may both list the target and look for a file."""
        try:
            next(self.listing(brief=("",)), None)
        except RefusedError:
            return False
        return self.allows_looks()

    def answers_at_once(self) -> bool:
        """Whether a single request on a new connection gets an answer, so that the store is not down."""
        self.close()
        [answer] = self.connection.batch_once([self.layout.lease], lambda backend, names: backend.stat(names))
        return not isinstance(answer, TransientError)

    def listing(
        self, folder: str = "", *, prefixes: tuple[str, ...] = ("",), brief: tuple[str, ...] = ()
    ) -> Iterator[FileInfo]:
        """What is directly in a folder. After a failure it starts again, so a name may come twice.

        A missing subfolder is empty. A missing target is an error.
        """
        budget = self.connection.budget()
        while True:
            try:
                with self.connection.attempt() as backend:
                    files = backend.scan(folder, prefixes, brief)
                    yield from map(self._corrected, files) if self.settings.mtime_offset else files
                return
            except NotFoundError:
                if folder:
                    return
                raise self.connection.missing() from None
            except PermanentError as error:
                raise RefusedError(
                    str(self.connection.failure(f"list {folder or self.url}", error))
                ) from error
            except StorageError as error:
                self.connection.retry_or_fail(budget, f"list {folder or self.url}", error)

    def files(
        self, folder: str = "", *, prefixes: tuple[str, ...] = ("",), brief: tuple[str, ...] = ()
    ) -> list[FileInfo]:
        """The `listing`, with each name once."""
        return list({f.name: f for f in self.listing(folder, prefixes=prefixes, brief=brief)}.values())

    def stat(self, names: Sequence[str]) -> list[FileInfo | None]:
        """None if the store said "absent", or a drop box denies the look. Any other failure is raised."""
        answers = self.connection.batch(names, lambda backend, some: backend.stat(some))
        self._raise_unless(PermanentError if self.is_drop_box else NotFoundError, "look for", names, answers)
        return [self._corrected(answer) if isinstance(answer, FileInfo) else None for answer in answers]

    def stat_mefs(self, names: Sequence[str]) -> list[FileInfo | None]:
        """`stat` by the names that meta files give, wherever the MEFs lie. An answer's `name` is the path."""
        if not self.layout.placements:
            return self.stat(names)
        places = [self.layout.mef_paths(name) for name in names]
        paths = [path for each in places for path in each]
        found = {path: info for path, info in zip(paths, self.stat(paths), strict=True) if info}
        return [next((found[path] for path in each if path in found), None) for each in places]

    def read(self, names: Sequence[str], limit: int) -> list[Content | PermanentError | None]:
        """Each small file, None if absent, or why the store will not give this one."""
        answers = self.connection.batch(names, lambda backend, some: backend.read(some, limit))
        self._raise_unless(PermanentError, "read", names, answers)
        return [
            each
            if isinstance(each, Content | PermanentError) and not isinstance(each, NotFoundError)
            else None
            for each in answers
        ]

    def read_packed(self, name: str) -> tuple[Packed, str | None] | PermanentError | None:
        """The same for a large report, with its version."""
        [answer] = self.connection.batch([name], lambda backend, _: [backend._read_packed(name)])
        self._raise_unless(PermanentError, "read", [name], [answer])
        if isinstance(answer, tuple | PermanentError) and not isinstance(answer, NotFoundError):
            return answer
        return None

    def read_one(self, name: str, limit: int) -> Content | None:
        [answer] = self.read([name], limit)
        if isinstance(answer, TooLargeError):
            raise DamagedFileError(f"{self.name}: {name}: {answer}")
        if isinstance(answer, PermanentError):
            raise self.connection.failure(f"read {name}", answer)
        return answer

    def remove(self, names: Sequence[str]) -> None:
        """A file that is already gone is success."""
        answers = self.connection.batch(names, lambda backend, some: backend.remove(some))
        self._raise_unless(NotFoundError, "remove", names, answers)

    def make_folder(self, name: str) -> None:
        self.connection.call(lambda backend: backend.make_folder(name), f"make the folder {name}")

    def remove_folder(self, name: str) -> None:
        def attempt(backend: Backend) -> None:
            with suppress(NotFoundError), self.connection.attempt():
                backend.remove_folder(name)

        self.connection.call(attempt, f"remove the folder {name}")

    def move(self, source: str, destination: str) -> None:
        """One attempt, which fails with the backend's own kind of error."""
        backend = self.backend
        with self.connection.attempt():
            backend.move(source, destination)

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

    def _raise_unless(
        self, expected: type[StorageError], verb: str, names: Sequence[str], answers: Sequence[object]
    ) -> None:
        for name, answer in zip(names, answers, strict=True):
            if isinstance(answer, StorageError) and not isinstance(answer, expected):
                raise self.connection.failure(f"{verb} {name}", answer)
