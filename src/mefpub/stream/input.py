"""Bytes from a pipe or a file, as UTF-8 with plain line ends, in chunks that never wait long."""

import select
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO

from mefpub.errors import ConfigError
from mefpub.formats.text import utf8_chunks
from mefpub.tree.compression import GZIP_MAGIC

_CHUNK = 512 * 1024
_TICK = 0.1


def read_input(source: BinaryIO, stop: Callable[[], bool]) -> Iterator[bytes]:
    """The input until it ends or `stop` says so. While it is idle, an empty chunk comes every tick."""
    is_start, after_return = True, False
    for chunk in utf8_chunks(_chunks(source, stop)):
        if chunk:
            if is_start and chunk.startswith(GZIP_MAGIC):
                raise ConfigError("the input is compressed; pass it through zcat first")
            rest = chunk.removeprefix(b"\n") if after_return else chunk
            is_start, after_return = False, chunk.endswith(b"\r")
            chunk = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest
        yield chunk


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
