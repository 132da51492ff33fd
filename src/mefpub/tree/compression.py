"""An event file is a row of gzip members, so that each is checked by its own CRC before it is used."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from isal import igzip_lib

from mefpub.errors import DamagedFileError
from mefpub.system.disk import NewFile

GZIP_MAGIC = b"\x1f\x8b"
LEVEL = 1
_READ = 64 * 1024
_PIECE = 1024 * 1024
# Above any member that we write. Another program's may be the whole file, and is checked at its end.
_UNCHECKED = 32 * 1024 * 1024

# Once glibc has freed a block of this size, it keeps twice as much for reuse. Otherwise it returns the memory
# of each member to the kernel, and a sixth of `generate`'s time goes to page faults.
bytes(4 * _PIECE)


def member(data: bytes) -> bytes:
    return igzip_lib.compress(data, LEVEL, igzip_lib.COMP_GZIP)


class CompressedFile(NewFile):
    """Compresses a block in a thread while the caller prepares the next, since isal releases the GIL."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._thread = ThreadPoolExecutor(1, "compress")
        self._pending: Future[bytes] | None = None

    def write_block(self, compress: Callable[[], bytes]) -> None:
        """What `compress` returns is written by the next call, or by `sync`."""
        self._replace_pending(self._thread.submit(compress))

    def sync(self) -> None:
        self._replace_pending(None)
        super().sync()

    def close(self) -> None:
        self._thread.shutdown()
        super().close()

    def _replace_pending(self, block: Future[bytes] | None) -> None:
        earlier, self._pending = self._pending, block
        if earlier:
            self.write(earlier.result())


def content(stream: BinaryIO) -> Iterator[bytes]:
    """A file's content in chunks, whether it is compressed or not. It reads no further than it must."""
    data = stream.read(_READ)
    is_compressed = data.startswith(GZIP_MAGIC)
    while data:
        if is_compressed:
            data = yield from _member_content(data, stream)
        else:
            yield data
            data = b""
        data = data or stream.read(_READ)


def _member_content(data: bytes, stream: BinaryIO) -> Generator[bytes, None, bytes]:
    """Yields one member's content, and returns what was read beyond it."""
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
    pieces: list[bytes] = []
    size = 0
    # The inflater misreads a header that reaches it in parts.
    data += stream.read(_READ) if len(data) < 1024 else b""
    while True:
        try:
            pieces.append(inflater.decompress(data, _PIECE))
        except igzip_lib.IsalError as error:  # type: ignore[misc]
            raise DamagedFileError(f"its gzip data is damaged ({error})") from None
        size += len(pieces[-1])
        if inflater.eof or size > _UNCHECKED:
            yield from filter(None, pieces)
            pieces.clear()
        if inflater.eof:
            return inflater.unused_data
        data = stream.read(_READ) if inflater.needs_input else b""
        if inflater.needs_input and not data:
            raise DamagedFileError("its gzip data is cut off")
