"""The socket under paramiko. It saves system calls, gives writes a deadline, and tells when data has come."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_BURST = 256 * 1024


class Wire:
    """Wraps a socket, or a channel of a jump host. paramiko reads on its thread, and writes on any."""

    def __init__(self, inner: Any, timeout: float) -> None:
        self.activity = threading.Event()
        """Set when paramiko has dealt with all that has arrived, or the connection has ended."""
        self.failure: BaseException | None = None
        self.quick_ack = isinstance(inner, socket.socket) and hasattr(socket, "TCP_QUICKACK")
        """Acknowledge at once: until a session starts, sshd delays small packets until then."""
        self._closed = False
        self._inner = inner
        self._timeout = timeout
        self._received = b""
        self._taken = 0
        self._lock = threading.Lock()
        self._outbox: list[bytes] = []
        self._outbox_size = 0
        self._corker: int | None = None

    def settimeout(self, seconds: float | None) -> None:
        self._inner.settimeout(seconds)

    def recv(self, size: int) -> bytes:
        if self._taken >= len(self._received):
            if self._received:
                self.activity.set()
            self._received, self._taken = b"", 0
            self._received = self._receive()
        start, self._taken = self._taken, self._taken + size
        return self._received[start : self._taken]

    def send(self, data: bytes) -> int:
        with self._lock:
            self._outbox.append(data)
            self._outbox_size += len(data)
            # Another thread's packet may be part of a key exchange, for which the corking one waits.
            if self._corker != threading.get_ident() or self._outbox_size >= _BURST:
                self._flush()
        return len(data)

    @contextmanager
    def corked(self) -> Iterator[None]:
        """Gather this thread's packets into few writes."""
        self._corker = threading.get_ident()
        try:
            yield
        finally:
            self._corker = None
            if self._outbox:
                with self._lock:
                    self._flush()

    def close(self) -> None:
        self._closed = True
        if isinstance(self._inner, socket.socket):
            # This wakes a thread that is reading, which closing alone does not.
            with suppress(OSError):
                self._inner.shutdown(socket.SHUT_RDWR)
        with suppress(Exception):
            self._inner.close()
        self.activity.set()

    def _receive(self) -> bytes:
        if self.quick_ack:
            with suppress(OSError):
                self._inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        try:
            return bytes(self._inner.recv(_BURST))
        except OSError as error:
            # paramiko polls with a short timeout. One with an errno is the kernel giving up.
            if isinstance(error, TimeoutError) and error.errno is None:
                raise
            if not self._closed:
                self.failure = self.failure or error
            return b""

    def _flush(self) -> None:
        data, self._outbox, self._outbox_size = memoryview(b"".join(self._outbox)), [], 0
        deadline = time.monotonic() + self._timeout
        while data:
            try:
                sent = self._inner.send(data)
            except OSError as error:
                if isinstance(error, TimeoutError) and not self._closed and time.monotonic() < deadline:
                    continue
                if not self._closed:
                    self.failure = self.failure or error
                sent = 0
            if not sent:
                raise EOFError
            data = data[sent:]
            deadline = time.monotonic() + self._timeout
