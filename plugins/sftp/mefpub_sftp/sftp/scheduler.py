"""Runs jobs side by side on the channels of one SSH connection, all on the caller's thread."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from mefpub.backend import StorageError, TransientError
from mefpub_sftp.sftp.batch import Batch, Task
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import Answer, Job, Reply
from mefpub_sftp.sftp.server import Server
from mefpub_sftp.ssh.connection import Link

log = logging.getLogger(__name__)

# Enough to spread a begun batch over the eight round trips of a commit. More would only delay those.
_BEGUN_SHARE = 0.15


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
        self._woken: deque[Task] = deque()
        self._begun: list[Batch] = []
        self._lead: Reply | None = None
        """Until it has come, other batches keep to the main channel, since a further one could overtake."""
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

    @property
    def width(self) -> int:
        """The channels that are open or opening."""
        return len(self._channels) + len(self._opening) + len(self._opened)

    def begin(self, batch: Batch, *, now: bool) -> None:
        """Let a batch go on whenever the session waits for something else, on the further channels.

        With `now`, it is a small one, and its requests go on the main channel before any later one.
        If it has only one job, no later batch is served before that job's first requests.
        """
        self._begun.append(batch)
        if now:
            with self._working(flush=False):
                while self._end is None and batch.can_start():
                    batch.start_job(self.main)
            if len(batch.answers) == 1:
                self._lead = self.main.last_awaited

    def complete(self, batch: Batch) -> list[Any]:
        """Run a batch to its end, before any other. Each answer is its job's, or a `StorageError`."""
        if batch in self._begun:
            self._begun.remove(batch)
        with self._working():
            while batch.running or (batch.unstarted and self._end is None):
                is_led = self._lead is not None and not self._lead.kind
                channels = self._channels if batch.spread and not is_led else [self.main]
                if self._end is None and batch.start_jobs(channels) and not batch.running:
                    continue
                if not batch.unstarted or not batch.spread:
                    self._start_begun()
                self._exchange()
        self._turned_away = False
        return batch.answers + [TransientError(str(self._end), refused=True)] * batch.unstarted

    def finish(self, job: Job[Answer]) -> Answer:
        """Run one job to its end, and raise its error."""
        [answer] = self.complete(Batch([job], lambda _, job: job, lambda _: 0))
        if isinstance(answer, StorageError):
            raise answer
        return cast(Answer, answer)

    def wait(self, reply: Reply) -> Reply:
        if not reply.kind:
            with self._working():
                while not reply.kind:
                    self._start_begun()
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
    def _working(self, *, flush: bool = True) -> Iterator[None]:
        # A connection that died while idle is noticed first, so that no request is left in doubt.
        if self._end is None and not self._link.is_alive:
            self._fail(EOFError())
        try:
            yield
        except BaseException:
            # An interrupt may have cut a packet in two.
            self.close("the connection was interrupted")
            self._woken.clear()
            for batch in self._begun:
                batch.give_up(TransientError(str(self._end)))
            raise
        if flush:
            self.flush()

    def _start_begun(self) -> None:
        if self._end is None and len(self._channels) > 1:
            for batch in self._begun:
                batch.start_jobs(self._channels[1:], _BEGUN_SHARE)
                if batch.unstarted:
                    return

    def _exchange(self) -> None:
        """Send and receive until something has moved, or the connection has ended. Then let jobs go on."""
        self._move()
        while self._woken:
            self._woken.popleft().advance()

    def _move(self) -> None:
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
