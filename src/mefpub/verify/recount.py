"""Reads a batch of MEFs from a target, and counts or hashes each, in whichever process it is given to."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Self, cast

from mefpub.audit.findings import damaged_finding
from mefpub.config.settings import EventSettings, TargetSettings
from mefpub.errors import DamagedFileError
from mefpub.events.counter import EventCounter
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_batches
from mefpub.pgp.framing import require_whole_message
from mefpub.registry.plugins import installed
from mefpub.report.files import MAKE_READABLE
from mefpub.storage.connection import Connection
from mefpub.storage.filesystem import FileInfo
from mefpub.storage.layout import Layout, is_encrypted
from mefpub.storage.target import Target
from mefpub.system.clock import Clock
from mefpub.verify.done_files import confirms, read_done_files
from mefpub.verify.mefs import name_at

# Smaller files are fetched many at a time, which saves round trips. Larger ones are streamed.
_SMALL = 1024 * 1024
_FETCH_FILES = 256
_FETCH_BYTES = 8 * 1024 * 1024


class Recount(NamedTuple):
    """What reading one MEF gave. With no count, digest or finding, it has gone, or `is_denied`."""

    file: FileInfo
    events: int | None = None
    finding: Finding | None = None
    digest: bytes | None = None
    """Of a file that is whole."""
    done: str | None = None
    """The path of its done file, if that could be read."""
    matches_done: bool = False
    is_denied: bool = False
    """A drop box will not give it."""


@dataclass(frozen=True, repr=False)
class Job:
    """What another process needs to reach the target. It may contain secrets, so it has no repr."""

    name: str
    settings: TargetSettings
    location: Any
    options: Any
    rule: EventSettings
    layout: Layout

    @classmethod
    def of(cls, target: Target, rule: EventSettings) -> Self | None:
        """None if the target rests on objects of this process: a filesystem or plugins."""
        if target.backend.borrowed or target.plugins is not installed():
            return None
        location, options = target.connection.location, target.backend.options
        job = cls(target.name, target.settings, location, options, rule, target.layout)
        try:
            pickle.dumps(job)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None
        return job

    def open(self) -> Target:
        plugins = installed()
        kind = plugins.backend_for(self.location.scheme, options=self.settings.options)
        connection = Connection(
            self.name, self.location, lambda place: kind(place, self.options), self.settings.retries, Clock()
        )
        target = Target(connection, self.settings, None, plugins)
        target.layout = self.layout
        return target


def recount(target: Target, rule: EventSettings, files: Sequence[FileInfo]) -> list[Recount]:
    """Each of `files` has its path as its name."""
    counter = EventCounter(rule, target.plugins)
    counts: list[Recount] = []
    for some in in_batches(files, _FETCH_FILES, _FETCH_BYTES):
        small = [file.name for file in some if file.size <= _SMALL]
        contents = target.filesystem.cat(small, on_error="return", limit=_SMALL, expand=False)
        done_files = read_done_files(target, [file.name for file in some])
        counts += (
            _recount(target, counter, file, contents.get(file.name), done_files.get(file.name))
            for file in some
        )
    return counts


def _recount(
    target: Target,
    counter: EventCounter,
    file: FileInfo,
    content: object,
    done: tuple[str, bytes | Exception] | None,
) -> Recount:
    """`content` is what `cat` gave. A file without any, or one that has grown past the limit, is streamed."""
    # A worker's target has no `control` of its own.
    is_drop_box = bool(target.settings.control and target.settings.drained)
    try:
        if isinstance(content, OSError):
            raise content
        if done and isinstance(done[1], PermissionError):
            if not is_drop_box:
                raise PermissionError(f"its done file {done[0]}: {done[1]}")
            done = None
        events, digest = _count_and_hash(target, counter, file.name, content)
        if done is None:
            return Recount(file, events, None, digest)
        return Recount(file, events, None, digest, done[0], confirms(done[1], file.name, digest))
    except FileNotFoundError:
        return Recount(file)
    except PermissionError as error:
        if is_drop_box:
            return Recount(file, is_denied=True)
        message = f"cannot be read, so it was not counted: {error}; {MAKE_READABLE}"
        return Recount(file, None, Finding("unreadable-file", message, name_at(file.name), target.name))
    except DamagedFileError as error:
        drained = target.settings.drained
        return Recount(file, None, damaged_finding(name_at(file.name), error, target.name, drained=drained))


def _count_and_hash(
    target: Target, counter: EventCounter, path: str, content: object
) -> tuple[int | None, bytes]:
    """In one reading. A ciphertext has no count."""
    if isinstance(content, bytes) and not is_encrypted(path):
        return counter.count_whole(content), hashlib.sha256(content).digest()
    with io.BytesIO(content) if isinstance(content, bytes) else target.filesystem.open(path) as source:
        stream, events = _Hashed(source), None
        if is_encrypted(path):
            require_whole_message(stream)
        else:
            events = counter.count(cast(BinaryIO, stream)).events
        while stream.read(_SMALL):
            pass
    return events, stream.hash.digest()


class _Hashed:
    def __init__(self, source: BinaryIO) -> None:
        self._source, self.hash = source, hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        data = self._source.read(size)
        self.hash.update(data)
        return data
