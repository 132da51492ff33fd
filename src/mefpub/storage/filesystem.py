"""A target as a read-only fsspec filesystem. Reports, the audit and the archive work on this."""

import errno
import io
import posixpath
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from glob import has_magic
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem

from mefpub.backend import Content, FileInfo, PermanentError, TooLargeError
from mefpub.errors import DamagedFileError, TargetError
from mefpub.formats.packed import Packed
from mefpub.storage.download import Download, not_found
from mefpub.storage.target import Target

__all__ = ["FileInfo", "TargetFileSystem", "to_datetime"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BUFFER = 64 * 1024
LARGEST_WHOLE = 4 * 1024 * 1024


def to_datetime(mtime_ns: int) -> datetime:
    """Truncated, so that an mtime is never rounded into the next day."""
    return _EPOCH + timedelta(microseconds=mtime_ns // 1000)


class TargetFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Paths are relative to the target, and times follow its backend's mtime semantics.

    Requests are retried. A store that cannot be reached raises `TargetError`, also from `exists` and
    with `on_error`, so that no failure is taken for an absent file.
    """

    protocol = "mefpub"
    cachable = False

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        name = posixpath.normpath(super()._strip_protocol(path).lstrip("/"))
        if name.partition("/")[0] == "..":
            raise PermissionError(errno.EACCES, "the path leads out of the target", path)
        return "" if name == "." else name

    def scan(
        self, path: str = "", *, prefixes: tuple[str, ...] = ("",), brief: tuple[str, ...] = ()
    ) -> Iterator[FileInfo]:
        """An extension: `ls` as a stream, of the names that have a prefix. A missing subfolder is empty.

        Names that begin with one of `brief` may lack their size and mtime. After a lost connection the
        listing starts again, so a name may come twice. Make no other request until it has ended.
        """
        return self._target.listing(self._strip_protocol(path), prefixes=prefixes, brief=brief)

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        name = self._strip_protocol(path)
        own = self._stat(name) if name else None
        if name and not own and self._target.renames:
            raise not_found(name)
        files = [own] if own and not own.is_folder else self._target.files(name)
        if name and not files and not own:
            raise not_found(name)
        files.sort(key=lambda file: file.name)
        return [_details(file) if detail else file.name for file in files]

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        name = self._strip_protocol(path)
        found = self._stat(name)
        # A folder of an object store exists only in the names of its files.
        if found is None and (self._target.renames or not any(self.scan(name, brief=("",)))):
            raise not_found(name)
        return _details(found or FileInfo(name, is_folder=True))

    def exists(self, path: str, **options: Any) -> bool:
        try:
            return bool(self.info(path))
        except FileNotFoundError:
            return False

    def isfile(self, path: str) -> bool:
        found = self._stat(self._strip_protocol(path))
        return found is not None and not found.is_folder

    def modified(self, path: str) -> datetime:
        name = self._strip_protocol(path)
        found = self._stat(name)
        if found is None:
            raise not_found(name)
        if found.is_folder:
            raise IsADirectoryError(errno.EISDIR, "a target's folder has no mtime", name)
        return to_datetime(found.mtime_ns)

    def sizes(self, paths: Sequence[str], on_error: str = "raise") -> list[Any]:
        """In one batch. With `on_error="return"`, a missing file gives its `FileNotFoundError`."""
        names = self._strip_protocol(list(paths))
        sizes = [
            found.size if found else not_found(name)
            for name, found in zip(names, self._target.stat(names), strict=True)
        ]
        return list(_checked(dict(enumerate(sizes)), on_error).values())

    def cat(
        self,
        path: Any,
        recursive: bool = False,
        on_error: str = "raise",
        *,
        limit: int = sys.maxsize,
        expand: bool = True,
        **options: Any,
    ) -> Any:
        """A list is read in one batch. With `expand=False` its paths are names, and never patterns.

        A file's error is `FileNotFoundError`, `PermissionError` if the store will not give it, or
        `DamagedFileError` past `limit` bytes.
        """
        names = self._strip_protocol(path if isinstance(path, list) else [path])
        is_pattern = expand and any(map(has_magic, names))
        if options or recursive:
            return super().cat(path, recursive, on_error, **options)
        if not (is_pattern or isinstance(path, list)):
            return _checked({path: _data(names[0], self._target.read(names, limit)[0])}, "raise")[path]
        if is_pattern:
            names = self.expand_path(names)
        answers = self._read(names, limit)
        return _checked(
            {name: _data(name, each) for name, each in zip(names, answers, strict=True)}, on_error
        )

    def read_lists(self, names: list[str]) -> dict[str, bytes | Packed | Exception]:
        """An extension: `cat` of reports or meta files, with their errors. Large ones come singly, packed."""
        answers: dict[str, bytes | Packed | Exception] = dict(
            zip(names, map(_data, names, self._read(names, LARGEST_WHOLE)), strict=True)
        )
        for name in [name for name, answer in answers.items() if isinstance(answer, DamagedFileError)]:
            # Late, since it loads ctypes.
            from mefpub.system.memory import release_unused

            # A backend's errors have tracebacks, which keep the callers' reports in a cycle.
            release_unused()
            answers[name] = self._read_packed(name)[0]
        return answers

    def get(self, *arguments: Any, **options: Any) -> None:
        AbstractFileSystem.get(_RootedPaths(self._target), *arguments, **options)

    def _read(self, names: list[str], limit: int) -> list[Content | PermanentError | None]:
        return self._target.read(names, limit)

    def _read_packed(self, name: str) -> tuple[Packed | Exception, str | None]:
        answer = self._target.read_packed(name)
        return answer if isinstance(answer, tuple) else (_error(name, answer), None)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> BinaryIO:
        if mode != "rb":
            self._refuse_write()
        file = _File(Download(self._target, path), _BUFFER)
        file.fs = self
        # A backend may look for the file only when it is first read.
        file.peek(1)
        return file

    def _stat(self, name: str) -> FileInfo | None:
        if not name:
            # Only a listing tells a missing bucket from an empty one.
            self._target.files(prefixes=(self._target.layout.stem,), brief=("",))
            return FileInfo("", is_folder=True)
        try:
            return self._target.stat([name])[0]
        except TargetError:
            # Some stores have their own error for a path through a file. An outage closes the connection.
            if self._target.connection.is_open and "/" in name and not self.isdir(posixpath.dirname(name)):
                return None
            raise

    def _refuse_write(self, *arguments: Any, **options: Any) -> Any:
        raise PermissionError(errno.EROFS, f"{self._target.name}: a target's filesystem is read-only")

    cp_file = makedirs = mkdir = mv = pipe_file = put_file = rm = rm_file = rmdir = touch = _refuse_write


class _RootedPaths(TargetFileSystem):
    """fsspec's `get` takes a path without a slash for a bucket, and leaves its name out of the copy's."""

    def expand_path(self, *arguments: Any, **options: Any) -> list[str]:
        return sorted({"/" + path.lstrip("/") for path in super().expand_path(*arguments, **options)})


class _File(io.BufferedReader):
    """With the `size` that fsspec's helpers ask a file for."""

    fs: TargetFileSystem

    @property
    def size(self) -> int:
        return int(self.fs.size(self.name))


def _details(file: FileInfo) -> dict[str, Any]:
    if file.is_folder:
        return {"name": file.name, "type": "directory", "size": 0}
    return {"name": file.name, "type": "file", "size": file.size, "mtime": file.mtime_ns // 1000 / 1e6}


def _data(name: str, answer: Content | PermanentError | None) -> bytes | Exception:
    return answer.data if isinstance(answer, Content) else _error(name, answer)


def _error(name: str, answer: PermanentError | None) -> Exception:
    if answer is None:
        return not_found(name)
    return (
        DamagedFileError(str(answer)) if isinstance(answer, TooLargeError) else PermissionError(str(answer))
    )


def _checked(answers: dict[Any, Any], on_error: str) -> dict[Any, Any]:
    if on_error == "return":
        return answers
    errors = [answer for answer in answers.values() if isinstance(answer, Exception)]
    if errors and on_error == "raise":
        raise errors[0]
    return {key: answer for key, answer in answers.items() if not isinstance(answer, Exception)}
