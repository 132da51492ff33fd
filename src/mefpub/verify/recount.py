"""Reads a batch of MEFs from a target and counts their events, in whichever process it is given to."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from mefpub.audit.findings import damaged_finding
from mefpub.config.settings import EventSettings, TargetSettings
from mefpub.errors import DamagedFileError
from mefpub.events.counter import EventCounter
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_batches
from mefpub.registry.plugins import installed
from mefpub.report.files import MAKE_READABLE
from mefpub.storage.connection import Connection
from mefpub.storage.filesystem import FileInfo
from mefpub.storage.target import Target
from mefpub.system.clock import Clock

# Smaller files are fetched many at a time, which saves round trips. Larger ones are streamed.
_SMALL = 1024 * 1024
_FETCH_FILES = 256
_FETCH_BYTES = 8 * 1024 * 1024


class Recount(NamedTuple):
    """A count, or why there is none. With no finding either, the file has gone."""

    file: FileInfo
    events: int | None = None
    finding: Finding | None = None


@dataclass(frozen=True, repr=False)
class Job:
    """What another process needs to reach the target. It may contain secrets, so it has no repr."""

    name: str
    settings: TargetSettings
    location: Any
    options: Any
    rule: EventSettings

    @classmethod
    def of(cls, target: Target, rule: EventSettings) -> Self | None:
        """None if the target rests on objects of this process: a filesystem or plugins."""
        if target.backend.borrowed or target.plugins is not installed():
            return None
        job = cls(target.name, target.settings, target.connection.location, target.backend.options, rule)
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
        return Target(connection, self.settings, None, plugins)


def recount(target: Target, rule: EventSettings, files: Sequence[FileInfo]) -> list[Recount]:
    counter = EventCounter(rule, target.plugins)
    counts: list[Recount] = []
    for some in in_batches(files, _FETCH_FILES, _FETCH_BYTES):
        paths = [target.layout.mef_path(file.name) for file in some]
        small = [path for path, file in zip(paths, some, strict=True) if file.size <= _SMALL]
        contents = target.filesystem.cat(small, on_error="return", limit=_SMALL, expand=False)
        counts += (
            _count(target, counter, file, contents.get(path)) for path, file in zip(paths, some, strict=True)
        )
    return counts


def _count(target: Target, counter: EventCounter, file: FileInfo, content: object) -> Recount:
    """`content` is what `cat` gave. A file without any, or one that has grown past the limit, is streamed."""
    try:
        if isinstance(content, OSError):
            raise content
        if isinstance(content, bytes):
            return Recount(file, counter.count_whole(content))
        with target.filesystem.open(target.layout.mef_path(file.name)) as stream:
            return Recount(file, counter.count(stream).events)
    except FileNotFoundError:
        return Recount(file)
    except PermissionError as error:
        message = f"cannot be read, so it was not counted: {error}; {MAKE_READABLE}"
        return Recount(file, None, Finding("unreadable-file", message, file.name, target.name))
    except DamagedFileError as error:
        drained = target.settings.drained
        return Recount(file, None, damaged_finding(file.name, error, target.name, drained=drained))
