"""Files on a local disk or a mount: copied in the kernel, synced in groups, renamed without overwriting."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

from mefpub.backend import (
    Abilities,
    Backend,
    ConfigError,
    FileInfo,
    Location,
    MtimeClock,
    MtimeSemantics,
    PermanentError,
    Space,
    Staged,
    StampedAt,
    StorageError,
    TransientError,
    Upload,
    Visibility,
)
from mefpub_local import modes, syscalls

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# One sync of the file system also waits for other programs' writes, so it pays only for many files.
_GROUP = 32
_PIECE = 1 << 20
_SEE_CHECK = "`mefpub check` shows what this account may do"


@dataclass(frozen=True)
class LocalOptions:
    sync: Literal["auto", "each"] = "auto"


class LocalBackend(Backend):
    name = "local"
    schemes = ("file",)
    Options = LocalOptions
    applies_file_mode = True
    visibility = Visibility.RENAME
    mtime_semantics = MtimeSemantics(
        field="st_mtime",
        clock=MtimeClock.HOST,
        stamped_at=StampedAt.LAST_WRITE,
        # The field counts nanoseconds, but the kernel fills it from a clock up to two 10 ms ticks behind.
        resolution=0.02,
        kept_by_rename=True,
        redate="touch -d",
    )
    abilities = Abilities(exclusive_create=True, atomic_rename=True, rename_replaces=True)

    def __new__(cls, location: Location, options: Any, filesystem: "AbstractFileSystem | None" = None) -> Any:
        if location.host not in ("", "localhost"):
            raise ConfigError("a file:// URL needs an absolute path, as in file:///srv/mef")
        # System calls do what fsspec's own class would. Any other class may need to see each request.
        if filesystem is not None:
            from fsspec.implementations.local import LocalFileSystem

            from mefpub_local.supplied import SuppliedBackend

            if type(filesystem) is not LocalFileSystem:
                if location.file_mode is not None:
                    raise ConfigError("file_mode: a subclass of LocalFileSystem sets no modes; remove it")
                return SuppliedBackend(location, options, filesystem)
        return super().__new__(cls)

    def connect(self) -> "AbstractFileSystem":
        from fsspec.implementations.local import LocalFileSystem

        return LocalFileSystem(skip_instance_cache=True)

    def start(self) -> None:
        _revalidate(self.root)
        if not syscalls.renames_atomically(self.root):
            self.abilities = replace(self.abilities, atomic_rename=False)

    def close(self) -> None:
        if thread := vars(self).pop("_thread", None):
            thread.shutdown()
        super().close()

    def space(self) -> Space | None:
        return Space.from_statvfs(os.statvfs(self.root))

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        base = f"{folder}/" if folder else ""
        try:
            entries = os.scandir(self.path(folder))
        except PermissionError as error:
            raise PermanentError(f"{error.strerror}; {_SEE_CHECK}") from None
        with entries:
            for entry in entries:
                if not entry.name.startswith(prefixes):
                    continue
                if entry.name.startswith(brief):
                    yield FileInfo(base + entry.name, is_folder=_is_folder(entry))
                    continue
                try:
                    status = entry.stat()
                except OSError as error:
                    if error.errno in (errno.ENOENT, errno.ELOOP):
                        continue
                    raise
                yield _describe(base + entry.name, status)

    def stat(self, names: Sequence[str]) -> list[FileInfo | StorageError]:
        self._refresh(names)
        return self.each(names, lambda name: _describe(name, os.stat(self.path(name))))

    def open(self, name: str) -> BinaryIO:
        try:
            return open(self.path(name), "rb", opener=_open_at_once)
        except FileNotFoundError:
            self._refresh([name])
            return open(self.path(name), "rb", opener=_open_at_once)

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        with _opened_folder(self.root) as root:
            answers = self.each(uploads, self._copy)
            written = [answer.token or "" for answer in answers if isinstance(answer, Staged)]
            grouped = len(written) >= _GROUP and self.options.sync == "auto"
            if written and not (grouped and root is not None and syscalls.sync_file_system(root)):
                syscalls.sync_paths([self.path(name) for name in written])
                # After a power cut, a staged name that had not reached the disk would pass for committed.
                self._sync_folders(written)
        return answers

    def stage_ahead(self, uploads: Sequence[Upload]) -> Callable[[], list[Staged | StorageError]] | None:
        return self._thread.submit(self.stage, uploads).result if len(uploads) >= _GROUP else None

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        answers = self.each(staged, self._commit)
        self._sync_folders(name for file in staged for name in (file.name, file.token or ""))
        return answers

    def write_directly(self, uploads: Sequence[Upload]) -> list[StorageError | None]:
        answers = self.each(uploads, self._write_directly)
        self._sync_folders(each.name for each, error in zip(uploads, answers, strict=True) if not error)
        return answers

    def replace(self, staged: Staged, version: str | None) -> None:
        os.replace(self.path(staged.token or ""), self.path(staged.name))
        self._sync_folders([staged.name])

    def move(self, source: str, destination: str) -> None:
        self._rename(source, destination)
        self._sync_folders([source, destination])

    def remove(self, names: Sequence[str]) -> list[StorageError | None]:
        return self.each(names, lambda name: os.unlink(self.path(name)))

    def make_folder(self, name: str) -> None:
        modes.make_folder(self.path(name), self.location.folder_mode)
        self._sync_folders([name])

    def remove_folder(self, name: str) -> None:
        os.rmdir(self.path(name))

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, thread_name_prefix="mefpub-local")

    def _refresh(self, names: Iterable[str]) -> None:
        """Make sure that "absent" will be true of these names."""
        try:
            _revalidate(self.root)
        except FileNotFoundError:
            raise PermanentError("the target's directory is gone; create or mount it") from None
        for folder in {name.rpartition("/")[0] for name in names} - {""}:
            with suppress(FileNotFoundError):
                _revalidate(self.path(folder))

    def _copy(self, upload: Upload) -> Staged:
        path = self.path(upload.staging_name)
        sink = modes.create_file(path, self.location.file_mode)
        try:
            _fill(sink, upload)
        finally:
            os.close(sink)
        # After the close, since that is when NFS reports a full disk and takes the server's mtime.
        status = os.stat(path)
        if status.st_size != upload.size:
            raise TransientError(f"the copy has {status.st_size} of {upload.size} bytes")
        return Staged(upload.name, upload.staging_name, upload, status.st_mtime_ns)

    def _write_directly(self, upload: Upload) -> None:
        path = self.path(upload.name)
        _require_source(upload)
        try:
            sink = modes.create_file(path, self.location.file_mode)
        except FileNotFoundError:
            raise TransientError("its folder does not exist", refused=True) from None
        try:
            try:
                _fill(sink, upload)
                # By descriptor, since a consumer may take the file at the close.
                os.fsync(sink)
                if (size := os.fstat(sink).st_size) != upload.size:
                    raise TransientError(f"the copy has {size} of {upload.size} bytes")
            except BaseException:
                with suppress(OSError):
                    os.unlink(path)
                raise
            finally:
                os.close(sink)
        except OSError as error:
            raise TransientError(str(self.classify(error))) from error

    def _commit(self, file: Staged) -> None:
        try:
            self._rename(file.token or "", file.name)
        except (FileNotFoundError, FileExistsError):
            raise
        except OSError as error:
            if self.location.drained and not self.abilities.atomic_rename:
                # The mount may have shown a copy, which a consumer has taken, and failed after that.
                raise TransientError(str(self.classify(error))) from error
            raise

    def _rename(self, source: str, destination: str) -> None:
        old, new = self.path(source), self.path(destination)
        try:
            syscalls.rename_noreplace(old, new)
            return
        except OSError as error:
            if error.errno not in syscalls.UNSUPPORTED:
                raise
        # A link refuses a taken name, but a crash before the unlink would leave a drained target in doubt.
        if not self.location.drained:
            try:
                os.link(old, new)
            except OSError as error:
                if error.errno not in (errno.EPERM, *syscalls.UNSUPPORTED):
                    raise
            else:
                self.abilities = replace(self.abilities, atomic_rename=False)
                # The file is visible now, so the commit must not fail. A stale staged name is removed later.
                with suppress(OSError):
                    os.unlink(old)
                return
        self.abilities = replace(self.abilities, exclusive_create=False)
        if os.path.lexists(new):
            raise FileExistsError(new)
        os.rename(old, new)

    def _sync_folders(self, names: Iterable[str]) -> None:
        for folder in {name.rpartition("/")[0] for name in names}:
            try:
                syscalls.sync_if_supported(self.path(folder))
            except PermissionError:
                # A folder that may only be written to cannot be opened for a sync of its own.
                os.sync()
            except OSError as error:
                raise TransientError(f"cannot sync the directory: {error.strerror}") from error


def _revalidate(folder: str) -> None:
    """Opening a directory makes an NFS client ask again about names that it cached as absent."""
    with _opened_folder(folder):
        pass


@contextmanager
def _opened_folder(folder: str) -> Iterator[int | None]:
    """None for a drop box, which may be entered but not read."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except PermissionError:
        if not os.access(folder, os.W_OK | os.X_OK):
            raise
        descriptor = None
    try:
        yield descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _open_at_once(path: str, flags: int) -> int:
    """A named pipe would keep a plain open waiting for ever."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    mode = os.fstat(descriptor).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        os.close(descriptor)
        raise PermanentError("not a regular file")
    return descriptor


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _describe(name: str, status: os.stat_result) -> FileInfo:
    if stat.S_ISDIR(status.st_mode):
        return FileInfo(name, is_folder=True)
    return FileInfo(name, status.st_size, status.st_mtime_ns, revision=status.st_ctime_ns)


def _require_source(upload: Upload) -> None:
    """Before the name shows, so that a bad source leaves nothing in doubt."""
    try:
        with Upload.open(upload) as source:
            size = source.seek(0, os.SEEK_END)
    except OSError as error:
        raise PermanentError(f"cannot read the source: {error.strerror}") from error
    if size != upload.size:
        raise PermanentError(f"the source now has {size} bytes, not {upload.size}")


def _fill(sink: int, upload: Upload) -> None:
    if isinstance(upload.source, bytes):
        _write(sink, upload.source)
    else:
        _copy_file(os.fspath(upload.source), sink, upload.size)


def _write(sink: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(sink, view) :]


def _copy_file(path: str, sink: int, size: int) -> None:
    source = os.open(path, os.O_RDONLY)
    try:
        # Where the kernel cannot copy, the loop below goes on from the same offsets and meets any real error.
        with suppress(OSError, AttributeError):
            while size and (copied := os.copy_file_range(source, sink, size)):
                size -= copied
        while size and (data := os.read(source, min(size, _PIECE))):
            _write(sink, data)
            size -= len(data)
    finally:
        os.close(source)
