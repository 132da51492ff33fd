"""Loses the reply to a request that the store has carried out, with no help from the store."""

import errno
import os
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pytest

_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_PIECE = 1 << 16
_CONNECT_SECONDS = 20


class LostReply:
    """Inside `relaying`, new connections to the store pass through a thread of this process.

    Inside `losing`, the first reply for which `has_acted` is true ends its connection instead. For a
    backend that made no connection, a rename fails after it took effect, as it can on NFS.
    """

    def __init__(self, has_acted: Callable[[], bool]) -> None:
        self.is_lost = False
        self._has_acted = has_acted
        self._is_armed = False
        self._asking = threading.Lock()
        self._port: int | None = None
        self._peers: dict[Any, Any] = {}
        self._links: list[socket.socket] = []

    @contextmanager
    def relaying(self) -> Iterator[None]:
        connect, peer_of = socket.socket.connect, socket.socket.getpeername

        def redirected(sock: socket.socket, address: Any) -> None:
            if sock.family in _LOOPBACK and sock.type == socket.SOCK_STREAM:
                # Only the first port is the store's: a server in this process makes connections too.
                self._port = self._port or address[1]
                if address[1] == self._port:
                    return self._relay(sock, address, connect)
            return connect(sock, address)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(socket.socket, "connect", redirected)
            # An FTP client makes its data connections to the peer of the first one.
            patch.setattr(socket.socket, "getpeername", lambda sock: self._peers.get(p := peer_of(sock), p))
            try:
                yield
            finally:
                _hang_up(*self._links)

    @contextmanager
    def losing(self) -> Iterator[None]:
        with pytest.MonkeyPatch.context() as patch:
            if self._port is None:
                for name in ("rename", "replace"):
                    patch.setattr(os, name, self._failing_afterwards(getattr(os, name)))
            self._is_armed = True
            try:
                yield
            finally:
                with self._asking:
                    self._is_armed = False

    def _loses(self) -> bool:
        # The replies to `has_acted`'s own requests may come this way too, and must pass.
        if not self._asking.acquire(blocking=False):
            return False
        try:
            if not self._is_armed or self.is_lost:
                return False
            self.is_lost = self._has_acted()
            return self.is_lost
        finally:
            self._asking.release()

    def _failing_afterwards(self, rename: Callable[..., None]) -> Callable[..., None]:
        def failing(*paths: Any, **options: Any) -> None:
            rename(*paths, **options)
            if self._loses():
                raise OSError(errno.EIO, os.strerror(errno.EIO))

        return failing

    def _relay(self, sock: socket.socket, address: Any, connect: Callable[..., None]) -> None:
        server = socket.socket(sock.family)
        try:
            server.settimeout(_CONNECT_SECONDS)
            connect(server, address)
            server.settimeout(None)
            listener = socket.create_server((_LOOPBACK[sock.family], 0), family=sock.family)
        except OSError:
            server.close()
            raise
        self._peers[listener.getsockname()] = server.getpeername()
        self._links += [server, listener]
        threading.Thread(target=self._carry, args=(listener, server), daemon=True).start()
        connect(sock, listener.getsockname())

    def _carry(self, listener: socket.socket, server: socket.socket) -> None:
        with suppress(OSError), listener, server, listener.accept()[0] as client:
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(_PIECE)
                if not data or (source is server and self._loses()):
                    return
                (client if source is server else server).sendall(data)


def _hang_up(*links: socket.socket) -> None:
    for link in links:
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
