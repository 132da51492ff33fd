"""Runs work side by side."""

import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def side_by_side(work: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    """Run `work` for each item in a thread of its own, so that a slow one delays no other."""
    if len(items) == 1:
        return [work(items[0])]
    answers: dict[int, Answer] = {}
    errors: list[BaseException] = []

    def run(at: int) -> None:
        try:
            answers[at] = work(items[at])
        except BaseException as error:
            errors.append(error)

    # Daemons, so that an interrupt ends the process at once: the protocol is safe at any point.
    threads = [
        threading.Thread(target=copy_context().run, args=(run, at), daemon=True) for at in range(len(items))
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return [answers[at] for at in range(len(items))]
