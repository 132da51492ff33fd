"""A child process for counting, since scanning bytes holds the GIL.

It is not multiprocessing's: those run the calling program's main module again, and stay behind when
their parent is killed.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

from mefpub.errors import MefpubError

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class WorkerError(Exception):
    """The process did not start, or has died."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker:
    """Answers one call at a time from its standard input, and ends when that does."""

    def __init__(self) -> None:
        import subprocess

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
            raise WorkerError(f"cannot start a counting process: {error}") from None

    def call(
        self, function: Callable[Arguments, Answer], *arguments: Arguments.args, **named: Arguments.kwargs
    ) -> Answer:
        """Call a module's function in the child. A `MefpubError` there is raised here."""
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump((function, arguments, named), self._child.stdin)
            self._child.stdin.flush()
            answer = pickle.load(self._child.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            raise WorkerError("a counting process died") from None
        if isinstance(answer, MefpubError):
            raise answer
        return cast(Answer, answer)

    def interrupt(self) -> None:
        self._child.kill()

    def close(self) -> None:
        with suppress(OSError), self._child:
            pass


def _serve() -> None:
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
