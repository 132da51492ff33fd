"""Inflates a gzip stream in place, checking every member."""

import io
from gzip import BadGzipFile
from typing import Any, BinaryIO, cast

from isal import igzip_lib, isal_zlib

from mefpub.errors import DamagedFileError
from mefpub.formats.limits import (
    INFLATION_FREE_BYTES,
    MAX_CONTENT_BYTES,
    MAX_GZIP_HEADER_BYTES,
    MAX_INFLATION,
)

_GZIP_ERRORS = (BadGzipFile, EOFError, OverflowError, cast(type[Exception], igzip_lib.IsalError))


class _Source(io.RawIOBase):
    """The stream as isal reads it. It tells the stream's own failures from the gzip's."""

    def __init__(self, stream: BinaryIO) -> None:
        self.size = 0
        self.failure: BaseException | None = None
        self._stream = stream
        self._ended = False

    def readinto(self, view: Any) -> int:
        if self._ended:
            return 0
        try:
            data = self._stream.read(len(view))
        except BaseException as error:
            self.failure = error
            raise
        if not self.size and not b"\x1f\x8b".startswith(data[:2]):
            raise DamagedFileError("it is not a gzip file; a MEF must be compressed with gzip")
        self._ended = not data
        self.size += len(data)
        view[: len(data)] = data
        return len(data)


class Gunzip:
    """The content of one gzip stream. Once it has failed, it fails in the same way again."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stored = _Source(stream)
        self._failure: BaseException | None = None
        self._inflated = 0
        self._ended = False
        # The reader behind isal's `IGzipFile`. Only it inflates into a buffer of ours, without the GIL.
        self._reader = isal_zlib._GzipReader(cast(BinaryIO, self.stored), MAX_GZIP_HEADER_BYTES)

    def fill(self, view: memoryview) -> int:
        if self._failure:
            raise self._failure
        try:
            return self._inflate(view)
        except BaseException as error:
            self._failure = error
            raise

    def _inflate(self, view: memoryview) -> int:
        if self._ended:
            return 0
        try:
            size: int = self._reader.readinto(view)
        except _GZIP_ERRORS as error:
            if self.stored.failure:
                raise
            raise DamagedFileError(_cause(error)) from None
        if not self.stored.size:
            raise DamagedFileError("the file is empty; even a MEF without events has a gzip header")
        self._ended = not size
        self._inflated += size
        if self._inflated > MAX_CONTENT_BYTES:
            raise DamagedFileError(f"its content is larger than the limit of {MAX_CONTENT_BYTES:,} bytes")
        if self._inflated > max(INFLATION_FREE_BYTES, self.stored.size * MAX_INFLATION):
            raise DamagedFileError(f"it inflates past the limit of {MAX_INFLATION} times its size")
        return size


def inflate_whole(stored: bytes, buffer: bytearray) -> int | None:
    """The size of a small, valid gzip's content, now in `buffer`. For any other, ask `Gunzip`."""
    # A reader of bytes in memory puts no limit on a header, so the file must be too short to pass ours.
    if not stored.startswith(b"\x1f\x8b") or len(stored) >= MAX_GZIP_HEADER_BYTES:
        return None
    if int.from_bytes(stored[-4:], "little") >= len(buffer):
        return None
    try:
        reader = isal_zlib._GzipReader(cast(BinaryIO, stored))
        size: int = reader.readinto(buffer)
        return None if reader.read(1) else size
    except _GZIP_ERRORS:
        return None


def _cause(error: Exception) -> str:
    if isinstance(error, EOFError):
        return "the gzip data is cut short"
    if isinstance(error, OverflowError):
        return f"a gzip header is longer than the limit of {MAX_GZIP_HEADER_BYTES:,} bytes"
    if str(error).startswith("Not a gzipped file"):
        return "other bytes follow the end of the gzip data"
    return f"the gzip data is corrupt: {error}"
