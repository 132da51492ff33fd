"""Declares the SFTP backend, and maps the target's names to the client's paths."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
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
    Space,
    Staged,
    StampedAt,
    StorageError,
    Upload,
    Visibility,
)
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.sftp.packets import Attributes

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    from mefpub_sftp.sftp.client import Client
    from mefpub_sftp.sftp.server import Server
    from mefpub_sftp.sftp.upload import Uploads


class FsspecSftpBackend(Backend):
    """Makes every request by an fsspec method, one at a time, so that a caller's subclass sees them all."""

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

    @classmethod
    def accepts(cls, filesystem: "AbstractFileSystem") -> bool:
        from mefpub_sftp.filesystem import SftpFileSystem

        return isinstance(filesystem, SftpFileSystem)

    @property
    def root(self) -> str:
        """`/~/x` and an empty path start at the login directory."""
        path = self.location.path
        return "." + path[2:] if path in ("", "/~") or path.startswith("/~/") else path

    def start(self) -> None:
        self._learn_mtimes(self.fs.client.server)

    def _learn_mtimes(self, server: "Server") -> None:
        # A gateway's rename may be a copy, with a new mtime.
        self.mtime_semantics = replace(self.mtime_semantics, kept_by_rename=server.calls_rename)


class SftpBackend(FsspecSftpBackend):
    """Sends whole batches on its own connection, or on that of a caller's plain `SftpFileSystem`."""

    applies_file_mode = True

    def __new__(cls, location: Location, options: Any, filesystem: "AbstractFileSystem | None" = None) -> Any:
        if filesystem is not None:
            from mefpub_sftp.filesystem import SftpFileSystem

            if type(filesystem) is not SftpFileSystem:
                if location.file_mode is not None:
                    raise ConfigError("file_mode: a subclass of SftpFileSystem sets no modes; remove it")
                return FsspecSftpBackend(location, options, filesystem)
        return super().__new__(cls)

    def __init__(self, location: Location, options: Any, filesystem: "AbstractFileSystem | None" = None):
        if filesystem is None and not location.host:
            raise ConfigError("an sftp:// URL needs a host, as in sftp://user@host/srv/mef")
        super().__init__(location, options, filesystem)
        self._client: Client | None = None if filesystem is None else filesystem.client
        self._base = posixpath.join(self.root, "")

    def path(self, name: str) -> str:
        return self._base + name if name else self.root

    @property
    def client(self) -> "Client":
        if self._client is None:
            from mefpub_sftp.sftp.client import Client
            from mefpub_sftp.ssh.connection import connect

            connection = connect(self.location, self.options)
            try:
                self._client = Client(connection, self.location, self.options, self.root)
            except BaseException:
                connection.close()
                raise
        return self._client

    def connect(self) -> "AbstractFileSystem":
        from mefpub_sftp.filesystem import SftpFileSystem

        return SftpFileSystem(self.client)

    def trust_server(self, confirm: Callable[[str, str], bool]) -> None:
        from mefpub_sftp.ssh.known_hosts import UnknownHostError

        # Each jump host has a key too. One that comes again was recorded where it is not looked for.
        offered: set[str] = set()
        while self._client is None:
            try:
                _ = self.client
            except UnknownHostError as unknown:
                if unknown.label in offered or not confirm(unknown.label, unknown.fingerprint):
                    raise
                offered.add(unknown.label)
                unknown.trust()

    def change_folder(self, location: Location) -> None:
        self.location = location
        self._base = posixpath.join(self.root, "")
        self.client.change_folder(self.root)
        self.start()

    def start(self) -> None:
        server = self.client.server
        self._learn_mtimes(server)
        # OpenSSH's plain rename is a link and an unlink. A crash between them, and a quick consumer,
        # would leave a staged copy of a file that was delivered.
        by_posix_rename = self.location.drained and server.commits_by_posix_rename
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

    def space(self) -> Space | None:
        return self.client.space(self.root)

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        base = f"{folder}/" if folder else ""
        for name, attributes in self.client.scan(self.path(folder), prefixes):
            yield _describe(base + name, attributes)

    def stat(self, names: Sequence[str]) -> list[FileInfo | StorageError]:
        answers = self.client.stat([self.path(name) for name in names])
        return [
            answer if isinstance(answer, StorageError) else _describe(name, answer)
            for name, answer in zip(names, answers, strict=True)
        ]

    def read(self, names: Sequence[str], limit: int) -> list[Content | StorageError]:
        answers = self.client.read([self.path(name) for name in names], limit)
        return [answer if isinstance(answer, StorageError) else Content(answer) for answer in answers]

    def open(self, name: str) -> BinaryIO:
        return self.client.open(self.path(name))

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        return _staged(uploads, self._upload(uploads))

    def stage_ahead(self, uploads: Sequence[Upload]) -> Callable[[], list[Staged | StorageError]] | None:
        # A limit on open files is for the whole connection, and each batch would use it up alone.
        # A caller-supplied connection outlives `close`, and the batch would too.
        if self.client.server.open_files or self.borrowed:
            return None
        return partial(_staged, uploads, self._upload(uploads))

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        moves = [(self.path(file.token or ""), self.path(file.name)) for file in staged]
        return self.client.rename(moves, drained=self.location.drained)

    def write_directly(self, uploads: Sequence[Upload]) -> list[StorageError | None]:
        files = {self.path(upload.name): upload for upload in uploads}
        return self.client.write_directly(files, self.location.file_mode)

    def replace(self, staged: Staged, version: str | None) -> None:
        self.client.replace(self.path(staged.token or ""), self.path(staged.name))

    def move(self, source: str, destination: str) -> None:
        self.client.move(self.path(source), self.path(destination))

    def remove(self, names: Sequence[str]) -> list[StorageError | None]:
        return self.client.remove([self.path(name) for name in names])

    def make_folder(self, name: str) -> None:
        parts = name.split("/")
        paths = [self.path("/".join(parts[: depth + 1])) for depth in range(len(parts))]
        self.client.make_folders(paths, self.location.folder_mode)

    def remove_folder(self, name: str) -> None:
        self.client.remove_folder(self.path(name))

    def _upload(self, uploads: Sequence[Upload]) -> "Uploads":
        return self.client.upload(
            {self._base + upload.staging_name: upload for upload in uploads}, self.location
        )


def _staged(uploads: Sequence[Upload], batch: "Uploads") -> list[Staged | StorageError]:
    return [
        answer
        if isinstance(answer, StorageError)
        else Staged(
            upload.name, upload.staging_name, upload, answer.mtime * 10**9 if answer.mtime >= 0 else None
        )
        for upload, answer in zip(uploads, batch.finish(), strict=True)
    ]


def _describe(name: str, attributes: Attributes) -> FileInfo:
    if attributes.is_folder:
        return FileInfo(name, is_folder=True)
    return FileInfo(name, attributes.size, attributes.mtime * 10**9, revision=attributes.mode)
