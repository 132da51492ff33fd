"""The folder in which messages wait for their delivery, each as `<MEF>.<stamp>.<SHA-256>`.

The stamp stands for the spool file's size and mtime, and the keys. Nothing is synced: a message is compared
with the digest in its name before it is reused, so one that a power cut has damaged is made again.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mefpub.pgp.framing import require_whole_message
from mefpub.system.disk import disk_errors

_DRAFT = "draft"


class Job(NamedTuple):
    source: str
    size: int
    mtime_ns: int
    stem: str
    """The message's path without the digest."""
    earlier: tuple[str, ...]
    """The paths of the messages that this MEF has already, with any stamp."""


class Stored(NamedTuple):
    path: str
    size: int
    digest: bytes


class _HashingReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.hash = hashlib.sha256()

    def read(self, size: int, /) -> bytes:
        self.hash.update(data := self._file.read(size))
        return data


def stem_of(folder: Path, name: str, *stamped: object) -> str:
    return f"{folder}/{name}.{hashlib.sha256(repr(stamped).encode()).hexdigest()[:16]}"


def draft_path(job: Job) -> str:
    # The child of a killed publisher may still be writing its own draft.
    return f"{job.stem}.{_DRAFT}{os.getpid()}"


def keep_message(job: Job, message: bytes) -> Stored:
    digest = hashlib.sha256(message).digest()
    path = f"{job.stem}.{digest.hex()}"
    try:
        with open(path, "wb") as file:
            file.write(message)
    except OSError:
        remove_message(path)
        raise
    return Stored(path, len(message), digest)


def keep_draft(job: Job, draft: str) -> Stored:
    with open(draft, "rb") as file:
        reader = _HashingReader(file)
        require_whole_message(reader)
        stored = Stored(f"{job.stem}.{reader.hash.hexdigest()}", file.tell(), reader.hash.digest())
    os.rename(draft, stored.path)
    return stored


def reuse(job: Job) -> Stored | None:
    """The earlier message that is valid for this job, if there is one. The others are removed."""
    found = None
    for path in job.earlier:
        with suppress(FileNotFoundError):
            if not found and path.startswith(job.stem) and (found := _intact(path)):
                continue
            os.unlink(path)
    return found


def _intact(path: str) -> Stored | None:
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
        return Stored(path, file.tell(), digest) if path.endswith(digest.hex()) else None


def list_messages(folder: Path) -> dict[str, tuple[str, ...]]:
    """The paths by MEF. It removes all drafts, so no message may be in the making."""
    paths: dict[str, tuple[str, ...]] = {}
    with disk_errors(folder), suppress(FileNotFoundError):
        for entry in os.listdir(folder):
            if entry.rpartition(".")[2].startswith(_DRAFT):
                remove_message(f"{folder}/{entry}")
            else:
                name = entry.rsplit(".", 2)[0]
                paths[name] = (*paths.get(name, ()), f"{folder}/{entry}")
    return paths


def remove_message(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
