"""The filesystem of a target with its writes, for the owner of the lease and for the stream archive."""

import errno
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from mefpub.backend import AlreadyExistsError, Content, PermanentError, Staged, StorageError, TransientError
from mefpub.formats.packed import Packed, pieces
from mefpub.storage.filesystem import LARGEST_WHOLE, TargetFileSystem, to_datetime
from mefpub.storage.small_files import create_file, replace_file, was_changed, write_failure, written_at
from mefpub.storage.target import Target
from mefpub.storage.target_time import ClockReading

__all__ = ["TransientError", "WritableFileSystem"]


class WritableFileSystem(TargetFileSystem):
    """A file shows whole or not at all, and paths are never patterns.

    A write whose outcome is unknown raises `TransientError`: look again, and then repeat it.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._last_read: dict[str, Content] = {}
        self._last_created: Staged | None = None
        self._creation_began = 0.0
        self._last_replaced: dict[str, tuple[Packed, str]] = {}
        self.keeps_copy = False
        """Whether to keep the file that was replaced last, for `as_written`."""
        self.reading: ClockReading | None = None
        """The target's clock, by the last new file whose mtime was asked for."""

    @property
    def can_rename(self) -> bool:
        """Whether there are real folders, and `mv`."""
        return self._target.renames

    def replace(self, path: str, data: bytes | Packed, guard: Callable[[], None]) -> None:
        """An extension: put `data` in place of the file as the last read of a list found it, or missed it.

        `guard` runs once the new file is staged, and raises to cancel the write.
        """
        self._replace(path, data, self._last_read.pop(path, None), guard)

    def as_written(self, path: str) -> Packed | None:
        """The file that was replaced last, if the store told its version. It may have changed since."""
        return self._last_replaced[path][0] if path in self._last_replaced else None

    def replace_unless_changed(self, path: str, data: Packed, guard: Callable[[], None]) -> bool:
        """`replace` a file that is still `as_written`. Only for a store that is known to compare versions."""
        try:
            self._replace(path, data, Content(b"", self._last_replaced[path][1]), guard)
        except TransientError as error:
            if was_changed(error):
                return False
            raise
        return True

    def pipe_file(self, path: str, value: bytes, mode: str = "create", **options: Any) -> None:
        """Write a new file. A taken name is `FileExistsError`."""
        self._require_create(mode)
        self._creation_began = self._target.clock.time()
        self._last_created = create_file(self._target, self._strip_protocol(path), value)
        if self._last_created is None:
            raise _taken(path)

    def put_file(
        self,
        lpath: str,
        rpath: str,
        mode: str = "create",
        verify: Callable[[BinaryIO], bool] | None = None,
        **options: Any,
    ) -> None:
        """Upload a new file. `verify` reads the copy back, before it shows where the store renames."""
        self._require_create(mode)
        target, name = self._target, self._strip_protocol(rpath)
        [staged] = target.uploads.stage([target.uploads.new("file", name, Path(lpath))])
        if not isinstance(staged, Staged):
            raise target.connection.failure(f"write {name}", staged)
        if verify and target.renames and staged.token:
            self._verify(staged.token, verify)
        [error] = target.uploads.commit([staged])
        if error:
            if isinstance(error, TransientError):
                target.close()
            target.uploads.discard([staged])
            raise (
                _taken(name) if isinstance(error, AlreadyExistsError) else write_failure(target, name, error)
            )
        if verify and not target.renames:
            self._verify(name, verify)

    def modified(self, path: str) -> datetime:
        """Right after `pipe_file` this needs no request, if staging has shown the mtime."""
        created, self._last_created = self._last_created, None
        if created and created.name == path:
            self.reading = ClockReading.of(
                self._target, written_at(self._target, created), self._creation_began
            )
            return to_datetime(round(self.reading.mtime * 1000) * 10**6)
        return super().modified(path)

    def mv(self, path1: str, path2: str, **options: Any) -> None:
        """Rename a file or folder to a free name."""
        try:
            self._target.move(*self._strip_protocol([path1, path2]))
        except StorageError as error:
            raise write_failure(self._target, path2, error) from error

    def rm(self, path: str | list[str], **options: Any) -> None:
        """In one batch. A file that is already gone is success."""
        self._target.remove(self._strip_protocol(path if isinstance(path, list) else [path]))

    rm_file = rm

    def mkdir(self, path: str, **options: Any) -> None:
        """A folder that exists is success."""
        self._target.make_folder(self._strip_protocol(path))

    def rmdir(self, path: str) -> None:
        self._target.remove_folder(self._strip_protocol(path))

    def _replace(
        self, path: str, data: bytes | Packed, current: Content | None, guard: Callable[[], None]
    ) -> None:
        def look() -> Content | None:
            guard()
            return current

        self._last_replaced = {}
        with ExitStack() as stack:
            source = self._large_source(data, stack) if len(data) > LARGEST_WHOLE else bytes(data)
            version = replace_file(self._target, "file", path, source, look).version
        if version and self.keeps_copy:
            self._last_replaced = {path: (data if isinstance(data, Packed) else Packed(data), version)}

    def _large_source(self, data: bytes | Packed, stack: ExitStack) -> Path | bytes:
        from mefpub.system.memory import release_unused

        # One large block cannot reuse what a merge has freed.
        release_unused()
        # An object store's library takes half of the memory that a publisher may have.
        return bytes(data) if self.can_rename else _in_temporary_file(data, stack)

    def _read(self, names: list[str], limit: int) -> list[Content | PermanentError | None]:
        answers = super()._read(names, limit)
        self._last_read = {
            name: Content(b"", answer.version)
            for name, answer in zip(names, answers, strict=True)
            if isinstance(answer, Content)
        }
        return answers

    def _read_packed(self, name: str) -> tuple[Packed | Exception, str | None]:
        data, version = super()._read_packed(name)
        if isinstance(data, Packed):
            self._last_read[name] = Content(b"", version)
        return data, version

    def _verify(self, name: str, verify: Callable[[BinaryIO], bool]) -> None:
        try:
            with self.open(name) as copy:
                if verify(copy):
                    return
        except FileNotFoundError:
            pass
        self.rm(name)
        raise TransientError(f"the copy of {name} that was read back differs from the original")

    def _require_create(self, mode: str) -> None:
        if mode != "create":
            raise NotImplementedError("only `replace` overwrites a file")


def _in_temporary_file(data: bytes | Packed, stack: ExitStack) -> Path | bytes:
    """In a temporary file that has no name, so that a crash leaves nothing. Failing that, in memory."""
    from tempfile import TemporaryFile

    with suppress(OSError), ExitStack() as opened:
        file = opened.enter_context(TemporaryFile())
        file.writelines(pieces(data))
        file.flush()
        # By the process id, so that a program which a backend runs can open it too.
        path = Path("/proc/self/fd").resolve() / str(file.fileno())
        if path.stat().st_size == len(data):
            stack.enter_context(opened.pop_all())
            return path
    return bytes(data)


def _taken(name: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "the name is taken", name)
