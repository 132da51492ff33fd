"""One SSH connection: reached directly or through a proxy, its host key checked, and logged in."""

import socket
import struct
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import paramiko

from mefpub.backend import ConfigError, Location, PermanentError, TransientError
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.ssh.auth import Login
from mefpub_sftp.ssh.config import Route, find_route
from mefpub_sftp.ssh.known_hosts import KnownHosts
from mefpub_sftp.ssh.system import SystemSsh
from mefpub_sftp.ssh.text import printable
from mefpub_sftp.ssh.transport import Transport
from mefpub_sftp.ssh.wire import Wire

_MOST_JUMPS = 8


def connect(location: Location, options: SftpOptions) -> "Connection | SystemSsh":
    if options.system_ssh:
        return SystemSsh(location, options)
    route = find_route(location.host, location.port, location.user, options.ssh_config)
    return Connection(route, options, location.password, location.timeout)


class Connection:
    FAILURES = (OSError, EOFError, paramiko.SSHException)
    """How paramiko reports a broken connection."""

    def __init__(
        self, route: Route, options: SftpOptions, password: str | None, timeout: float, depth: int = 0
    ) -> None:
        """`depth` is 0 for the target's host, and counts the jump hosts from there."""
        self.timeout = timeout
        login = Login(route, options, password, timeout)
        known_hosts = KnownHosts(route, options.known_hosts)
        with ExitStack() as self._cleanup:
            stream: socket.socket | paramiko.Channel
            if route.jumps:
                stream = self._jump(route, options, depth)
            elif route.proxy_command:
                stream = self._run_proxy(route.proxy_command)
            else:
                stream = _dial(route, timeout)
            self._wire = Wire(stream, timeout)
            self._transport = Transport(self._wire, timeout, known_hosts.key_types, known_hosts.has_authority)
            self._cleanup.callback(self._transport.close)
            self._cleanup.callback(self._wire.close)
            with self.phase("the SSH handshake"):
                self._handshake(known_hosts)
            with self.phase("the login"):
                login.perform(self._transport, is_jump=depth > 0)
            self._cleanup = self._cleanup.pop_all()
        self.corked = self._wire.corked
        self.wake = self._wire.activity.set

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
        self._wire.quick_ack = False
        return stream

    def wait(self, seconds: float, sending: bool) -> None:
        """Until a channel may have data, or room if one is `sending`, or `wake` is called."""
        self._wire.activity.wait(seconds)
        self._wire.activity.clear()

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
        if self._transport.disconnect_reason:
            return f"the server closed the connection: {self._transport.disconnect_reason}"
        if isinstance(cause, EOFError) or isinstance(cause.__context__, EOFError) or "saw EOF" in str(cause):
            return "the server closed the connection"
        return f"the connection failed: {printable(getattr(cause, 'strerror', None) or str(cause))}"

    def close(self) -> None:
        with suppress(*self.FAILURES):
            self._cleanup.close()

    def _give_up(self) -> None:
        self._wire.failure = TimeoutError()
        self._wire.close()

    def _jump(self, route: Route, options: SftpOptions, depth: int) -> paramiko.Channel:
        if depth == _MOST_JUMPS:
            raise ConfigError(
                f"ProxyJump for {route.host} leads through more than {_MOST_JUMPS} hosts, or a loop"
            )
        *earlier, last = route.jumps
        hop = find_route(last.hostname or "", last.port, last.username, options.ssh_config)
        if earlier:
            hop = hop._replace(jumps=tuple(earlier), proxy_command=None)
        # The target's password is not for a jump host to see.
        jump = Connection(
            hop, replace(options, password=None, password_env=None), None, self.timeout, depth + 1
        )
        self._cleanup.callback(jump.close)
        with jump.phase(f"the jump from {hop.host} to {route.host}"):
            return jump._transport.open_channel("direct-tcpip", (route.host, route.port), ("127.0.0.1", 0))

    def _run_proxy(self, command: str) -> socket.socket:
        """Like ssh, leave a ProxyCommand our stderr to say what went wrong."""
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                f"exec {command}", shell=True, stdin=theirs.fileno(), stdout=theirs.fileno()
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return ours

    def _handshake(self, known_hosts: KnownHosts) -> None:
        try:
            self._transport.start_client()
        except self.FAILURES:
            if mismatch := self._transport.mismatch():
                raise PermanentError(mismatch) from None
            raise
        key = self._transport.get_remote_server_key()
        known_hosts.check(key.asbytes(), key.public_blob.key_blob if key.public_blob else None)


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
