"""Reads spool files on every core, once for all targets, while they are on their way."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from mefpub.events.counter import EventCounter
from mefpub.events.scan import Scan, ScanFailure, scan_files
from mefpub.formats.groups import in_batches
from mefpub.spool.folder import SpoolFile
from mefpub.system.processes import ProcessPool, WorkerError, cores

# Enough work in one task to hide the cost of handing it over.
_TASK_BYTES = 1024 * 1024
# A target that falls further behind the fastest one has its files read again.
_REMEMBERED = 50_000
# Less than this is counted sooner than a process starts.
_PROCESS_BYTES = 16 * 1024 * 1024
# Each process takes 25 MB, and this many count faster than any link carries.
_MOST_CORES = 6


def counting_processes() -> ProcessPool:
    return ProcessPool(min(cores(), _MOST_CORES))


@dataclass(slots=True)
class _Reading:
    task: Future[list[Scan | ScanFailure]]
    at: int
    readers_left: int


class Scanner:
    def __init__(self, counter: EventCounter, readers: int = 1, processes: ProcessPool | None = None) -> None:
        """It keeps a result until each of the `readers` has had it. `processes` are shared with others."""
        self.counter = counter
        self._readers = readers
        self._pool, self._processes = counting_processes(), processes
        self._may_use_processes = counter.is_portable and cores() > 1
        self._bytes = 0
        self._lock = threading.Lock()
        self._tasks: OrderedDict[SpoolFile, _Reading] = OrderedDict()

    def close(self) -> None:
        self._pool.close()

    def start(self, files: Iterable[SpoolFile]) -> None:
        """Start reading, in the background."""
        with self._lock:
            self._start(files)

    def results(self, files: Sequence[SpoolFile]) -> list[Scan | ScanFailure]:
        with self._lock:
            self._start(files)
            tasks = [self._tasks[file] for file in files]
            while len(self._tasks) > _REMEMBERED:
                self._tasks.popitem(last=False)
        results = [each.task.result()[each.at] for each in tasks]
        with self._lock:
            for file, reading, result in zip(files, tasks, results, strict=True):
                reading.readers_left -= 1
                if isinstance(result, ScanFailure) or reading.readers_left <= 0:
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
            self._tasks.update((file, _Reading(task, at, self._readers)) for at, file in enumerate(group))

    def _scan(self, paths: Sequence[str]) -> list[Scan | ScanFailure]:
        """In a child process if there is enough to do. Otherwise, or failing that, in this one."""
        if self._may_use_processes and self._bytes >= _PROCESS_BYTES:
            try:
                if shared := self._processes:
                    # No more of ours wait there than we have threads, so a backlog starves no engine.
                    return shared.submit(partial(shared.call, scan_files, paths, self.counter)).result()
                return self._pool.call(scan_files, paths, self.counter)
            except WorkerError:
                self._may_use_processes = False
        return scan_files(paths, self.counter)
