"""Recounts on this machine's cores."""

import queue
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice

from mefpub.backend import FileInfo
from mefpub.config.settings import EventSettings
from mefpub.errors import TargetError
from mefpub.storage.target import Target
from mefpub.system.processes import Worker, WorkerError
from mefpub.verify.recount import Job, Recount, recount


def on_cores(
    target: Target, rule: EventSettings, batches: Iterable[Sequence[FileInfo]], workers: int
) -> Generator[list[Recount], None, None]:
    """Each batch's counts, as they come. A target that cannot be sent to a process gets threads."""
    job = Job.of(target, rule) if workers > 1 else None
    if job is None and (workers == 1 or target.backend.borrowed):
        # A program's own filesystem may not bear several threads.
        yield from (recount(target, rule, batch) for batch in batches)
        return
    crew = [_Process(job) if job else _Twin(target.twin(), rule) for _ in range(workers)]
    idle: queue.SimpleQueue[_Process | _Twin] = queue.SimpleQueue()
    for worker in crew:
        idle.put(worker)

    def work(batch: Sequence[FileInfo]) -> list[Recount]:
        worker = idle.get()
        try:
            return worker.recount(batch)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(workers)
    waiting = iter(batches)
    running: set[Future[list[Recount]]] = set()
    try:
        while running := running | {
            threads.submit(work, b) for b in islice(waiting, 2 * workers - len(running))
        }:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in sorted(done, key=lambda f: f.exception() is not None))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in crew:
            worker.interrupt()
        threads.shutdown()
        for worker in crew:
            worker.close()


class _Twin:
    """A connection of its own, in this process."""

    def __init__(self, target: Target, rule: EventSettings) -> None:
        self._target, self._rule = target, rule

    def recount(self, batch: Sequence[FileInfo]) -> list[Recount]:
        return recount(self._target, self._rule, batch)

    def interrupt(self) -> None:
        """A thread cannot be stopped, and ends with its batch."""

    def close(self) -> None:
        self._target.close()


class _Process:
    """A connection of its own, in a child process."""

    def __init__(self, job: Job) -> None:
        self._job = job
        try:
            self._worker = Worker()
        except WorkerError as error:
            raise TargetError(f"{job.name}: {error}; try --workers 1") from None
        self.interrupt, self.close = self._worker.interrupt, self._worker.close

    def recount(self, batch: Sequence[FileInfo]) -> list[Recount]:
        try:
            return self._worker.call(_recount_in_child, self._job, batch)
        except WorkerError as error:
            message = f"{self._job.name}: {error} at or after {batch[0].name}; run again to go on"
            raise TargetError(message) from None


# A child serves one job, and keeps its connection from batch to batch.
_childs_target: Target | None = None


def _recount_in_child(job: Job, batch: Sequence[FileInfo]) -> list[Recount]:
    global _childs_target
    _childs_target = _childs_target or job.open()
    return recount(_childs_target, job.rule, batch)
