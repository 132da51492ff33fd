"""Compares a MEF on the target with the one that we have."""

import enum
import hashlib
from collections.abc import Sequence
from io import BufferedReader
from typing import BinaryIO, cast

from mefpub.backend import Content, FileInfo, PermanentError
from mefpub.ledger.rows import Record
from mefpub.storage.target import Target

# Files up to this size are read many at a time, and larger ones are streamed.
_SMALL = 128 * 1024
_GROUP = 256


class Copy(enum.Enum):
    ABSENT = enum.auto()
    SAME = enum.auto()
    DIFFERENT = enum.auto()
    UNREADABLE = enum.auto()
    """It has the right size, and the store will not let us read it."""


def digest_of(stream: BinaryIO) -> bytes:
    return hashlib.file_digest(cast("BufferedReader", stream), "sha256").digest()


def compare(target: Target, records: Sequence[Record], infos: Sequence[FileInfo | None]) -> list[Copy]:
    """What is under each record's name, going by its `size` and `digest`. `infos` is from `stat`."""
    copies = [Copy.DIFFERENT if info else Copy.ABSENT for info in infos]
    alike = [
        at for at, info in enumerate(infos) if info and not info.is_folder and info.size == records[at].size
    ]
    small = [at for at in alike if (records[at].size or 0) <= _SMALL]
    for start in range(0, len(small), _GROUP):
        group = small[start : start + _GROUP]
        paths = [target.layout.mef_path(records[at].name) for at in group]
        for at, content in zip(group, target.read(paths, _SMALL), strict=True):
            digest = hashlib.sha256(content.data).digest() if isinstance(content, Content) else None
            copies[at] = (
                Copy.UNREADABLE if isinstance(content, PermanentError) else _by_digest(digest, records[at])
            )
    for at in sorted(set(alike).difference(small)):
        copies[at] = _compare_large(target, records[at])
    return copies


def _compare_large(target: Target, record: Record) -> Copy:
    try:
        with target.filesystem.open(target.layout.mef_path(record.name)) as stream:
            return _by_digest(digest_of(stream), record)
    except FileNotFoundError:
        return Copy.ABSENT
    except PermissionError:
        return Copy.UNREADABLE


def _by_digest(digest: bytes | None, record: Record) -> Copy:
    if digest is None:
        return Copy.ABSENT
    return Copy.SAME if digest == record.digest else Copy.DIFFERENT
