"""An HTTP server before another one. It records each request, and misbehaves on those that a rule picks."""

import http.client
import select
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import parse_qsl, unquote, urlsplit

from servers import wait_until

_HOP_HEADERS = {"connection", "content-length", "transfer-encoding"}


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    """Their names are in lower case."""
    body: bytes
    operation: str = ""
    key: str = ""

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def name(self):
        return self.key.rpartition("/")[2]


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None
    """Hang up after this many bytes of the body."""
    chunked: bool = False
    hang_up: bool = False
    """Close the connection after the reply, without saying so."""


@dataclass
class Rule:
    act: Callable
    operations: tuple
    name: str
    times: int | None


class Front:
    """An action is `act(request, forward)`. It gives a Response, or None to hang up without one."""

    def __init__(self, upstream, tls=None):
        self.upstream = urlsplit(upstream).netloc
        self.requests = []
        self.rules = []
        self.hang_ups = 0
        self.ended = threading.Event()
        self._lock = threading.Lock()
        self._busy = 0
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.front = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.ended.set()
        self._server.shutdown()
        self._server.server_close()

    def on(self, operations, act, *, name="", times=1):
        """Act on these operations (none: all), where the object's own name begins with `name`."""
        self.rules.append(Rule(act, tuple(operations.split()), name, times))

    def seen(self, operations="", name=""):
        wanted = operations.split()
        return [r for r in self.requests if (not wanted or r.operation in wanted) and r.name.startswith(name)]

    def stall(self, request, forward):
        self.ended.wait()

    def describe(self, request):
        """Fill in `operation` and `key`."""

    def answer(self, request):
        self.describe(request)
        with self._lock:
            self.requests.append(request)
            rule = next((rule for rule in self.rules if _picks(rule, request)), None)
            if rule and rule.times:
                rule.times -= 1
            self._busy += 1
        try:
            return rule.act(request, self.forward) if rule else self.forward(request)
        finally:
            with self._lock:
                self._busy -= 1

    def wait_until_idle(self):
        """For the requests of a client that has died."""
        wait_until(lambda: not self._busy, "the requests under way")

    def forward(self, request):
        connection = http.client.HTTPConnection(self.upstream, timeout=60)
        try:
            connection.request(request.method, request.target, request.body or None, request.headers)
            reply = connection.getresponse()
            return Response(reply.status, reply.read(), {k.lower(): v for k, v in reply.getheaders()})
        finally:
            connection.close()


def _picks(rule, request):
    is_wanted = not rule.operations or request.operation in rule.operations
    return rule.times != 0 and is_wanted and request.name.startswith(rule.name)


def lose_reply(then=lambda: None):
    """The store acts, `then` is called, and the client hears nothing."""

    def act(request, forward):
        forward(request)
        then()

    return act


def lose_request(request, forward):
    return None


def cut_reply(request, forward):
    response = forward(request)
    response.cut_at = len(response.body) // 2
    return response


def self_signed(folder):
    """A server's TLS context for 127.0.0.1, and the file with which a client can trust it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    return context, folder / "ca.pem"


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        request = Request(self.command, self.path, headers, body)
        response = self.server.front.answer(request) if len(body) == length else None
        if response is not None:
            self.send_response_only(response.status)
            for name, value in response.headers.items():
                if name not in _HOP_HEADERS:
                    self.send_header(name, value)
            size = response.headers.get("content-length", 0) if self.command == "HEAD" else len(response.body)
            self.send_header(
                *(("transfer-encoding", "chunked") if response.chunked else ("content-length", size))
            )
            self.end_headers()
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (size, response.body) if response.chunked else response.body
            self.wfile.write(body[: response.cut_at])
        if response is None or response.hang_up or response.cut_at is not None:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            self.server.front.hang_ups += 1

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_PATCH = serve

    def do_CONNECT(self):
        """As a proxy. Whatever is asked for, the tunnel leads to the upstream server."""
        front = self.server.front
        headers = {name.lower(): value for name, value in self.headers.items()}
        front.requests.append(Request("CONNECT", self.path, headers, b""))
        host, port = front.upstream.split(":")
        self.close_connection = True
        with socket.create_connection((host, int(port))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def log_message(self, *arguments):
        pass
