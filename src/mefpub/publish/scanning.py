"""Reads spool files on every core, once for all targets, while they are on their way."""

import hashlib
import io
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from mefpub.errors import DamagedFileError
from mefpub.publish.counting import EventCounter
from mefpub.publish.spool import SpoolFile

# Enough work in one task to hide the cost of handing it over.
_TASK_BYTES = 1024 * 1024
# A target that falls further behind the fastest one has its files read again.
_REMEMBERED = 50_000


@dataclass(frozen=True, slots=True)
class Scan:
    events: int
    digest: bytes


@dataclass(frozen=True, slots=True)
class Unfit:
    """Why a file cannot be sent."""

    cause: str
    is_damage: bool = False
    """The content is at fault, so reading the same file again is pointless."""


class _Hashing(io.RawIOBase):
    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self.hash = hashlib.sha256()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        data = self._file.read(size)
        self.hash.update(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        size = self._file.readinto(buffer)
        self.hash.update(memoryview(buffer)[:size])
        return size


def scan_file(file: SpoolFile, counter: EventCounter) -> Scan | Unfit:
    try:
        with io.FileIO(f"{file.folder}/{file.name}") as raw:
            stream = _Hashing(raw)
            return Scan(counter.count(cast(BinaryIO, stream)).events, stream.hash.digest())
    except DamagedFileError as error:
        return Unfit(str(error), is_damage=True)
    except OSError as error:
        return Unfit(f"cannot be read: {error.strerror}")


class Scanner:
    def __init__(self, counter: EventCounter) -> None:
        self.counter = counter
        self._pool = ThreadPoolExecutor(os.cpu_count() or 1, thread_name_prefix="mefpub-scan")
        self._lock = threading.Lock()
        self._tasks: OrderedDict[SpoolFile, tuple[Future[list[Scan | Unfit]], int]] = OrderedDict()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def start(self, files: Iterable[SpoolFile]) -> None:
        """Begin reading, in the background."""
        with self._lock:
            self._start(files)

    def results(self, files: Sequence[SpoolFile]) -> list[Scan | Unfit]:
        with self._lock:
            self._start(files)
            tasks = [self._tasks[file] for file in files]
            while len(self._tasks) > _REMEMBERED:
                self._tasks.popitem(last=False)
        results = [task.result()[at] for task, at in tasks]
        with self._lock:
            for file, result in zip(files, results, strict=True):
                if isinstance(result, Unfit):
                    self._tasks.pop(file, None)
        return results

    def forget(self) -> None:
        """Drop what was read, for a process that goes on running."""
        with self._lock:
            self._tasks.clear()

    def _start(self, files: Iterable[SpoolFile]) -> None:
        group: list[SpoolFile] = []
        size = 0
        for file in files:
            if file in self._tasks:
                continue
            group.append(file)
            size += file.size
            if size >= _TASK_BYTES:
                self._submit(group)
                group, size = [], 0
        if group:
            self._submit(group)

    def _submit(self, files: list[SpoolFile]) -> None:
        task = self._pool.submit(lambda: [scan_file(file, self.counter) for file in files])
        self._tasks.update((file, (task, at)) for at, file in enumerate(files))
