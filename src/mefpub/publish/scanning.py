"""Reads spool files on every core, once for all targets, while they are on their way."""

import hashlib
import io
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from mefpub.errors import DamagedFileError
from mefpub.formats.groups import in_batches
from mefpub.publish.counting import EventCounter
from mefpub.publish.spool import SpoolFile
from mefpub.publish.worker import Worker, WorkerError, cores

# Enough work in one task to hide the cost of handing it over.
_TASK_BYTES = 1024 * 1024
# A target that falls further behind the fastest one has its files read again.
_REMEMBERED = 50_000
# Less than this is counted sooner than a process starts.
_WORKER_BYTES = 16 * 1024 * 1024
# Each process takes 25 MB, and this many count faster than any link carries.
_MOST_CORES = 6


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


def scan_files(paths: Sequence[str], counter: EventCounter) -> list[Scan | Unfit]:
    return [_scan_file(path, counter) for path in paths]


def _scan_file(path: str, counter: EventCounter) -> Scan | Unfit:
    try:
        with io.FileIO(path) as raw:
            stream = _Hashing(raw)
            return Scan(counter.count(cast(BinaryIO, stream)).events, stream.hash.digest())
    except DamagedFileError as error:
        return Unfit(str(error), is_damage=True)
    except OSError as error:
        return Unfit(f"cannot be read: {error.strerror}")


class Scanner:
    def __init__(self, counter: EventCounter) -> None:
        self.counter = counter
        self._pool = ThreadPoolExecutor(min(cores(), _MOST_CORES), thread_name_prefix="mefpub-scan")
        self._workers: dict[int, Worker] = {}
        self._may_start_workers = counter.is_portable and cores() > 1
        self._bytes = 0
        self._lock = threading.Lock()
        self._tasks: OrderedDict[SpoolFile, tuple[Future[list[Scan | Unfit]], int]] = OrderedDict()

    def close(self) -> None:
        self._may_start_workers = False
        self._pool.shutdown(wait=False, cancel_futures=True)
        for worker in list(self._workers.values()):
            worker.interrupt()
        self._pool.shutdown()
        for worker in self._workers.values():
            worker.close()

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
            self._bytes = 0

    def _start(self, files: Iterable[SpoolFile]) -> None:
        new = [file for file in files if file not in self._tasks]
        self._bytes += sum(file.size for file in new)
        for group in in_batches(new, len(new), _TASK_BYTES):
            task = self._pool.submit(self._scan, [f"{file.folder}/{file.name}" for file in group])
            self._tasks.update((file, (task, at)) for at, file in enumerate(group))

    def _scan(self, paths: Sequence[str]) -> list[Scan | Unfit]:
        """In this thread's own child process if there is enough to do. Otherwise, or failing that, here."""
        if self._may_start_workers and self._bytes >= _WORKER_BYTES:
            thread = threading.get_ident()
            try:
                if thread not in self._workers:
                    self._workers[thread] = Worker()
                return self._workers[thread].call(scan_files, paths, self.counter)
            except WorkerError:
                self._may_start_workers = False
        return scan_files(paths, self.counter)
