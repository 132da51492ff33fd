"""Commits a batch on a second connection, while the first reports the batch before and prepares the next.

It is for an object store that is not drained. There the commit is the transfer, and the link would idle
during a batch's other requests. Everywhere else the next batch is staged early: see `stage.py`.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from mefpub.backend import Staged, StorageError
from mefpub.spool.folder import SpoolFile
from mefpub.storage.pooled_backend import PooledBackend
from mefpub.storage.target import Target

# A smaller batch has arrived before a second connection is made.
_FEWEST_FILES = 100

Answers = list[StorageError | None]


def may_prepare_early(target: Target, current: Sequence[SpoolFile], following: Sequence[SpoolFile]) -> bool:
    """Whether nothing about `following` depends on the fate of `current`, or on a look that is recent."""
    if len(current) < _FEWEST_FILES or not following or target.renames:
        return False
    backend, settings = target.connection.current, target.settings
    return (
        backend.abilities.exclusive_create
        # Neither is sure to have a second connection.
        and not (backend.borrowed or isinstance(backend, PooledBackend))
        and not settings.drained
        and settings.overlaps == "send"
        and max(file.mef.gtcs.max_gtc for file in current) < min(file.mef.gtcs.min_gtc for file in following)
    )


class SideConnection:
    """It connects at its first commit."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._clone: Target | None = None

    def start_commit(self, staged: Sequence[Staged]) -> Callable[[], Answers]:
        """Returns a function that waits for the answers."""
        clone = self._clone = self._clone or self._target.clone()
        # Not in the thread, which might be connecting still when it is closed, and would then go on.
        _ = clone.backend
        return partial(self._answers, _in_a_thread(partial(clone.uploads.commit, staged)))

    def close(self) -> None:
        """A commit that is still under way starts no more requests."""
        clone, self._clone = self._clone, None
        if clone:
            clone.close()

    def _answers(self, wait: Callable[[], Answers]) -> Answers:
        answers = wait()
        if any(answers):
            # A request that is stuck there must not arrive after the look that follows.
            self.close()
        return answers


def _in_a_thread(commit: Callable[[], Answers]) -> Callable[[], Answers]:
    """An executor's thread would keep an interrupted process from ending."""
    answers: Future[Answers] = Future()

    def run() -> None:
        try:
            answers.set_result(commit())
        except BaseException as error:
            answers.set_exception(error)

    def wait() -> Answers:
        thread.join()
        return answers.result()

    thread = threading.Thread(target=run, name="mefpub-commit", daemon=True)
    thread.start()
    return wait
