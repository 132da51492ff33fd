"""A job for each of many items, started in order as channels have room."""

import struct
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from mefpub.backend import StorageError, TransientError
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import Job

Item = TypeVar("Item")

BUDGET = 4 << 20
"""The weight, in bytes, that a channel carries at once: twice OpenSSH's window, so that it never idles."""
MALFORMED = "the server sent a malformed reply"
_SLICE = BUDGET // 4
_LOAD = attrgetter("load")
_UNDER_WAY: Any = object()


class Batch:
    """Its jobs run on the main channel, or with `spread` on any."""

    def __init__(
        self,
        items: Sequence[Item],
        start: Callable[[Channel, Item], Job[Any]],
        weigh: Callable[[Item], int],
        *,
        at_once: int | None = None,
        spread: bool = False,
    ) -> None:
        self.spread = spread
        self.answers: list[Any] = []
        """One for each job that was started."""
        self.running = 0
        self.unstarted = len(items)
        self._items: Sequence[Any] = items
        self._start: Callable[[Channel, Any], Job[Any]] = start
        self._weigh: Callable[[Any], int] = weigh
        self._at_once = at_once or len(items)

    def can_start(self, share: float = 1) -> bool:
        """Whether there is another job, with less than `share` of them all under way."""
        return self.unstarted > 0 and self.running < min(self._at_once, len(self._items) * share)

    def start_job(self, channel: Channel) -> int:
        """Gives its weight."""
        item = self._items[len(self.answers)]
        self.unstarted -= 1
        Task(self, self._start(channel, item), channel, weight := self._weigh(item)).advance()
        return weight

    def start_jobs(self, channels: Sequence[Channel], share: float = 1) -> bool:
        """Only a few, whose requests are then sent while in the processor's cache. Whether there were any."""
        added, before = 0, self.unstarted
        while added < _SLICE and self.can_start(share):
            channel = min(channels, key=_LOAD) if len(channels) > 1 else channels[0]
            if channel.load >= BUDGET:
                break
            added += self.start_job(channel)
        return self.unstarted < before

    def give_up(self, error: StorageError) -> None:
        """Answer for the jobs that are under way, which will never be resumed."""
        self.answers = [error if answer is _UNDER_WAY else answer for answer in self.answers]
        self.running = 0


class Task:
    __slots__ = ("_batch", "_channel", "_job", "_position", "_weight")

    def __init__(self, batch: Batch, job: Job[Any], channel: Channel, weight: int) -> None:
        self._batch, self._job, self._channel, self._weight = batch, job, channel, weight
        self._position = len(batch.answers)
        batch.answers.append(_UNDER_WAY)
        batch.running += 1
        channel.load += weight

    def advance(self) -> None:
        """Run the job until it must wait."""
        job, batch = self._job, self._batch
        try:
            while (reply := next(job)).kind:
                pass
        except StopIteration as end:
            answer = end.value
        except StorageError as error:
            # A traceback would keep the job's buffers alive for as long as the answer.
            answer = error.with_traceback(None)
        except struct.error:
            answer = TransientError(MALFORMED)
        else:
            reply.waiter = self
            return
        batch.answers[self._position] = answer
        batch.running -= 1
        self._channel.load -= self._weight
