"""A digest of the events in MEFs that `generate` made, which is the same wherever they were cut."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

_is_wrapper = re.compile(rb'(?:<\?xml version="1.0" encoding="UTF-8"\?>|</?(?:events|mef)>)\n').fullmatch
# A file that is not ours may have no line ends.
_LONGEST_PIECE = 1 << 20


def digest_of_events(stream: BinaryIO) -> bytes:
    """Empty for a damaged file."""
    return _digest([stream])


def digest_of_files(paths: Iterable[Path]) -> bytes:
    def streams() -> Iterator[BinaryIO]:
        for path in paths:
            with path.open("rb") as stream:
                yield stream

    return _digest(streams())


def _digest(streams: Iterable[BinaryIO]) -> bytes:
    digest = hashlib.sha256()
    try:
        for stream in streams:
            with gzip.GzipFile(fileobj=stream, mode="rb") as text:
                while line := text.readline(_LONGEST_PIECE):
                    if not _is_wrapper(line):
                        digest.update(line)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return b""
    return digest.digest()
