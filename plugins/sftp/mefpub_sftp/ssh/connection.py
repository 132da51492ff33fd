"""One SSH connection: reached directly or through a proxy, its host key checked, and logged in."""

import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, Self

from mefpub.backend import ConfigError, Location, PermanentError, TransientError
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.sftp.packets import printable
from mefpub_sftp.ssh.auth import Login
from mefpub_sftp.ssh.config import Route, find_route
from mefpub_sftp.ssh.known_hosts import KnownHosts
from mefpub_sftp.ssh.transport import Transport, paramiko
from mefpub_sftp.ssh.wire import Wire

_MOST_JUMPS = 8


class Link:
    FAILURES = (OSError, EOFError, paramiko.SSHException)
    """How paramiko reports a broken connection."""

    def __init__(self, stream: Any, trust: KnownHosts, timeout: float, cleanup: ExitStack) -> None:
        self.timeout = timeout
        self._wire = Wire(stream, timeout)
        self._transport = Transport(self._wire, timeout, trust.key_types, trust.has_authority)
        self._cleanup = cleanup
        self.activity = self._wire.activity
        self.corked = self._wire.corked

    @classmethod
    def connect(cls, location: Location, options: SftpOptions) -> Self:
        route = find_route(location.host, location.port, location.user, options.ssh_config)
        return cls._reach(route, options, location.password, location.timeout, 0)

    @classmethod
    def _reach(
        cls, route: Route, options: SftpOptions, password: str | None, timeout: float, depth: int
    ) -> Self:
        login = Login(route, options, password, timeout)
        trust = KnownHosts.load(route, options.known_hosts)
        with ExitStack() as cleanup:
            if route.jumps:
                stream = cls._jump(route, options, timeout, depth, cleanup.callback)
            elif route.proxy_command:
                stream = _spawn(route.proxy_command, cleanup.callback)
            else:
                stream = _dial(route, timeout)
            link = cls(stream, trust, timeout, cleanup.pop_all())
        try:
            with link.phase("the SSH handshake"):
                link._shake_hands(trust)
            with link.phase("the login"):
                login.perform(link._transport, is_jump=depth > 0)
        except BaseException:
            link.close()
            raise
        return link

    @classmethod
    def _jump(
        cls, route: Route, options: SftpOptions, timeout: float, depth: int, later: Callable[..., Any]
    ) -> Any:
        if depth == _MOST_JUMPS:
            raise ConfigError(
                f"ProxyJump for {route.host} leads through more than {_MOST_JUMPS} hosts, or a loop"
            )
        *earlier, last = route.jumps
        hop = find_route(last.host, last.port, last.user, options.ssh_config)
        if earlier:
            hop = replace(hop, jumps=tuple(earlier), proxy_command=None)
        # The target's password is not for a jump host to see.
        link = cls._reach(hop, replace(options, password=None, password_env=None), None, timeout, depth + 1)
        later(link.close)
        with link.phase(f"the jump from {hop.host} to {route.host}"):
            return link._transport.open_channel("direct-tcpip", (route.host, route.port), ("127.0.0.1", 0))

    @property
    def banner(self) -> str:
        return str(self._transport.remote_version)

    @property
    def is_alive(self) -> bool:
        return self._transport.is_active()

    def open_sftp(self) -> paramiko.Channel:
        stream = self._transport.open_session()
        try:
            stream.invoke_subsystem("sftp")
        except paramiko.SSHException:
            if not self.is_alive or self._wire.failure:
                raise
            raise PermanentError("the server does not offer SFTP to this account") from None
        self._wire.hurry = False
        return stream

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """A step of connecting. A stall ends the connection, since some of paramiko's waits have no end."""
        watchdog = threading.Timer(self.timeout, self._give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            yield
        except (*self.FAILURES, struct.error, ValueError) as error:
            raise TransientError(f"{self.explain(error)}, during {name}", refused=True) from error
        finally:
            watchdog.cancel()

    def explain(self, error: BaseException) -> str:
        cause = self._wire.failure or error
        if isinstance(cause, TimeoutError) or "timed out" in str(cause) or "Timeout" in str(cause):
            return f"no answer from the server for {self.timeout:g} s"
        if self._transport.farewell:
            return f"the server closed the connection: {self._transport.farewell}"
        if isinstance(cause, EOFError) or isinstance(cause.__context__, EOFError) or "saw EOF" in str(cause):
            return "the server closed the connection"
        return f"the connection failed: {printable(getattr(cause, 'strerror', None) or str(cause))}"

    def close(self) -> None:
        self._wire.close()
        with suppress(Exception):
            self._transport.close()
        self._cleanup.close()

    def _give_up(self) -> None:
        self._wire.failure = TimeoutError()
        self._wire.close()

    def _shake_hands(self, trust: KnownHosts) -> None:
        try:
            self._transport.start_client()
        except self.FAILURES:
            if mismatch := self._transport.mismatch():
                raise PermanentError(mismatch) from None
            raise
        key = self._transport.get_remote_server_key()
        trust.check(key.asbytes(), key.public_blob.key_blob if key.public_blob else None)


def _dial(route: Route, timeout: float) -> socket.socket:
    source = (route.bind_address, 0) if route.bind_address else None
    try:
        stream = socket.create_connection((route.host, route.port), timeout, source)
    except UnicodeError:
        raise ConfigError(f"{route.host!r} is not a host name") from None
    except OSError as error:
        cause = error.strerror or f"no answer for {timeout:g} s"
        raise TransientError(f"{route.host} port {route.port}: {cause}", refused=True) from error
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        # A firewall forgets an idle connection long before the usual two hours.
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    return stream


def _spawn(command: str, later: Callable[..., Any]) -> socket.socket:
    """Start a ProxyCommand. Like ssh, leave it our stderr to say what went wrong."""
    import subprocess

    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            f"exec {command}", shell=True, stdin=theirs.fileno(), stdout=theirs.fileno()
        )
    later(process.wait)
    later(process.kill)
    return ours
