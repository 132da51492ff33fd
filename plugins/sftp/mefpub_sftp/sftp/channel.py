"""One SFTP channel, with any number of requests in flight."""

from collections import deque
from typing import Any

from mefpub.backend import PermanentError
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.packets import HEADER, Reply
from mefpub_sftp.ssh.transport import paramiko, room_on, send_on

# Sixteen times the largest packet that OpenSSH sends.
_LARGEST_PACKET = 4 << 20
_OPENSSH_FIRST_HANDLE = packets.string(bytes(4))
_CHANGE_HANDLES = frozenset((packets.OPEN, packets.OPENDIR, packets.CLOSE))


class Channel:
    """After `greet`, no method waits for the server."""

    def __init__(self, stream: paramiko.Channel) -> None:
        self.load = 0
        """The weight of the jobs that are running here."""
        self.free_handle: bytes | None = _OPENSSH_FIRST_HANDLE
        """A handle that names no file once the queued requests are done, and that OpenSSH gives out next.

        So a request for it, queued right after an opening, can reach that file and no other.
        """
        self._stream = stream
        self._serial = 0
        self._pending: dict[int, Reply] = {}
        self._outbox: deque[bytes | memoryview] = deque()
        self._inbox = b""
        self._end: bytes | None = None

    def greet(self, *, eager: bool) -> frozenset[bytes]:
        """Agree on the version and learn the extensions. If `eager`, queued requests go along."""
        hello = HEADER.pack(5, packets.INIT, 3)
        if eager:
            hello += b"".join(self._outbox)
            self._outbox.clear()
        self._stream.sendall(hello)
        head = self._receive(HEADER.size)
        length, kind, version = HEADER.unpack(head)
        if kind != packets.VERSION or not 5 <= length <= _LARGEST_PACKET:
            text = packets.printable((head + self._available()).decode(errors="replace"))
            raise PermanentError(
                f"the server sent {text!r} in place of SFTP; the account's login scripts must print nothing"
            )
        if version != 3:
            raise PermanentError(f"the server speaks SFTP version {version}, and mefpub needs version 3")
        return packets.read_extensions(self._receive(length - 5))

    def ask(self, kind: int, payload: bytes, data: bytes | memoryview = b"") -> Reply:
        reply = Reply()
        if self._end is not None:
            reply.kind, reply.body = packets.UNSENT, self._end
            return reply
        if kind in _CHANGE_HANDLES:
            self.free_handle = None
        self._serial = serial = (self._serial + 1) & 0xFFFFFFFF
        self._pending[serial] = reply
        self._outbox.append(HEADER.pack(5 + len(payload) + len(data), kind, serial) + payload)
        if data:
            self._outbox.append(data)
        return reply

    @property
    def last_awaited(self) -> Reply | None:
        """The reply to the latest request that has none yet."""
        return next(reversed(self._pending.values()), None)

    def close_file(self, handle: bytes) -> Reply:
        reply = self.ask(packets.CLOSE, handle)
        self.free_handle = handle
        return reply

    def flush(self) -> bool:
        """Send what the server's window takes, many requests to an SSH packet. Whether anything went."""
        outbox = self._outbox
        moved = False
        while outbox and (room := room_on(self._stream)):
            parts, left = [], room
            while outbox and left:
                part = outbox.popleft()
                if len(part) > left:
                    view = memoryview(part)
                    outbox.appendleft(view[left:])
                    part = view[:left]
                parts.append(part)
                left -= len(part)
            send_on(self._stream, parts, room - left)
            moved = True
        return moved

    def collect(self, woken: deque[Any]) -> bool:
        """Fill in the replies that have come, and add their waiters to `woken`. Whether anything came."""
        ended = self._stream.closed or self._stream.eof_received
        fresh = self._available()
        if not fresh:
            if ended:
                raise EOFError
            return False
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
                woken.append(reply.waiter)
            at = end
        self._inbox = data[at:]
        return True

    def abandon(self, cause: str, woken: deque[Any]) -> None:
        """Answer every request, past and future, with the loss of the connection."""
        self._end = cause.encode(errors="replace")
        for reply in self._pending.values():
            reply.kind, reply.body = packets.LOST, self._end
            if reply.waiter is not None:
                woken.append(reply.waiter)
        self._pending.clear()
        self._outbox.clear()

    def _available(self) -> bytes:
        return self._stream.recv(1 << 30) if self._stream.recv_ready() else b""

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (piece := self._stream.recv(size - len(data))):
                raise EOFError
            data += piece
        return data
