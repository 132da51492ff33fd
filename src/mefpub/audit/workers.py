"""Recounts on this machine's cores.

Scanning bytes holds the GIL, so the work goes to processes. They are not multiprocessing's: those
run the calling program's main module again, and stay behind when their parent is killed.
"""

import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice

from mefpub.audit.recounting import Job, Recount, recount
from mefpub.backend import FileInfo
from mefpub.config.settings import EventSettings
from mefpub.errors import MefpubError, TargetError
from mefpub.target.connection import Target


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
    """A child that answers each batch on its standard input, and ends when that does."""

    def __init__(self, job: Job) -> None:
        self._job = job
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # The libraries' own messages may hold credentials.
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        except OSError as error:
            raise TargetError(
                f"{job.name}: cannot start a counting process: {error}; try --workers 1"
            ) from None

    def recount(self, batch: Sequence[FileInfo]) -> list[Recount]:
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump((self._job, batch), self._child.stdin)
            self._child.stdin.flush()
            answer: list[Recount] | MefpubError = pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise TargetError(
                f"{self._job.name}: a counting process died at or after {batch[0].name}; run again to go on"
            ) from None
        if isinstance(answer, MefpubError):
            raise answer
        return answer

    def interrupt(self) -> None:
        self._child.kill()

    def close(self) -> None:
        with suppress(OSError), self._child:
            pass


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    # Whatever a plugin prints must not get among the answers.
    os.dup2(2, 1)
    target = None
    while True:
        try:
            job, batch = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            target = target or job.open()
            pickle.dump(recount(target, job.rule, batch), answers)
        except MefpubError as error:
            pickle.dump(error, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
