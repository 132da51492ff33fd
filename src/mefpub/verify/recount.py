"""Reads a batch of MEFs from a target and counts their events, in whichever process it is given to."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from mefpub.backend import Content, FileInfo, Location, PermanentError
from mefpub.config.settings import EventSettings, TargetSettings
from mefpub.errors import DamagedFileError, TargetError
from mefpub.events.counter import EventCounter
from mefpub.formats.groups import in_batches
from mefpub.registry.plugins import installed
from mefpub.storage.connection import Connection
from mefpub.storage.target import Target
from mefpub.system.clock import Clock

# Smaller files are fetched many at a time, which saves round trips. Larger ones are streamed.
_SMALL = 1024 * 1024
_FETCH_FILES = 256
_FETCH_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Recount:
    """A count, or why there is none. With no reason either, the file has gone."""

    file: FileInfo
    events: int | None = None
    damage: str | None = None
    refusal: str | None = None


@dataclass(frozen=True, repr=False)
class Job:
    """What another process needs to reach the target. It may hold secrets, so it has no repr."""

    name: str
    settings: TargetSettings
    location: Location
    options: Any
    rule: EventSettings

    @classmethod
    def of(cls, target: Target, rule: EventSettings) -> Self | None:
        """None if the target rests on objects of this process: a filesystem or plugins."""
        if target.backend.borrowed or target.plugins is not installed():
            return None
        job = cls(target.name, target.settings, target.location, target.backend.options, rule)
        try:
            pickle.dumps(job)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None
        return job

    def open(self) -> Target:
        plugins = installed()
        kind = plugins.backend_for(self.location.scheme)
        connection = Connection(
            self.name, self.location, lambda place: kind(place, self.options), self.settings.retries, Clock()
        )
        return Target(connection, self.settings, None, plugins)


def recount(target: Target, rule: EventSettings, files: Sequence[FileInfo]) -> list[Recount]:
    counter = EventCounter(rule, target.plugins)
    counts = [_streamed(target, counter, file) for file in files if file.size > _SMALL]
    for some in in_batches((file for file in files if file.size <= _SMALL), _FETCH_FILES, _FETCH_BYTES):
        answers = target.read([file.name for file in some], _SMALL)
        counts += (_fetched(counter, file, answer) for file, answer in zip(some, answers, strict=True))
    return counts


def _fetched(counter: EventCounter, file: FileInfo, answer: Content | PermanentError | None) -> Recount:
    if not isinstance(answer, Content):
        return Recount(file, refusal=None if answer is None else str(answer))
    try:
        return Recount(file, counter.count_whole(answer.data))
    except DamagedFileError as error:
        return Recount(file, damage=str(error))


def _streamed(target: Target, counter: EventCounter, file: FileInfo) -> Recount:
    # Connect first, so that a refused login is not taken for a refused file.
    _ = target.backend
    try:
        return Recount(file, target.stream(file.name, lambda stream: counter.count(stream).events))
    except DamagedFileError as error:
        return Recount(file, damage=str(error))
    except TargetError as error:
        if not isinstance(error.__cause__, PermanentError):
            raise
        return Recount(file, refusal=str(error.__cause__))
