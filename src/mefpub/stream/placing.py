"""Puts files into a tree through its backend: whole, verified, and over nothing."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from mefpub.backend import AlreadyExistsError, FileInfo, Staged, StorageError, TransientError, Visibility
from mefpub.errors import DamagedFileError
from mefpub.storage.target import Target
from mefpub.tree.compression import content

_ANY_LEFTOVER = re.compile(r"\.mefpub-[0-9a-f]{8}-stage-")
_ABANDONED_AFTER = 24 * 3600


def is_leftover(target: Target, path: str) -> bool:
    """Whether a file is the hidden copy of an upload of ours that never finished."""
    return target.own.staged_kind(path) is not None


def is_abandoned(info: FileInfo, now: float) -> bool:
    """Whether a file is such a copy from any machine, and so old that nobody is working on it."""
    return _ANY_LEFTOVER.match(info.name) is not None and now - info.mtime > _ABANDONED_AFTER


def put_marker(target: Target, name: str) -> None:
    """Make an empty file, unless it is there."""
    _put(target, name, b"", None)


def put_copy(target: Target, name: str, source: Path, *, is_taken: bool) -> bool:
    """Copy a file and read the copy back. False if the name has other content, which is left alone."""
    with source.open("rb") as stream:
        digest = _raw_digest(stream)
    if not is_taken and _put(target, name, source, digest):
        return True
    theirs = target.stream(name, _raw_digest)
    if theirs is None:
        raise target.failure(f"verify {name}", StorageError("it has disappeared"))
    if theirs == digest:
        return True
    # The standby's file has the same records, in blocks that were cut at other moments.
    try:
        with source.open("rb") as stream:
            return _digest(content(stream)) == target.stream(name, lambda copy: _digest(content(copy)))
    except DamagedFileError:
        return False


def _put(target: Target, name: str, source: Path | bytes, digest: bytes | None) -> bool:
    """False if the name is taken, which may be by an attempt of ours whose reply was lost."""
    attempt = 0
    while True:
        try:
            _put_once(target, name, source, digest)
            return True
        except AlreadyExistsError:
            return False
        except StorageError as error:
            if not isinstance(error, TransientError) or attempt == target.settings.retries:
                raise target.failure(f"write {name}", error) from error
            target.pause(attempt, error)
            attempt += 1


def _put_once(target: Target, name: str, source: Path | bytes, digest: bytes | None) -> None:
    [staged] = target.stage([target.upload(name, source)])
    if not isinstance(staged, Staged):
        raise target.failure(f"write {name}", staged)
    renames = target.backend.visibility is Visibility.RENAME
    if renames and staged.token:
        _verify(target, staged.token, digest)
    [error] = target.commit([staged])
    if error:
        if isinstance(error, TransientError):
            target.close()
        target.discard([staged])
        raise error
    if not renames:
        _verify(target, name, digest)


def _verify(target: Target, name: str, digest: bytes | None) -> None:
    if digest is not None and target.stream(name, _raw_digest) != digest:
        target.remove([name])
        raise TransientError("the copy that was read back differs from the original")


def _raw_digest(stream: BinaryIO) -> bytes:
    return _digest(iter(lambda: stream.read(1 << 20), b""))


def _digest(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()
