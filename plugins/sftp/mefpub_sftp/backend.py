"""Declares the SFTP backend, and maps the target's names to the client's paths."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

from mefpub.backend import (
    Abilities,
    Backend,
    ConfigError,
    Content,
    FileInfo,
    Location,
    MtimeClock,
    MtimeSemantics,
    PermanentError,
    Staged,
    StampedAt,
    StorageError,
    Upload,
    Visibility,
)
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.sftp.packets import SOME_FILE, Attributes, RefusedError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    from mefpub_sftp.sftp.client import Client


class SftpBackend(Backend):
    name = "sftp"
    schemes = ("sftp",)
    Options = SftpOptions
    visibility = Visibility.RENAME
    mtime_semantics = MtimeSemantics(
        field="mtime",
        clock=MtimeClock.SERVER,
        stamped_at=StampedAt.LAST_WRITE,
        resolution=1.0,
        kept_by_rename=True,
        redate="touch -d",
    )

    def __init__(self, location: Location, options: Any, filesystem: "AbstractFileSystem | None" = None):
        if filesystem is None and not location.host:
            raise ConfigError("an sftp:// URL needs a host, as in sftp://user@host/srv/mef")
        super().__init__(location, options, filesystem)
        self._client: Client | None = None if filesystem is None else filesystem.client
        self._base = posixpath.join(self.root, "")

    @classmethod
    def accepts(cls, filesystem: "AbstractFileSystem") -> bool:
        from mefpub_sftp.filesystem import SftpFileSystem

        return isinstance(filesystem, SftpFileSystem)

    @property
    def root(self) -> str:
        """`/~/x` and an empty path start at the login directory."""
        path = self.location.path
        return "." + path[2:] if path in ("", "/~") or path.startswith("/~/") else path

    def path(self, name: str) -> str:
        return self._base + name if name else self.root

    @property
    def client(self) -> "Client":
        """The connection. Operations use it directly, which spares a pass the import of fsspec."""
        if self._client is None:
            from mefpub_sftp.sftp.client import Client

            self._client = Client.connect(self.location, self.options, self.root)
        return self._client

    def connect(self) -> "AbstractFileSystem":
        from mefpub_sftp.filesystem import SftpFileSystem

        return SftpFileSystem(self.client)

    def disconnect(self, filesystem: "AbstractFileSystem") -> None:
        filesystem.client.close()

    def start(self) -> None:
        server = self.client.server
        # OpenSSH's plain rename is a link and an unlink. A crash between them, and a quick consumer,
        # would leave a staged copy of a file that was delivered.
        by_posix_rename = self.location.drained and server.posix_rename
        self.abilities = Abilities(
            exclusive_create=server.is_openssh and not by_posix_rename,
            atomic_rename=by_posix_rename and server.renames_atomically,
            rename_replaces=server.posix_rename,
            ordered=server.is_openssh,
        )

    def close(self) -> None:
        if self._client is not None and not self.borrowed:
            self._client.close()
            self._client = None
        super().close()

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        base = f"{folder}/" if folder else ""
        for name, attributes in self.client.scan(self.path(folder), prefixes, brief):
            yield FileInfo(base + name) if attributes is SOME_FILE else _describe(base + name, attributes)

    def stat(self, names: Sequence[str]) -> list[FileInfo | StorageError]:
        answers = self.client.stat([self.path(name) for name in names])
        return [
            answer if isinstance(answer, StorageError) else _describe(name, answer)
            for name, answer in zip(names, answers, strict=True)
        ]

    def read(self, names: Sequence[str], limit: int) -> list[Content | StorageError]:
        answers = self.client.read([self.path(name) for name in names], limit)
        return [
            _advised(name, answer) if isinstance(answer, StorageError) else Content(answer)
            for name, answer in zip(names, answers, strict=True)
        ]

    def open(self, name: str) -> BinaryIO:
        return self.client.open(self.path(name))

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        return _staged(uploads, self.client.write(self._placed(uploads)))

    def stage_ahead(self, uploads: Sequence[Upload]) -> Callable[[], list[Staged | StorageError]] | None:
        # A limit on open files is for the whole connection, and each batch would use it up alone.
        if (server := self.client.server).open_files or not server.options.pipeline:
            return None
        # A lent connection outlives `close`, and the batch would too.
        if self.borrowed:
            return None
        finish = self.client.begin_write(self._placed(uploads))
        return lambda: _staged(uploads, finish())

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        moves = [(self.path(file.token or ""), self.path(file.name)) for file in staged]
        return self.client.rename(moves, drained=self.location.drained)

    def replace(self, staged: Staged, version: str | None) -> None:
        self.client.replace(self.path(staged.token or ""), self.path(staged.name))

    def move(self, source: str, destination: str) -> None:
        self.client.move(self.path(source), self.path(destination))

    def remove(self, names: Sequence[str]) -> list[StorageError | None]:
        return self.client.remove([self.path(name) for name in names])

    def make_folder(self, name: str) -> None:
        parts = name.split("/")
        self.client.make_folders([self.path("/".join(parts[: depth + 1])) for depth in range(len(parts))])

    def remove_folder(self, name: str) -> None:
        self.client.remove_folder(self.path(name))

    def _placed(self, uploads: Sequence[Upload]) -> list[tuple[str, Upload]]:
        return [(self._base + upload.staging_name, upload) for upload in uploads]


def _staged(
    uploads: Sequence[Upload], answers: Sequence[Attributes | StorageError]
) -> list[Staged | StorageError]:
    return [
        _advised(upload.staging_name, answer)
        if isinstance(answer, StorageError)
        else Staged(upload.name, upload.staging_name, upload, answer.mtime * 10**9)
        for upload, answer in zip(uploads, answers, strict=True)
    ]


def _advised(name: str, error: StorageError) -> StorageError:
    if name.startswith(".") and isinstance(error, RefusedError):
        advice = 'if it forbids names that begin with a dot, set staging_prefix = "_mefpub"'
        return PermanentError(f"{error}; check the account's rights, and {advice}")
    return error


def _describe(name: str, attributes: Attributes) -> FileInfo:
    if attributes.is_folder:
        return FileInfo(name, is_folder=True)
    return FileInfo(name, attributes.size, attributes.mtime * 10**9)
