"""A pool of HTTP connections to one server. It never repeats a request and follows no redirect."""

import base64
import http.client
import importlib.util
import io
import os
import re
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from mefpub.backend import ConfigError, PermanentError, TransientError

# S3 drops a connection that idles for about 20 s. A write that meets the drop has an unknown fate.
_LONGEST_IDLE = 15.0
_LONGEST_LINE = 2**14
_MOST_HEADERS = 200
_STATUS = re.compile(r"HTTP/1\.([01]) ([0-9]{3})\s")


class NoAnswerError(TransientError):
    """The server could not be reached, or its reply did not arrive whole."""


class _Response(http.client.HTTPResponse):
    """Reads the head without the email parser, which is slow."""

    def begin(self) -> None:
        self.status = 100
        while self.status < 200:
            first, *lines = self._head()
            if not (match := _STATUS.match(first)):
                raise http.client.BadStatusLine(first)
            is_old, self.status = match[1] == "0", int(match[2])
        pairs = [line.partition(":") for line in lines]
        self.fields = {name.lower(): value.strip() for name, _, value in pairs}
        self.chunked = self.fields.get("transfer-encoding", "").lower() == "chunked"
        self.chunk_left = None
        length = "0" if self.status in (204, 304) else self.fields.get("content-length", "")
        self.length = int(length) if length.isdecimal() and not self.chunked else None
        ends_by_closing = self.length is None and not self.chunked
        says_so = "close" in self.fields.get("connection", "").lower()
        self.will_close = is_old or says_so or ends_by_closing

    def _head(self) -> list[str]:
        lines: list[str] = []
        while (line := self.fp.readline(_LONGEST_LINE)) not in (b"\r\n", b"\n"):
            if len(line) == _LONGEST_LINE or len(lines) == _MOST_HEADERS:
                raise http.client.LineTooLong("the head")
            if not line.endswith(b"\n"):
                raise http.client.IncompleteRead(line)
            lines.append(line.decode("latin-1"))
        return lines or [""]


class Reply(io.RawIOBase):
    """A reply whose body is yet to be read. Closing it frees its connection."""

    def __init__(
        self, transport: "Transport", link: socket.socket, response: _Response, reusable: bool
    ) -> None:
        self._transport = transport
        self._link = link
        self._reusable = reusable
        self._response = response
        self.status = self._response.status
        self.headers = self._response.fields

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._response.readinto(buffer)
            if not count and len(buffer) and self._response.length:
                raise http.client.IncompleteRead(b"")
        except (OSError, ValueError, http.client.HTTPException) as error:
            self._reusable = False
            raise NoAnswerError(f"the reply broke off: {_cause(error)}") from error
        return count

    def body(self, limit: int) -> bytes:
        """The body, or its first `limit` bytes. This closes the reply."""
        with self:
            pieces = []
            while limit and self._response.length != 0 and (piece := self.read(min(limit, 1 << 16))):
                pieces.append(piece)
                limit -= len(piece)
            return b"".join(pieces)

    def close(self) -> None:
        if not self.closed:
            response = self._response
            finished = response.isclosed() or response.length == 0
            response.close()
            self._transport.release(self._link, self._reusable and finished and not response.will_close)
            super().close()


class Transport:
    def __init__(self, url: str, timeout: float, verify: str | bool, proxies: Mapping[str, str] | None):
        self._server = urlsplit(url)
        self._timeout = timeout
        self._tls = _tls_context(verify) if self._server.scheme == "https" else None
        self._proxy = _proxy_for(self._server, proxies)
        self._idle: deque[tuple[socket.socket, float]] = deque()
        self._closed = False

    def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | Iterable[bytes]
    ) -> Reply:
        if self._proxy and not self._tls:
            target = f"http://{self._server.netloc}{target}"
            headers = {**headers, **_proxy_login(self._proxy)}
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode()
        link = self._take()
        response = _Response(link, method=method)
        try:
            sent = _send(link, head, body)
            response.begin()
        except BaseException as error:
            response.close()
            link.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise NoAnswerError(f"no reply from {self._server.netloc}: {_cause(error)}") from error
            raise
        # MinIO hangs up unannounced just after it refuses a write, which would lose the next request.
        return Reply(self, link, response, sent and (method == "GET" or response.status < 300))

    def release(self, link: socket.socket, reusable: bool) -> None:
        if reusable and not self._closed:
            self._idle.append((link, time.monotonic()))
        else:
            link.close()

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def _take(self) -> socket.socket:
        while True:
            try:
                link, since = self._idle.pop()
            except IndexError:
                return self._connect()
            if time.monotonic() - since < _LONGEST_IDLE and not _has_hung_up(link):
                return link
            link.close()

    def _connect(self) -> socket.socket:
        server, proxy = self._server, self._proxy
        host, port = server.hostname or "", server.port or (443 if self._tls else 80)
        first_hop = (proxy.hostname or "", proxy.port or 80) if proxy else (host, port)
        connection: http.client.HTTPConnection
        if self._tls:
            connection = http.client.HTTPSConnection(*first_hop, timeout=self._timeout, context=self._tls)
            if proxy:
                connection.set_tunnel(host, port, _proxy_login(proxy))
        else:
            connection = http.client.HTTPConnection(*first_hop, timeout=self._timeout)
        try:
            connection.connect()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise PermanentError(
                    f"the certificate of {server.netloc} is not trusted ({error.verify_message}); "
                    "if a private authority signed it, set the ca_bundle option"
                ) from error
            route = f" through the proxy {first_hop[0]}:{first_hop[1]}" if proxy else ""
            raise NoAnswerError(
                f"cannot reach {server.netloc}{route}: {_cause(error)}", refused=True
            ) from error
        link: socket.socket = connection.sock
        return link


def _send(link: socket.socket, head: bytes, body: bytes | Iterable[bytes]) -> bool:
    """False if the server hung up midway. It may have said why, so its reply is still worth reading."""
    try:
        if isinstance(body, bytes):
            link.sendall(head + body)
        else:
            link.sendall(head)
            for piece in body:
                link.sendall(piece)
    except (ConnectionError, ssl.SSLEOFError):
        if not _has_hung_up(link):
            raise
        return False
    return True


def _has_hung_up(link: socket.socket) -> bool:
    watch = select.poll()
    watch.register(link, select.POLLIN)
    return bool(watch.poll(0))


def _cause(error: Exception) -> str:
    if isinstance(error, http.client.IncompleteRead | http.client.RemoteDisconnected):
        return "the connection was closed"
    if isinstance(error, http.client.HTTPException):
        return "what came is not HTTP"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _tls_context(verify: str | bool) -> ssl.SSLContext:
    bundle = verify if isinstance(verify, str) else None
    system = ssl.get_default_verify_paths()
    if bundle is None and not (system.cafile or system.capath):
        # A slim container has no certificates of its own, but botocore carries some.
        botocore = importlib.util.find_spec("botocore")
        bundle = os.path.join(os.path.dirname(botocore.origin or ""), "cacert.pem") if botocore else None
    try:
        if bundle and os.path.isdir(bundle):
            context = ssl.create_default_context(capath=bundle)
        else:
            context = ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise ConfigError(f"cannot read the CA bundle {bundle}: {_cause(error)}") from None
    if verify is False:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _proxy_for(server: SplitResult, proxies: Mapping[str, str] | None) -> SplitResult | None:
    if proxies is None:
        if not any(name.lower() == f"{server.scheme}_proxy" for name in os.environ):
            return None
        import urllib.request

        proxies = {} if urllib.request.proxy_bypass(server.netloc) else urllib.request.getproxies()
    if not (address := proxies.get(server.scheme)):
        return None
    with suppress(ValueError):
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    raise ConfigError(f"{server.scheme}_proxy must look like http://proxy.example.net:3128")


def _proxy_login(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"proxy-authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
