"""Serves the status page, /metrics and /healthz."""

import json
import logging
import socket
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any

from mefpub.errors import ConfigError
from mefpub.service.log import describe_crash, log_event
from mefpub.service.metrics import as_text
from mefpub.service.site import Site
from mefpub.system.clock import Clock

if TYPE_CHECKING:
    from mefpub.service.page import Page

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_HANGS = b"reading the status hangs; see whether the spool and the state directory can be listed\n"


class Listener:
    """Without an address, it does nothing."""

    def __init__(self, address: str | None, site: Site) -> None:
        self._address, self._site = address, site
        self._server: _Server | None = None

    def open(self) -> None:
        if self._address and not self._server:
            self._server = _Server(self._address, self._site)

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: str, site: Site) -> None:
        self.site = site
        self._page: Page | None = None
        self._lock = threading.Lock()
        host, _, port = address.rpartition(":")
        self.address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        try:
            super().__init__((host.strip("[]"), int(port)), _Handler)
        except OSError as error:
            raise ConfigError(
                f"cannot listen on {address}: {error.strerror}; change service.listen"
            ) from None
        threading.Thread(target=self.serve_forever, args=(0.2,), name="mefpub-listen", daemon=True).start()

    @property
    def page(self) -> "Page":
        # Late, so that a service whose page nobody opens loads no template engine.
        from mefpub.service.page import Page

        with self._lock:
            self._page = self._page or Page(self.site, Clock())
            return self._page

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is not logged."""
        if (error := sys.exception()) and not isinstance(error, OSError):
            log_event("failed", f"listener: {describe_crash(error)}", logging.ERROR, task="listener")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/":
            self._answer_with_page()
        elif path == "/metrics":
            self._answer(HTTPStatus.OK, _METRICS_TYPE, as_text(self.server.site.metrics()))
        elif path == "/healthz":
            health = self.server.site.health()
            status = HTTPStatus.OK if health["healthy"] else HTTPStatus.SERVICE_UNAVAILABLE
            self._answer(status, "application/json", json.dumps(health).encode() + b"\n")
        else:
            self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"there is /, /metrics and /healthz\n")

    do_HEAD = do_GET

    def _answer_with_page(self) -> None:
        from mefpub.status.page import content_policy

        if body := self.server.page.read():
            self._answer(HTTPStatus.OK, "text/html; charset=utf-8", body, content_policy())
        else:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, "text/plain", _HANGS)

    def _answer(self, status: HTTPStatus, kind: str, body: bytes, policy: str = "default-src 'none'") -> None:
        self.send_response(status)
        self.send_header("Content-Security-Policy", policy)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
