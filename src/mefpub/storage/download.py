"""A file on a target, read as a stream that survives a lost connection."""

import errno
import io
from contextlib import suppress
from typing import Any, BinaryIO

from isal.isal_zlib import crc32

from mefpub.backend import NotFoundError, PermanentError, StorageError
from mefpub.storage.connection import RefusedError
from mefpub.storage.target import Target

_SKIP_PIECE = 1 << 20


def not_found(name: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "no such file on the target", name)


class Download(io.RawIOBase):
    """A backend reads only from a file's start, so a retry or a step back reads up to its place again."""

    def __init__(self, target: Target, name: str) -> None:
        self.name = name
        self._target = target
        self._stream: BinaryIO | None = None
        self._position = 0
        self._received = self._checksum = 0
        """How many bytes the stream has given, and their CRC."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._target.filesystem.size(self.name)
        elif whence == io.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise ValueError("cannot seek before the start of a file")
        if offset < self._received:
            self._drop()
            self._received = self._checksum = 0
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        connection = self._target.connection
        budget = connection.budget()
        while True:
            try:
                with connection.attempt() as backend:
                    if self._stream is None:
                        self._stream = backend.open(self.name)
                        self._catch_up(self._stream)
                    self._skip(self._stream, self._position)
                    data = self._take(self._stream, len(buffer))
                break
            except StorageError as error:
                self._drop()
                if isinstance(error, NotFoundError):
                    raise not_found(self.name) from None
                if isinstance(error, PermanentError):
                    raise RefusedError(str(connection.failure(f"read {self.name}", error))) from error
                connection.retry_or_fail(budget, f"read {self.name}", error)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._drop()
        super().close()

    def _catch_up(self, stream: BinaryIO) -> None:
        """Read again what an earlier stream gave, so that no reader gets halves of two versions."""
        length = checksum = 0
        while length < self._received and (data := stream.read(min(self._received - length, _SKIP_PIECE))):
            length, checksum = length + len(data), crc32(data, checksum)
        if (length, checksum) != (self._received, self._checksum):
            raise PermanentError("it was changed while it was being read")

    def _skip(self, stream: BinaryIO, to: int) -> None:
        while self._received < to and self._take(stream, min(to - self._received, _SKIP_PIECE)):
            pass

    def _take(self, stream: BinaryIO, size: int) -> bytes:
        data = stream.read(size)
        self._received, self._checksum = self._received + len(data), crc32(data, self._checksum)
        return data

    def _drop(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            with suppress(Exception):
                stream.close()
