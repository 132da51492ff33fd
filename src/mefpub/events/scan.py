"""Checks, counts and hashes spool files. A counting process imports only this."""

import hashlib
import os
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple, cast

from mefpub.errors import DamagedFileError
from mefpub.events.counter import EventCounter, UncountableError

_SMALL_BYTES = 64 * 1024


class Scan(NamedTuple):
    events: int
    digest: bytes
    is_suspect: bool = False
    """The rule found no events, although the content plainly has records."""


class ScanFailure(NamedTuple):
    """Why a file cannot be sent."""

    cause: str
    is_damage: bool = False
    """The content is at fault, so reading the same file again is pointless."""
    digest: bytes | None = None
    """Set only for a wholly valid gzip whose content cannot be counted."""


class _HashingReader:
    """A file of which `head` has been read already."""

    def __init__(self, descriptor: int, head: bytes) -> None:
        self._descriptor = descriptor
        self._head = head
        self.hash = hashlib.sha256(head)

    def read(self, size: int = -1, /) -> bytes:
        data, self._head = self._head[:size], self._head[size:]
        if not data:
            self.hash.update(data := os.read(self._descriptor, size))
        return data


def scan_files(paths: Sequence[str], counter: EventCounter) -> list[Scan | ScanFailure]:
    return [_scan_file(path, counter) for path in paths]


def _scan_file(path: str, counter: EventCounter) -> Scan | ScanFailure:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return _scan(descriptor, counter)
        finally:
            os.close(descriptor)
    except DamagedFileError as error:
        return ScanFailure(str(error), is_damage=True)
    except OSError as error:
        return ScanFailure(f"cannot be read: {error.strerror}")


def _scan(descriptor: int, counter: EventCounter) -> Scan | ScanFailure:
    head, more = os.read(descriptor, _SMALL_BYTES), os.read(descriptor, _SMALL_BYTES)
    stream = _HashingReader(descriptor, head + more)
    try:
        if not more and (events := counter.count_whole(head)):
            return Scan(events, stream.hash.digest())
        count = counter.count(cast(BinaryIO, stream))
    except UncountableError as error:
        return ScanFailure(str(error), is_damage=True, digest=stream.hash.digest())
    return Scan(count.events, stream.hash.digest(), count.is_suspect)
