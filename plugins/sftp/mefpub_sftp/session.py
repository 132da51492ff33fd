"""Runs jobs side by side on the channels of one SSH connection, all on the caller's thread."""

import logging
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from mefpub.backend import StorageError, TransientError
from mefpub_sftp.channel import Channel
from mefpub_sftp.link import Link
from mefpub_sftp.protocol import Answer, Job, Reply
from mefpub_sftp.server import Server

log = logging.getLogger(__name__)

Item = TypeVar("Item")

BUDGET = 4 << 20
"""The weight, in bytes, that a channel carries at once: twice OpenSSH's window, so that it never idles."""
MALFORMED = "the server sent a malformed reply"
_LOAD = attrgetter("load")


class _Task(NamedTuple):
    job: Job[Any]
    position: int
    channel: Channel
    weight: int


class Session:
    def __init__(self, link: Link, main: Channel, server: Server) -> None:
        self.main = main
        self._link = link
        self._server = server
        self._channels = [main]
        self._requested = 1
        self._opening: set[threading.Thread] = set()
        self._opened: deque[Channel] = deque()
        self._turned_away = False
        """A further channel was refused during this batch. Some servers hang up next."""
        self._woken: deque[_Task] = deque()
        self._end: str | None = None

    def close(self, cause: str = "the connection is closed") -> None:
        if self._end is None:
            self._end = cause
            self._link.close()
            for channel in self._channels:
                channel.abandon(cause, self._woken)

    def widen(self, channels: int) -> None:
        """Open more channels in the background. Each takes jobs as soon as it is ready."""
        while self._requested < min(channels, self._server.channels) and self._end is None:
            self._requested += 1
            thread = threading.Thread(target=self._open_channel, name="sftp-channel", daemon=True)
            self._opening.add(thread)
            thread.start()

    def run(
        self,
        items: Sequence[Item],
        start: Callable[[Channel, Item], Job[Answer]],
        weigh: Callable[[Item], int],
        *,
        at_once: int | None = None,
        spread: bool = False,
    ) -> list[Answer | StorageError]:
        """One job for each item, started in order: on the main channel, or with `spread` on any."""
        answers: list[Any] = [None] * len(items)
        channels = self._channels if spread else [self.main]
        at_once = at_once or len(items)
        started = running = 0
        with self._working():
            while True:
                while started < len(items) and running < at_once and self._end is None:
                    channel = min(channels, key=_LOAD)
                    if channel.load >= BUDGET:
                        break
                    item = items[started]
                    task = _Task(start(channel, item), started, channel, weigh(item))
                    channel.load += task.weight
                    started += 1
                    running += _advance(task, answers)
                if not running:
                    break
                self._exchange()
                while self._woken:
                    running -= not _advance(self._woken.popleft(), answers)
        self._turned_away = False
        if started < len(items):
            answers[started:] = [TransientError(str(self._end), refused=True)] * (len(items) - started)
        return answers

    def finish(self, job: Job[Answer]) -> Answer:
        """Run one job to its end, and raise its error."""
        [answer] = self.run([job], lambda _, job: job, lambda _: 0)
        if isinstance(answer, StorageError):
            raise answer
        return answer

    def wait(self, reply: Reply) -> Reply:
        if not reply.kind:
            with self._working():
                while not reply.kind:
                    self._exchange()
        return reply

    def flush(self) -> None:
        """Send the requests whose replies nobody waits for."""
        if self._end is None:
            try:
                self._send()
            except self._link.FAILURES as error:
                self._fail(error)

    @contextmanager
    def _working(self) -> Iterator[None]:
        # A connection that died while idle is noticed first, so that no request is left in doubt.
        if self._end is None and not self._link.is_alive:
            self._fail(EOFError())
        try:
            yield
        except BaseException:
            # An interrupt may have cut a packet in two.
            self.close("the connection was interrupted")
            self._woken.clear()
            raise
        self.flush()

    def _exchange(self) -> None:
        """Send and receive until something has moved, or the connection has ended."""
        link = self._link
        deadline = time.monotonic() + link.timeout
        try:
            while self._end is None:
                link.activity.clear()
                moved = bool(self._opened)
                while self._opened:
                    self._channels.append(self._opened.popleft())
                moved |= self._send()
                for channel in self._channels:
                    moved |= channel.collect(self._woken)
                if moved:
                    return
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                link.activity.wait(left)
        except link.FAILURES as error:
            self._fail(error)

    def _send(self) -> bool:
        with self._link.corked():
            return sum(channel.flush() for channel in self._channels) > 0

    def _fail(self, error: BaseException) -> None:
        for channel in self._channels:
            with suppress(*self._link.FAILURES):
                channel.collect(self._woken)
        if self._opening or self._turned_away:
            self._server.step_down("it hung up on a second channel", channels=1)
        self.close(self._link.explain(error))

    def _open_channel(self) -> None:
        try:
            channel = Channel(self._link.open_sftp())
            channel.greet(eager=False)
        except Exception as error:
            log.debug("no further channel: %s", error)
            self._turned_away = True
        else:
            self._opened.append(channel)
            self._link.activity.set()
        self._opening.discard(threading.current_thread())


def _advance(task: _Task, answers: list[Any]) -> bool:
    """Run a job until it must wait. Whether it goes on."""
    job, position, channel, weight = task
    try:
        while (reply := next(job)).kind:
            pass
    except StopIteration as end:
        answers[position] = end.value
    except StorageError as error:
        # A traceback would keep the job's buffers alive for as long as the answer.
        answers[position] = error.with_traceback(None)
    except struct.error:
        answers[position] = TransientError(MALFORMED)
    else:
        reply.waiter = task
        return True
    channel.load -= weight
    return False
