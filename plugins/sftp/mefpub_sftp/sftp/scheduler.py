"""Runs jobs side by side on the channels of one SSH connection, all on the caller's thread."""

import logging
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast

from mefpub.backend import StorageError, TransientError
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import MALFORMED, Answer, Job, Reply
from mefpub_sftp.sftp.server import Server

if TYPE_CHECKING:
    from mefpub_sftp.ssh.connection import Connection
    from mefpub_sftp.ssh.system import SystemSsh

log = logging.getLogger(__name__)

BUDGET = 4 << 20
"""The weight, in bytes, that a channel carries at once: twice OpenSSH's window, so that it never idles."""
# Enough to spread a background batch over the eight round trips of a commit. More would only delay those.
_BACKGROUND_SHARE = 0.15


@dataclass(eq=False, repr=False)
class Batch:
    """One job for each item, started in order as the first `channels` channels have room for its weight."""

    job: Callable[[Channel, Any], Job[Any]]
    items: Sequence[Any]
    weights: Sequence[int]
    at_once: int
    channels: int = 1
    started: int = 0
    answers: dict[int, Any] = field(default_factory=dict)

    @property
    def running(self) -> int:
        return self.started - len(self.answers)

    @property
    def unstarted(self) -> int:
        return len(self.items) - self.started

    def start_next(self, channel: Channel) -> None:
        position = self.started
        self.started += 1
        channel.load += self.weights[position]
        _Task(self, position, channel, self.job(channel, self.items[position])).advance()

    def start_some(self, channels: Sequence[Channel], at_once: float) -> bool:
        """Only a few, whose requests are then sent while in the processor's cache. Whether there were any."""
        added, before = 0, self.started
        while added < BUDGET // 4 and self.unstarted and self.running < at_once:
            channel = min(channels, key=attrgetter("load"))
            if channel.load >= BUDGET:
                break
            added += self.weights[self.started]
            self.start_next(channel)
        return self.started > before


class _Task:
    def __init__(self, batch: Batch, position: int, channel: Channel, job: Job[Any]) -> None:
        self._batch, self._position, self._channel, self._job = batch, position, channel, job

    def advance(self) -> None:
        """Run the job until it must wait."""
        try:
            while (reply := next(self._job)).kind:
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
        self._batch.answers[self._position] = answer
        self._channel.load -= self._batch.weights[self._position]


class Scheduler:
    def __init__(self, connection: "Connection | SystemSsh", main: Channel, server: Server) -> None:
        self.main = main
        self._connection = connection
        self._server = server
        self._channels = [main]
        self._requested = 1
        self._opening: set[threading.Thread] = set()
        self._opened: deque[Channel] = deque()
        self._channel_failed = False
        """A further channel did not open during this batch. Some servers hang up next."""
        self._ready: deque[_Task] = deque()
        self._background: list[Batch] = []
        self._barrier: Reply | None = None
        """Until it has come, batches keep to the main channel, since a further one could overtake it."""
        self._end: str | None = None

    def close(self, cause: str = "the connection is closed") -> None:
        if self._end is None:
            self._end = cause
            self._connection.close()
            for channel in self._channels:
                channel.abandon(cause, self._ready)

    def add_channels(self, total: int) -> None:
        """Open more channels in the background. Each takes jobs as soon as it is ready."""
        while self._requested < min(total, self._server.channels) and self._end is None:
            self._requested += 1
            thread = threading.Thread(target=self._open_channel, name="sftp-channel", daemon=True)
            self._opening.add(thread)
            thread.start()

    @property
    def channels(self) -> int:
        """How many are open or opening."""
        return len(self._channels) + len(self._opening) + len(self._opened)

    def submit(self, batch: Batch) -> None:
        """Let a batch go on, on the further channels, whenever the scheduler waits for something else."""
        self._background.append(batch)

    def start(self, batch: Batch) -> None:
        """Queue a small batch on the main channel. No later request overtakes a batch of one job."""
        self.submit(batch)
        with self._guard():
            while self._end is None and batch.unstarted and batch.running < batch.at_once:
                batch.start_next(self.main)
        if batch.started == 1:
            self._barrier = self.main.last_awaited

    def complete(self, batch: Batch) -> list[Any]:
        """Run a batch to its end, before any other. Each answer is its job's, or a `StorageError`."""
        if batch in self._background:
            self._background.remove(batch)
        with self._guard():
            while self._end is None and (batch.running or batch.unstarted):
                width = 1 if self._barrier and not self._barrier.kind else batch.channels
                if batch.start_some(self._channels[:width], batch.at_once) and not batch.running:
                    continue
                if not batch.unstarted or batch.channels == 1:
                    self._start_background()
                self._exchange()
            self._resume()
        self.flush()
        self._channel_failed = False
        return [
            batch.answers[at]
            if at in batch.answers
            else TransientError(str(self._end), refused=at >= batch.started)
            for at in range(len(batch.items))
        ]

    def run(self, job: Job[Answer]) -> Answer:
        """Run one job to its end, and raise its error."""
        [answer] = self.complete(Batch(lambda _, job: job, [job], [0], 1))
        if isinstance(answer, StorageError):
            raise answer
        return cast(Answer, answer)

    def wait(self, reply: Reply) -> Reply:
        if not reply.kind:
            with self._guard():
                while not reply.kind:
                    self._start_background()
                    self._exchange()
            self.flush()
        return reply

    def flush(self) -> None:
        """Send the requests whose replies nobody waits for."""
        if self._end is None:
            try:
                self._send()
            except self._connection.FAILURES as error:
                self._fail(error)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        # A connection that died while idle is noticed first, so that no request is left in doubt.
        if self._end is None and not self._connection.is_alive:
            self._fail(EOFError())
        try:
            yield
        except BaseException:
            # An interrupt may have cut a packet in two.
            self.close("the connection was interrupted")
            self._ready.clear()
            raise

    def _start_background(self) -> None:
        if self._end is None and len(self._channels) > 1:
            for batch in self._background:
                batch.start_some(self._channels[1:], min(batch.at_once, len(batch.items) * _BACKGROUND_SHARE))
                if batch.unstarted:
                    return

    def _exchange(self) -> None:
        """Send and receive until something has moved, or the connection has ended. Then let jobs go on."""
        deadline = time.monotonic() + self._connection.timeout
        try:
            while self._end is None:
                moved = bool(self._opened)
                while self._opened:
                    self._channels.append(self._opened.popleft())
                moved |= self._send()
                for channel in self._channels:
                    moved |= channel.collect(self._ready)
                if moved:
                    break
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                self._connection.wait(left, any(channel.is_sending for channel in self._channels))
        except self._connection.FAILURES as error:
            self._fail(error)
        self._resume()

    def _resume(self) -> None:
        while self._ready:
            self._ready.popleft().advance()

    def _send(self) -> bool:
        with self._connection.corked():
            return sum(channel.flush() for channel in self._channels) > 0

    def _fail(self, error: BaseException) -> None:
        for channel in self._channels:
            with suppress(*self._connection.FAILURES):
                channel.collect(self._ready)
        if self._opening or self._channel_failed:
            self._server.fall_back("it hung up on a second channel", channels=1)
        self.close(self._connection.explain(error))

    def _open_channel(self) -> None:
        try:
            channel = Channel(self._connection.open_sftp())
            channel.read_version()
        except Exception as error:
            log.debug("no further channel: %s", error)
            self._channel_failed = True
        else:
            self._opened.append(channel)
            self._connection.wake()
        self._opening.discard(threading.current_thread())
