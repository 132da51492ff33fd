"""Sends a request once, on a connection of urllib3's. Its pool manager costs too much CPU."""

import http.client
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, cast
from urllib.parse import unquote

from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig, port_by_scheme
from urllib3.exceptions import HTTPError
from urllib3.util import Url, make_headers, parse_url

from mefpub.backend import PermanentError
from mefpub_s3.errors import no_answer
from mefpub_s3.options import is_one_word

_LARGEST_REPLY = 2**20
# S3 drops a connection that idles for about 20 s. A write that meets the drop has an unknown fate.
_LONGEST_IDLE = 15.0


class _Idle(NamedTuple):
    connection: HTTPConnection
    origin: str
    since: float


class Connections:
    """Safe in many threads. `tls` is needed if the store or the proxy speaks HTTPS."""

    def __init__(self, proxy: Url | None, tls: ssl.SSLContext | None, timeout: float) -> None:
        self._proxy, self._tls, self._timeout = proxy, tls, timeout
        self._login = make_headers(proxy_basic_auth=unquote(proxy.auth)) if proxy and proxy.auth else {}
        self._idle: deque[_Idle] = deque()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().connection.close()

    def send(
        self, method: str, origin: str, path: str, headers: dict[str, str], body: Iterable[bytes]
    ) -> tuple[int, Mapping[str, str], bytes]:
        """The reply's status, headers and text. `origin` is a scheme and a server."""
        if self._proxy and origin.startswith("http:"):
            path, headers = origin + path, headers | self._login
        pieces = iter(body)
        # One write for both, since each is a packet and a turn of another thread.
        start = _head(method, path, headers) + next(pieces, b"")
        connection = self._take_idle(origin) or self._new(parse_url(origin))
        is_sent = is_reusable = False
        try:
            if connection.is_closed:
                connection.connect()
            is_sent = True
            # A store may answer and hang up before it has read all of a request that it refuses.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                for piece in chain([start], pieces):
                    connection.send(piece)
            with http.client.HTTPResponse(cast(socket.socket, connection.sock), method=method) as response:
                if reply := _usual_reply(response.fp.peek()):
                    is_reusable = True
                    return reply
                response.begin()
                text = response.read(_LARGEST_REPLY)
                if response.length:
                    raise http.client.IncompleteRead(text)
                # MinIO hangs up unannounced just after it refuses a write, which would lose the next.
                is_reusable = response.status == 200 and response.isclosed() and not response.will_close
            return response.status, cast(Mapping[str, str], response.headers), text
        except (OSError, http.client.HTTPException, HTTPError) as error:
            raise no_answer(error, headers["host"], refused=not is_sent) from None
        finally:
            if is_reusable:
                self._idle.append(_Idle(connection, origin, time.monotonic()))
            else:
                connection.close()

    def _take_idle(self, origin: str) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                idle = self._idle.pop()
                is_recent = time.monotonic() - idle.since < _LONGEST_IDLE
                if idle.origin == origin and is_recent and idle.connection.is_connected:
                    return idle.connection
                idle.connection.close()
        return None

    def _new(self, store: Url) -> HTTPConnection:
        nearest = self._proxy or store
        host, port = (nearest.host or "").strip("[]"), _port(nearest)
        if "https" not in (store.scheme, nearest.scheme):
            return HTTPConnection(host, port, timeout=self._timeout)
        connection = HTTPSConnection(
            host,
            port,
            timeout=self._timeout,
            ssl_context=self._tls,
            proxy_config=ProxyConfig(self._tls, False, None, None),
        )
        if self._proxy and store.scheme == "https":
            connection.set_tunnel(store.host or "", _port(store), self._login, self._proxy.scheme or "")
        return connection


def _head(method: str, path: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"{method} {path} HTTP/1.1", "user-agent: mefpub", *map(": ".join, headers.items())]
    if not is_one_word("".join(lines).replace(" ", "")):
        raise PermanentError("a header of the request has a line break or a character outside ASCII")
    return "\r\n".join([*lines, "", ""]).encode()


def _usual_reply(data: bytes) -> tuple[int, Mapping[str, str], bytes] | None:
    """Only for one whole success that leaves the connection open. `http.client` parses headers slowly."""
    head, has_ended, text = data.partition(b"\r\n\r\n")
    status, *lines = head.decode("latin-1").split("\r\n")
    headers = {name.lower(): value.strip() for line in lines for name, _, value in [line.partition(":")]}
    is_usual = (
        has_ended
        and status.startswith("HTTP/1.1 200 ")
        and headers.get("content-length") == str(len(text))
        and headers.get("connection", "keep-alive") == "keep-alive"
        and "transfer-encoding" not in headers
    )
    return (200, headers, text) if is_usual else None


def _port(url: Url) -> int:
    return url.port or port_by_scheme[url.scheme or ""]
