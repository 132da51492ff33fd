"""Compares the events in MEFs that `generate` made, wherever those were cut."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

_is_wrapper = re.compile(rb'(?:<\?xml version="1.0" encoding="UTF-8"\?>|</?(?:events|mef)>)\n').fullmatch
# A file that is not ours may have no line ends.
_LONGEST_PIECE = 1 << 20
_DAMAGE = (gzip.BadGzipFile, EOFError, zlib.error)


def digest_of_events(stream: BinaryIO) -> bytes:
    """Empty for a damaged file."""
    return _digest(_lines(stream))


def digest_of_files(paths: Iterable[Path]) -> bytes:
    return _digest(_lines_of_files(paths))


def are_parts_of(parts: Iterable[Path], whole: Path) -> bool:
    """Whether `whole` has all of their events, in their order."""
    with closing(_lines_of_files([whole])) as rest, closing(_lines_of_files(parts)) as lines:
        try:
            return all(line in rest for line in lines)
        except _DAMAGE:
            return False


def _digest(lines: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    try:
        for line in lines:
            digest.update(line)
    except _DAMAGE:
        return b""
    return digest.digest()


def _lines_of_files(paths: Iterable[Path]) -> Generator[bytes, None, None]:
    for path in paths:
        with path.open("rb") as stream:
            yield from _lines(stream)


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=stream, mode="rb") as text:
        while line := text.readline(_LONGEST_PIECE):
            if not _is_wrapper(line):
                yield line
