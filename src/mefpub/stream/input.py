"""Bytes from a pipe or a file, as UTF-8 with plain line ends, in chunks that never wait long."""

import codecs
import select
import time
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from mefpub.errors import ConfigError
from mefpub.tree.compression import GZIP_MAGIC

_CHUNK = 512 * 1024
_TICK = 0.1
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Stands for bytes that are no text. It is no UTF-8 either, so that its line is refused.
_NO_TEXT = b"\xff"


def arrivals(source: BinaryIO, stop: Callable[[], bool]) -> Iterator[bytes]:
    """The input until it ends or `stop` says so. While it is idle, an empty chunk comes every tick."""
    return _plain_line_ends(_as_utf8(_chunks(source, stop)))


def _chunks(source: BinaryIO, stop: Callable[[], bool]) -> Iterator[bytes]:
    read = getattr(source, "read1", source.read)
    try:
        poller = select.poll()
        poller.register(source.fileno(), select.POLLIN)
    except (OSError, AttributeError):
        while not stop() and (data := read(_CHUNK)):
            yield data
        return
    has_ended = False
    while not has_ended and not stop():
        parts, size, deadline = [], 0, time.monotonic() + _TICK
        while size < _CHUNK and (left := deadline - time.monotonic()) > 0 and poller.poll(left * 1000):
            parts.append(read(_CHUNK))
            size += len(parts[-1])
            if has_ended := not parts[-1]:
                break
        yield b"".join(parts)


def _encoding(head: bytes) -> str | None:
    if head.startswith(GZIP_MAGIC):
        raise ConfigError("the input is compressed; pass it through zcat first")
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, the zero halves of ASCII characters give UTF-16 away.
    zeros = "".join("x" if byte else "0" for byte in head[:4])
    return {"x0x0": "utf-16-le", "0x0x": "utf-16-be"}.get(zeros)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 4:
            break
        yield b""
    encoding = _encoding(head)
    if encoding is None:
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    try:
        yield decoder.decode(head).encode(errors="surrogatepass")
        for chunk in chunks:
            yield decoder.decode(chunk).encode(errors="surrogatepass")
    except UnicodeDecodeError as error:
        raise ConfigError(f"the input begins as {encoding} but is not ({error.reason}); send UTF-8") from None
    if decoder.getstate()[0]:
        yield _NO_TEXT


def _plain_line_ends(chunks: Iterable[bytes]) -> Iterator[bytes]:
    after_return = False
    for chunk in chunks:
        if chunk:
            rest = chunk.removeprefix(b"\n") if after_return else chunk
            after_return = chunk.endswith(b"\r")
            chunk = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest
        yield chunk
