"""Runs the requests of a batch side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from mefpub.backend import StorageError, TransientError
from mefpub_s3.transport import NoAnswerError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# This many in a row suggest a dead link, on which every further item would wait for its timeout.
_MOST_UNANSWERED = 3


class Workers:
    def __init__(self, count: int, classify: Callable[[Exception], StorageError]) -> None:
        self._count = count
        self._classify = classify
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="mefpub-s3")

    def close(self) -> None:
        self._pool.shutdown()

    def each(self, items: Sequence[Item], action: Callable[[Item], Answer]) -> list[Answer | StorageError]:
        skipped = TransientError("not tried, since the connection seems lost", refused=True)
        answers: list[Answer | StorageError] = [skipped] * len(items)
        places = iter(range(len(items)))
        unanswered = 0

        def work() -> None:
            nonlocal unanswered
            while unanswered < _MOST_UNANSWERED and (at := next(places, None)) is not None:
                try:
                    answers[at] = action(items[at])
                except Exception as error:
                    answers[at] = self._classify(error)
                unanswered = unanswered + 1 if isinstance(answers[at], NoAnswerError) else 0

        try:
            others = [self._pool.submit(work) for _ in range(min(self._count, len(items)) - 1)]
            work()
            for other in others:
                other.result()
        finally:
            # After an interrupt, the other threads must find nothing more to start.
            list(places)
        return answers
