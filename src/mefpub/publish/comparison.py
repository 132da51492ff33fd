"""Compares a MEF on the target with the one that we have."""

import enum
import hashlib
from collections.abc import Sequence
from io import BufferedReader
from typing import BinaryIO, cast

from mefpub.backend import Content, FileInfo
from mefpub.formats.groups import in_groups
from mefpub.ledger.rows import Record
from mefpub.storage.layout import is_encrypted
from mefpub.storage.target import Target

# Files up to this size are read many at a time, and larger ones are streamed.
_SMALL = 128 * 1024
_GROUP = 256


class Copy(enum.Enum):
    ABSENT = enum.auto()
    SAME = enum.auto()
    DIFFERENT = enum.auto()
    UNREADABLE = enum.auto()
    """It has the right size, and we may not read it; or it is ciphertext of another ledger."""


def digest_of(stream: BinaryIO) -> bytes:
    return hashlib.file_digest(cast("BufferedReader", stream), "sha256").digest()


def compare(target: Target, records: Sequence[Record], infos: Sequence[FileInfo | None]) -> list[Copy]:
    """What is at each record's place, going by what was sent. `infos` is from `stat` or `stat_mefs`."""
    copies, alike = [], {}
    for at, (record, info) in enumerate(zip(records, infos, strict=True)):
        copies.append(Copy.DIFFERENT if info else Copy.ABSENT)
        if info and not info.is_folder:
            size, digest = record.sent_as(info.name)
            if size == info.size:
                alike[at] = (info, digest)
            elif size is None and is_encrypted(info.name):
                copies[at] = Copy.UNREADABLE
    for group in in_groups((at for at, (info, _) in alike.items() if info.size <= _SMALL), _GROUP):
        for at, content in zip(group, target.read([alike[at][0].name for at in group], _SMALL), strict=True):
            if isinstance(content, Content):
                copies[at] = _by_digest(hashlib.sha256(content.data).digest(), alike[at][1])
            else:
                copies[at] = Copy.UNREADABLE if content else Copy.ABSENT
    for at, (info, digest) in alike.items():
        if info.size > _SMALL:
            copies[at] = _compare_large(target, info.name, digest)
    return copies


def _compare_large(target: Target, path: str, digest: bytes | None) -> Copy:
    try:
        with target.filesystem.open(path) as stream:
            return _by_digest(digest_of(stream), digest)
    except FileNotFoundError:
        return Copy.ABSENT
    except PermissionError:
        return Copy.UNREADABLE


def _by_digest(found: bytes, sent: bytes | None) -> Copy:
    return Copy.SAME if found == sent else Copy.DIFFERENT
