"""Ways to disturb a backend from inside the test process, so that the store needs no special setup."""

import errno
import io
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import pytest
from fsspec import AbstractFileSystem

from mefpub.backend import Upload

_SENDERS = ((socket.socket, "send"), (socket.socket, "sendall"), (ssl.SSLSocket, "send"))
_NETWORK = (socket.AF_INET, socket.AF_INET6)


class Wire:
    """Lets `allowed` bytes out of this process's network sockets, and calls `then` before any more."""

    def __init__(self, allowed: int, then: Callable[[socket.socket], None]) -> None:
        self.allowed = allowed
        self.then = then
        self.reached = False

    @contextmanager
    def tapped(self) -> Iterator[None]:
        with pytest.MonkeyPatch.context() as patch:
            for kind, method in _SENDERS:
                patch.setattr(kind, method, self._metered(getattr(kind, method)))
            patch.setattr(socket.socket, "sendmsg", _send_first_buffer)
            patch.setattr(socket.socket, "connect", self._guarded(socket.socket.connect))
            yield

    def _check(self, sock: socket.socket) -> None:
        if self.allowed <= 0:
            self.reached = True
            self.then(sock)

    def _guarded(self, connect: Callable[..., None]) -> Callable[..., None]:
        def guarded(sock: socket.socket, address: Any) -> None:
            if sock.family in _NETWORK:
                self._check(sock)
            connect(sock, address)

        return guarded

    def _metered(self, send: Callable[..., int | None]) -> Callable[..., int | None]:
        def metered(sock: socket.socket, data: Any, *flags: int) -> int | None:
            if sock.family not in _NETWORK:
                return send(sock, data, *flags)
            self._check(sock)
            view = memoryview(data).cast("B")
            part = view[: self.allowed] if self.allowed > 0 else view
            sent = send(sock, part, *flags)
            self.allowed -= len(part) if sent is None else sent
            # Only `sendall` answers None, and it has to send the rest as well.
            if sent is None and len(part) < len(view):
                metered(sock, view[len(part) :], *flags)
            return sent

        return metered


def _send_first_buffer(sock: socket.socket, buffers: Any, *more: Any) -> int:
    if more or sock.family not in _NETWORK:
        return super(socket.socket, sock).sendmsg(buffers, *more)
    return sock.send(next((buffer for buffer in buffers if len(buffer)), b""))


def cut_after(allowed: int) -> Wire:
    def reset(sock: socket.socket) -> None:
        with suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)
        raise ConnectionResetError(errno.ECONNRESET, os.strerror(errno.ECONNRESET))

    return Wire(allowed, reset)


class Stall:
    """Waits the first time that it is called, and notes when that ended."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.ended: float | None = None

    def __call__(self, *sock: socket.socket) -> None:
        if self.ended is None:
            time.sleep(self.seconds)
            self.ended = time.time()


def with_midpoint(upload: Upload, then: Callable[[], None]) -> Upload:
    """The same upload, but a backend that reads it through `open` meets `then` in its second half."""

    class Reader(io.BytesIO):
        def read(self, size: int | None = -1, /) -> bytes:
            data = super().read(size)
            if self.tell() > upload.size // 2:
                then()
            return data

    class Disturbed(Upload):
        def open(self) -> BinaryIO:
            with upload.open() as source:
                return Reader(source.read())

    return Disturbed(upload.name, upload.source, upload.size, upload.staging_name, upload.once)


@contextmanager
def copies_noted(filesystem: AbstractFileSystem) -> Iterator[list[str]]:
    """Names each call by which the filesystem, or one that it wraps, copies or sends a file."""
    calls: list[str] = []

    def noting(name: str, method: Callable[..., object]) -> Callable[..., object]:
        def noted(*arguments: Any, **options: Any) -> object:
            if name != "open" or {"wb", "xb", "ab"} & {*arguments[1:2], options.get("mode")}:
                calls.append(f"{name}()")
            return method(*arguments, **options)

        return noted

    with pytest.MonkeyPatch.context() as patch:
        while isinstance(filesystem, AbstractFileSystem):
            for name in ("copy", "cp_file", "put_file", "pipe_file", "open"):
                patch.setitem(vars(filesystem), name, noting(name, getattr(filesystem, name)))
            filesystem = getattr(filesystem, "fs", None)
        yield calls


@contextmanager
def inode_pinned(path: str, size: int) -> Iterator[Callable[[str], bool]]:
    """Gives a test for whether another path is a copy of this file, where this machine can see both."""
    if not (os.path.isfile(path) and os.path.getsize(path) == size and os.access(path, os.R_OK)):
        yield lambda other: False
        return
    # While the file is open, no other can get its inode.
    with open(path, "rb") as pinned:
        yield (
            lambda other: (
                os.path.exists(other) and not os.path.samestat(os.fstat(pinned.fileno()), os.stat(other))
            )
        )


@contextmanager
def umask(mask: int) -> Iterator[None]:
    usual = os.umask(mask)
    try:
        yield
    finally:
        os.umask(usual)


@contextmanager
def host_zone(name: str) -> Iterator[None]:
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", name)
            time.tzset()
            yield
    finally:
        time.tzset()


@contextmanager
def host_clock_behind(seconds: int) -> Iterator[None]:
    """For this thread only, since the store may be a server in the same process."""
    real, thread = time.time_ns, threading.get_ident()

    def time_ns() -> int:
        return real() - (seconds * 10**9 if threading.get_ident() == thread else 0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: time_ns() / 1e9)
        patch.setattr(time, "time_ns", time_ns)
        yield
