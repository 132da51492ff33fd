"""Writes on plain fsspec calls that never show a part of a file."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from mefpub.backend.errors import PermanentError
from mefpub.backend.files import Upload

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_PIECE = 1 << 18
_LARGEST_IN_MEMORY = 32 << 20


def write_in_pieces(filesystem: "AbstractFileSystem", upload: Upload, path: str) -> None:
    """For a hidden name, under which a truncated file does no harm."""
    with upload.open() as source:
        sink = filesystem.open(path, "wb")
        try:
            shutil.copyfileobj(source, sink, _PIECE)
            sink.close()
        except BaseException:
            _abandon(sink)
            raise


def write_whole(filesystem: "AbstractFileSystem", upload: Upload, path: str) -> None:
    """In one call, since fsspec has no sure way to abort an open file, and closing it shows a part."""
    if upload.size > _LARGEST_IN_MEMORY and not isinstance(upload.source, bytes):
        filesystem.put_file(str(upload.source), path)
        return
    with _reading_source(), upload.open() as source:
        data = source.read()
    _compare_size(upload, len(data))
    filesystem.pipe_file(path, data)


def require_size(upload: Upload) -> None:
    with _reading_source():
        size = len(upload.source) if isinstance(upload.source, bytes) else upload.source.stat().st_size
    _compare_size(upload, size)


def _compare_size(upload: Upload, size: int) -> None:
    if size != upload.size:
        raise PermanentError(f"the source now has {size} bytes, not {upload.size}")


@contextmanager
def _reading_source() -> Iterator[None]:
    """Nothing was sent yet, and a missing source must not pass for a missing file on the store."""
    try:
        yield
    except OSError as error:
        raise PermanentError(f"cannot read the source: {error.strerror or error}") from error


def _abandon(sink: Any) -> None:
    """Drop a failed upload. Left open, it would be sent when it is collected, perhaps much later."""
    from fsspec.spec import AbstractBufferedFile

    with suppress(Exception):
        sink.discard()
    with suppress(Exception):
        if isinstance(sink, AbstractBufferedFile):
            sink.closed = True
        else:
            sink.close()


class NeverCopying:
    """Stands in for a filesystem as `self` of its `mv`, and stops a fallback on copy and delete.

    The filesystem itself is not patched, since a caller may have supplied it and still be using it.
    """

    def __init__(self, real: "AbstractFileSystem") -> None:
        vars(self)["_real"] = real

    def __getattribute__(self, name: str) -> Any:
        if name in ("__dict__", "_real", "mv", "copy", "cp", "cp_file"):
            return super().__getattribute__(name)
        from fsspec import AbstractFileSystem

        # This forwards `__class__` too, which lets `super().mv()` accept the stand-in.
        value = getattr(self._real, name)
        return NeverCopying(value) if isinstance(value, AbstractFileSystem) else value

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._real, name, value)

    def mv(self, *paths: str, **options: Any) -> None:
        type(self._real).mv(self, *paths, **options)

    def copy(self, *paths: str, **options: Any) -> NoReturn:
        raise PermanentError(
            f"{type(self._real).__name__}.mv copies and deletes, which shows partial files; "
            "use a backend for this store that overrides rename() with the server's own"
        )

    cp = cp_file = copy
