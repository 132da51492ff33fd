"""The process pool, for work that the GIL would keep on one core.

It is not multiprocessing's, whose processes run the calling program's main module again, and stay behind
when their parent is killed.
"""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, ParamSpec, TypeVar, cast

from mefpub.errors import MefpubError

if TYPE_CHECKING:
    from subprocess import Popen

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class WorkerError(Exception):
    """A process of the pool did not start, or has died."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ProcessPool:
    """`submit` runs a task on one of `size` threads. A task gives its heavy part to `call`.

    Each thread starts its own process at its first `call`, so a pool that gets little work starts none.
    """

    def __init__(self, size: int) -> None:
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="mefpub-scan")
        self._children: dict[int, Popen[bytes]] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        self.submit = self._threads.submit

    def call(
        self, function: Callable[Arguments, Answer], *arguments: Arguments.args, **named: Arguments.kwargs
    ) -> Answer:
        """Call a module's function in this thread's process. A `MefpubError` there is raised here."""
        child = self._child()
        assert child.stdin and child.stdout
        try:
            pickle.dump((function, arguments, named), child.stdin)
            child.stdin.flush()
            answer = pickle.load(child.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            raise WorkerError("a counting process died") from None
        if isinstance(answer, MefpubError):
            raise answer
        return cast(Answer, answer)

    def close(self) -> None:
        """Cancel the tasks that wait, and kill the processes."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_closed = True
        for child in self._children.values():
            child.kill()
        self._threads.shutdown()
        for child in self._children.values():
            with suppress(OSError), child:
                pass

    def _child(self) -> "Popen[bytes]":
        thread = threading.get_ident()
        with self._lock:
            if self._is_closed:
                raise WorkerError("the process pool is closed")
            if thread not in self._children:
                self._children[thread] = _start()
            return self._children[thread]


def _start() -> "Popen[bytes]":
    import subprocess

    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # The libraries' own messages may contain credentials.
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
    except OSError as error:
        raise WorkerError(f"cannot start a counting process: {error}") from None


def _serve() -> None:
    """Answer one call at a time from standard input, and end when that does."""
    # The same share of the processor, but without interrupting the transfer at each wake-up.
    with suppress(OSError, AttributeError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    answers = os.fdopen(os.dup(1), "wb")
    # Whatever a plugin prints must not get among the answers.
    os.dup2(2, 1)
    while True:
        try:
            function, arguments, named = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            pickle.dump(function(*arguments, **named), answers)
        except MefpubError as error:
            pickle.dump(error, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
