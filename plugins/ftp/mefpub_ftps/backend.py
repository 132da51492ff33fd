"""Declares the FTP and FTPS backends, and spreads each batch over several connections."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, TypeVar

from mefpub.backend import (
    Abilities,
    Backend,
    ConfigError,
    FileInfo,
    Location,
    MtimeClock,
    MtimeSemantics,
    NotFoundError,
    PermanentError,
    Staged,
    StampedAt,
    StorageError,
    TransientError,
    Upload,
    Visibility,
    nanoseconds,
)
from mefpub_ftps.options import FtpOptions

if TYPE_CHECKING:
    from ssl import SSLContext

    from fsspec import AbstractFileSystem

    from mefpub_ftps.filesystem import FtpFileSystem
    from mefpub_ftps.listing import Entry

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# A login takes about as long as this many items of a batch.
_ITEMS_FOR_A_LOGIN = 3


class FtpBackend(Backend):
    name = "ftp"
    schemes: ClassVar[tuple[str, ...]] = ("ftp",)
    Options = FtpOptions
    visibility = Visibility.RENAME
    mtime_semantics = MtimeSemantics(
        field="MDTM or MLSD",
        clock=MtimeClock.SERVER,
        stamped_at=StampedAt.LAST_WRITE,
        resolution=1.0,
        kept_by_rename=True,
        redate="touch -d on the server",
    )

    def __init__(self, location: Location, options: Any, filesystem: "AbstractFileSystem | None" = None):
        super().__init__(location, options, filesystem)
        if not location.host:
            raise ConfigError(f"the URL needs a host, as in {location.scheme}://user@host/incoming")
        if location.scheme == "ftp" and (options.ca_bundle or options.implicit_tls):
            raise ConfigError("options: ca_bundle and implicit_tls need an ftps:// URL; ftp:// has no TLS")
        if set(options.password or location.password or "") & set("\r\n\0"):
            raise ConfigError("the password has a line end or a NUL, which FTP cannot send; remove that")
        self.abilities = Abilities(rename_replaces=options.rename_replaces)

    @classmethod
    def accepts(cls, filesystem: "AbstractFileSystem") -> bool:
        return False

    def check_warnings(self) -> list[str]:
        return ["ftp:// sends the password and the files unencrypted; use ftps:// if the server has TLS"]

    def tls_context(self) -> "SSLContext | None":
        return None

    def connect(self) -> "FtpFileSystem":
        from mefpub_ftps.filesystem import FtpFileSystem
        from mefpub_ftps.pool import Pool
        from mefpub_ftps.session import Session

        log_in = partial(Session, self.location, self.options, self.tls_context())
        return FtpFileSystem(Pool(log_in, self.options.connections))

    def change_folder(self, location: Location) -> None:
        self.location = location

    def disconnect(self, filesystem: "AbstractFileSystem") -> None:
        filesystem.pool.close()

    @property
    def root(self) -> str:
        """`/~/x` and an empty path start at the login directory."""
        path = self.location.path
        if path in ("", "/~") or path.startswith("/~/"):
            return str(self.fs.home.rstrip("/") + path[2:] or "/")
        return path

    def classify(self, error: Exception) -> StorageError:
        from mefpub_ftps.errors import classify

        if (failure := classify(error)) is None:
            return super().classify(error)
        # Some servers quote the command that they refuse.
        if password := self.options.password or self.location.password:
            failure.args = (str(failure).replace(f"PASS {password}", "PASS ***"),)
        return failure

    def mtime(self, info: Mapping[str, Any]) -> datetime:
        from mefpub_ftps.listing import parse_time

        return parse_time(info["modify"]) if info["modify"] else self.fs.modified(info["name"])

    def each(self, items: Sequence[Item], action: Callable[[Item], Answer]) -> list[Answer | StorageError]:
        from concurrent.futures import ThreadPoolExecutor

        pool, in_turn = self.fs.pool, partial(super().each, action=action)
        count = min(pool.grow(len(items) // _ITEMS_FOR_A_LOGIN), len(items))
        with self.fs.batch():
            if count < 2:
                return in_turn(items)
            with ThreadPoolExecutor(count) as threads:
                try:
                    shares = list(threads.map(in_turn, [items[first::count] for first in range(count)]))
                except BaseException:
                    pool.interrupt()
                    raise
        return [shares[at % count][at // count] for at in range(len(items))]

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        def describe(entry: "Entry") -> FileInfo:
            name = posixpath.join(folder, entry.name)
            if entry.type == "other":
                return self._stat(name)
            if entry.type == "directory" or entry.name.startswith(brief):
                return FileInfo(name, entry.size, is_folder=entry.type == "directory")
            mtime = self.mtime({"name": self.path(name), "modify": entry.modify})
            return FileInfo(name, entry.size, nanoseconds(mtime))

        to_ask = []
        for entry in self.fs.entries(self.path(folder), prefixes):
            lacks_time = entry.type == "file" and not entry.modify and not entry.name.startswith(brief)
            if lacks_time or entry.type == "other":
                to_ask.append(entry)
            else:
                yield describe(entry)
        for answer in self.each(to_ask, describe):
            if isinstance(answer, FileInfo):
                yield answer
            elif not isinstance(answer, NotFoundError):
                raise answer

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        def stage_one(upload: Upload) -> Staged:
            self.write(upload, path := self.path(upload.staging_name))
            # No mtime: it would cost each MEF a round trip, and only a few files need it.
            if (size := self.info(path)["size"]) != upload.size:
                raise TransientError(f"the server has {size} of {upload.size} bytes")
            return Staged(upload.name, upload.staging_name, upload)

        return super().stage(uploads) if len(uploads) == 1 else self.each(uploads, stage_one)

    def write(self, upload: Upload, path: str) -> None:
        with _opened(upload) as source:
            self.fs.store(source, path)

    def write_directly(self, uploads: Sequence[Upload]) -> list[StorageError | None]:
        from mefpub_ftps.errors import IncompleteUploadError

        def write_one(upload: Upload) -> None:
            try:
                self.write(upload, self.path(upload.name))
            except IncompleteUploadError as error:
                raise TransientError(str(error)) from error

        return self.each(uploads, write_one)

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        if len({file.name for file in staged}) < len(staged):
            # Side by side, two looks at one name would both find it free.
            return [answer for file in staged for answer in self.commit([file])]
        return super().commit(staged)

    def rename(self, source: str, destination: str, *, overwrite: bool) -> None:
        from mefpub_ftps.filesystem import RenameRefusedError

        try:
            self.fs.mv(source, destination)
        except RenameRefusedError as error:
            if self.location.drained and not overwrite:
                # A consumer may have taken a copy that showed before the server failed.
                raise TransientError(str(error)) from error
            raise

    def make_folder(self, name: str) -> None:
        parts = name.split("/")
        for depth in range(len(parts)):
            self.fs.mkdir(self.path("/".join(parts[: depth + 1])))


class FtpsBackend(FtpBackend):
    name = "ftps"
    schemes = ("ftps",)

    def check_warnings(self) -> list[str]:
        return []

    change_folder = FtpBackend.change_folder

    def tls_context(self) -> "SSLContext":
        from mefpub_ftps.session import tls_context

        return tls_context(self.options)


def _opened(upload: Upload) -> BinaryIO:
    """Nothing is sent yet, and a missing source must not pass for a missing folder on the server."""
    try:
        size = len(upload.source) if isinstance(upload.source, bytes) else upload.source.stat().st_size
        if size != upload.size:
            raise PermanentError(f"the source now has {size} bytes, not {upload.size}")
        return upload.open()
    except OSError as error:
        raise PermanentError(f"cannot read the source: {error.strerror or error}") from error
