"""Reads files: whole and many at once, or one as a stream."""

import io
from collections import deque
from collections.abc import Container
from typing import Any

from mefpub.backend import PermanentError, TooLargeError, TransientError
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import SPAN, Job, Reply
from mefpub_sftp.sftp.scheduler import Scheduler
from mefpub_sftp.sftp.server import Server
from mefpub_sftp.sftp.transfers import WINDOW, Transfers


class Downloads(Transfers[bytes]):
    """A small file takes one round trip on OpenSSH, and two elsewhere. `large` ones are known not to fit."""

    def __init__(self, scheduler: Scheduler, server: Server, limit: int, large: Container[str]) -> None:
        super().__init__(scheduler, server)
        self._limit = limit
        self._large = large

    def transfer(self, channel: Channel, path: str) -> Job[bytes]:
        server, request = self.server, packets.path(path) + packets.FOR_READING
        size = min(server.read_size, self._limit + 1)
        if server.reuses_handles and path not in self._large and (guess := channel.free_handle):
            opened = channel.ask(packets.OPEN, request)
            first = channel.ask(packets.READ, guess + SPAN.pack(0, size))
            yield channel.close_file(guess)
            if (handle := self.handle(path, opened, guess)) != guess:
                channel.close_file(handle)
            elif first.kind == packets.DATA and 0 < len(data := packets.read_string(first.body)[0]) < size:
                return data
        yield (opened := channel.ask(packets.OPEN, request))
        handle = self.handle(path, opened)
        try:
            data = yield from self._read(channel, handle, size)
        finally:
            closed = channel.close_file(handle)
        if server.options.open_files:
            yield closed
        if len(data) > self._limit:
            raise TooLargeError(f"larger than the limit of {self._limit} bytes")
        return data

    def _read(self, channel: Channel, handle: bytes, size: int) -> Job[bytes]:
        first = channel.ask(packets.READ, handle + SPAN.pack(0, size))
        # Only OpenSSH is known to give less than was asked for nowhere but at the end.
        seen = None if self.server.is_openssh else channel.ask(packets.FSTAT, handle)
        data = yield from _data(channel, handle, first)
        if seen is not None and data:
            yield seen
            if seen.kind == packets.ATTRS and packets.read_attributes(seen.body)[0].size == len(data):
                return data
        elif len(data) < size:
            return data
        # Joining the pieces would need memory for a large file twice.
        whole, reader = io.BytesIO(), _Reader(channel, self.server, handle, len(data))
        whole.write(data)
        while reader.offset <= self._limit and (piece := (yield from reader.next_piece())):
            whole.write(piece)
        return whole.getvalue()


class FileReader(io.RawIOBase):
    """A file of any size, for reading."""

    def __init__(self, scheduler: Scheduler, server: Server, path: str) -> None:
        self._handle: bytes | None = None
        self._scheduler = scheduler
        opened = scheduler.main.ask(packets.OPEN, packets.path(path) + packets.FOR_READING)
        self._handle = scheduler.wait(opened).expect(packets.HANDLE)
        self._reader = _Reader(scheduler.main, server, self._handle)
        self._piece = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._piece:
            self._piece = memoryview(self._scheduler.run(self._reader.next_piece()))
        size = min(len(buffer), len(self._piece))
        buffer[:size] = self._piece[:size]
        self._piece = self._piece[size:]
        return size

    def tell(self) -> int:
        return self._reader.offset - len(self._piece)

    def close(self) -> None:
        # Only queued: the collector may call this on any thread, in the middle of an exchange.
        if self._handle is not None:
            self._scheduler.main.ask(packets.CLOSE, self._handle)
            self._handle = None
        super().close()


class _Reader:
    """Reads an open file in order, with ever more requests ahead."""

    def __init__(self, channel: Channel, server: Server, handle: bytes, offset: int = 0) -> None:
        self._channel = channel
        self._handle = handle
        self._size = server.read_size
        self._most = max(2 * WINDOW // self._size, 1) if server.options.pipeline else 1
        self._ahead = min(8, self._most)
        self._asked = self.offset = offset
        self._replies: deque[Reply] = deque()

    def next_piece(self) -> Job[bytes]:
        """Empty at the end of the file."""
        while len(self._replies) < self._ahead:
            request = self._handle + SPAN.pack(self._asked, self._size)
            self._replies.append(self._channel.ask(packets.READ, request))
            self._asked += self._size
        data = yield from _data(self._channel, self._handle, self._replies.popleft())
        self.offset += len(data)
        if len(data) == self._size:
            self._ahead = min(self._ahead + 2, self._most)
        else:
            # The end, or a server that gives less than was asked: what is in flight would leave a hole.
            self._replies.clear()
            self._asked, self._ahead = self.offset, 1
            self._size = min(max(len(data), 4096), self._size)
        return data


def _data(channel: Channel, handle: bytes, reply: Reply) -> Job[bytes]:
    yield reply
    if reply.kind == packets.DATA:
        if data := packets.read_string(reply.body)[0]:
            return data
        raise TransientError("the server sent no data before the end of the file")
    if reply.code == packets.EOF:
        return b""
    yield (seen := channel.ask(packets.FSTAT, handle))
    if seen.kind == packets.ATTRS and packets.read_attributes(seen.body)[0].is_folder:
        raise PermanentError("it is a folder")
    raise reply.error()
