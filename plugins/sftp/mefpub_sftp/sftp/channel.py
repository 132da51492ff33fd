"""One SFTP channel, with any number of requests in flight."""

from collections import deque
from contextlib import suppress
from typing import Any

from mefpub.backend import PermanentError
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.packets import HEADER, Reply
from mefpub_sftp.ssh.text import printable

# Sixteen times the largest packet that OpenSSH sends.
_LARGEST_PACKET = 4 << 20
# Several SSH packets' worth, which stays in the processor's cache.
_JOINED_BYTES = 128 * 1024
# One of OpenSSH's packets, as bytes: paramiko raises and catches two exceptions for each memoryview.
_SENT_BYTES = 32 * 1024
# What a socket raises, and what a channel of paramiko does.
_WOULD_BLOCK = (BlockingIOError, TimeoutError)
_OPENSSH_FIRST_HANDLE = packets.string(bytes(4))
_FSYNC = packets.string(packets.FSYNC)
_CHANGE_HANDLES = frozenset((packets.OPEN, packets.OPENDIR, packets.CLOSE))


class Channel:
    """`stream` behaves like a socket. After `read_version`, no method waits for the server."""

    def __init__(self, stream: Any) -> None:
        self.load = 0
        """The weight of the jobs that are running here."""
        self.free_handle: bytes | None = _OPENSSH_FIRST_HANDLE
        """A handle that names no file once the queued requests are done, and that OpenSSH gives out next.

        So a request for it, queued right after an opening, can reach that file and no other.
        """
        self._stream = stream
        self._serial = 0
        self._pending: dict[int, Reply] = {}
        self._outbox: deque[bytes] = deque()
        self._unsent = memoryview(HEADER.pack(5, packets.INIT, 3))
        self._inbox = b""
        self._end: bytes | None = None

    def send_queued_with_init(self) -> None:
        """Save a round trip, on a server that is known to take requests before it has sent its version."""
        self._unsent = memoryview(b"".join([self._unsent, *self._outbox]))
        self._outbox.clear()

    def read_version(self) -> frozenset[bytes]:
        """Agree on the version, and return the server's extensions."""
        self._stream.sendall(self._unsent)
        self._unsent = memoryview(b"")
        head = self._receive(HEADER.size)
        length, kind, version = HEADER.unpack(head)
        if kind != packets.VERSION or not 5 <= length <= _LARGEST_PACKET:
            self._stream.setblocking(False)
            with suppress(*_WOULD_BLOCK):
                head += self._stream.recv(300)
            text = printable(head.decode(errors="replace"))
            raise PermanentError(
                f"the server sent {text!r} in place of SFTP; the account's login scripts must print nothing"
            )
        if version != 3:
            raise PermanentError(f"the server speaks SFTP version {version}, and mefpub needs version 3")
        extensions = packets.read_extensions(self._receive(length - 5))
        self._stream.setblocking(False)
        return extensions

    def ask(self, kind: int, payload: bytes, data: bytes = b"") -> Reply:
        reply = Reply()
        if self._end is not None:
            reply.kind, reply.body = packets.UNSENT, self._end
            return reply
        if kind in _CHANGE_HANDLES:
            self.free_handle = None
        self._serial = serial = (self._serial + 1) & 0xFFFFFFFF
        self._pending[serial] = reply
        self._outbox += (HEADER.pack(5 + len(payload) + len(data), kind, serial), payload, data)
        return reply

    @property
    def last_awaited(self) -> Reply | None:
        """The reply to the latest request that has none yet."""
        return next(reversed(self._pending.values()), None)

    @property
    def is_sending(self) -> bool:
        return bool(self._unsent or self._outbox)

    def sync_file(self, handle: bytes) -> Reply:
        return self.ask(packets.EXTENDED, _FSYNC + handle)

    def close_file(self, handle: bytes) -> Reply:
        reply = self.ask(packets.CLOSE, handle)
        self.free_handle = handle
        return reply

    def flush(self) -> bool:
        """Send what the server's window takes, many requests to an SSH packet. Whether anything went."""
        moved = False
        with suppress(*_WOULD_BLOCK):
            while self.is_sending:
                if not self._unsent:
                    parts, size = [], 0
                    while self._outbox and size < _JOINED_BYTES:
                        parts.append(self._outbox.popleft())
                        size += len(parts[-1])
                    self._unsent = memoryview(b"".join(parts))
                if not (sent := self._stream.send(bytes(self._unsent[:_SENT_BYTES]))):
                    raise EOFError
                self._unsent, moved = self._unsent[sent:], True
        return moved

    def collect(self, ready: deque[Any]) -> bool:
        """Fill in the replies that have come, and add their waiters to `ready`. Whether anything came."""
        try:
            fresh = self._stream.recv(_LARGEST_PACKET)
        except _WOULD_BLOCK:
            return False
        if not fresh:
            raise EOFError
        data = self._inbox + fresh
        at, size = 0, len(data)
        while size - at >= HEADER.size:
            length, kind, serial = HEADER.unpack_from(data, at)
            if not (kind and 5 <= length <= _LARGEST_PACKET and serial in self._pending):
                raise ConnectionError("the server sent a malformed SFTP packet")
            end = at + 4 + length
            if end > size:
                break
            reply = self._pending.pop(serial)
            reply.kind, reply.body = kind, data[at + HEADER.size : end]
            if reply.waiter is not None:
                ready.append(reply.waiter)
            at = end
        self._inbox = data[at:]
        return True

    def abandon(self, cause: str, ready: deque[Any]) -> None:
        """Answer every request, past and future, with the loss of the connection."""
        self._end = cause.encode(errors="replace")
        for reply in self._pending.values():
            reply.kind, reply.body = packets.LOST, self._end
            if reply.waiter is not None:
                ready.append(reply.waiter)
        self._pending.clear()
        self._outbox.clear()

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (piece := self._stream.recv(size - len(data))):
                raise EOFError
            data += piece
        return data
