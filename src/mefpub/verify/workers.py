"""Recounts on this machine's cores."""

import queue
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from itertools import islice

from mefpub.config.settings import EventSettings
from mefpub.errors import TargetError
from mefpub.storage.filesystem import FileInfo
from mefpub.storage.target import Target
from mefpub.system.processes import ProcessPool, WorkerError
from mefpub.verify.recount import Job, Recount, recount


def on_cores(
    target: Target, rule: EventSettings, batches: Iterable[Sequence[FileInfo]], workers: int
) -> Generator[list[Recount], None, None]:
    """Each batch's counts, as they come. A target that cannot be sent to a process gets threads."""
    if workers == 1 or target.backend.borrowed:
        # A caller-supplied filesystem may not be thread-safe.
        yield from (recount(target, rule, batch) for batch in batches)
        return
    job = Job.of(target, rule)
    idle: queue.SimpleQueue[Target] = queue.SimpleQueue()

    def in_thread(batch: Sequence[FileInfo]) -> list[Recount]:
        connection = idle.get()
        try:
            return recount(connection, rule, batch)
        finally:
            idle.put(connection)

    def in_process(batch: Sequence[FileInfo]) -> list[Recount]:
        assert job
        try:
            return pool.call(_recount_in_child, job, batch)
        except WorkerError as error:
            advice = "run again to go on, or try --workers 1"
            raise TargetError(f"{target.name}: {error} at or after {batch[0].name}; {advice}") from None

    with ExitStack() as stack:
        for _ in range(0 if job else workers):
            idle.put(stack.enter_context(target.clone()))
        pool = stack.enter_context(closing(ProcessPool(workers)))
        futures = (pool.submit(in_process if job else in_thread, batch) for batch in batches)
        running: set[Future[list[Recount]]] = set()
        while running := running | set(islice(futures, 2 * workers - len(running))):
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in sorted(done, key=lambda f: f.exception() is not None))


# A child serves one job, and keeps its connection from batch to batch.
_childs_target: Target | None = None


def _recount_in_child(job: Job, batch: Sequence[FileInfo]) -> list[Recount]:
    global _childs_target
    _childs_target = _childs_target or job.open()
    return recount(_childs_target, job.rule, batch)
