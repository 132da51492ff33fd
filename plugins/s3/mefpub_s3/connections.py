"""Sends a request once, on a connection of urllib3's. Its pool manager costs too much CPU."""

import http.client
import ssl
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, cast
from urllib.parse import unquote

from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig, port_by_scheme
from urllib3.exceptions import HTTPError
from urllib3.util import Url, make_headers, parse_url

from mefpub_s3.errors import no_answer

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
        is_sent = is_reusable = False

        def pieces() -> Iterator[bytes]:
            # urllib3 asks for the body once it has sent the head.
            nonlocal is_sent
            is_sent = True
            yield from body

        if self._proxy and origin.startswith("http:"):
            path, headers = origin + path, headers | self._login
        connection = self._take_idle(origin) or self._new(parse_url(origin))
        try:
            if connection.is_closed:
                connection.connect()
            # A store may answer and hang up before it has read all of a request that it refuses.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                connection.request(method, path, pieces(), headers)
            # The method of urllib3's base class, since its own copies the reply into a costly wrapper.
            with http.client.HTTPConnection.getresponse(connection) as response:
                text = response.read(_LARGEST_REPLY)
                if response.length:
                    raise http.client.IncompleteRead(text)
                # MinIO hangs up unannounced just after it refuses a write, which would lose the next.
                is_reusable = response.status == 200 and response.isclosed()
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


def _port(url: Url) -> int:
    return url.port or port_by_scheme[url.scheme or ""]
