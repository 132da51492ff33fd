"""paramiko's transport, with our preferences among its algorithms, and the causes of a failure."""

import logging
import re
import threading
from typing import Any

import paramiko
from paramiko.auth_handler import AuthOnlyHandler
from paramiko.kex_curve25519 import KexCurve25519

from mefpub_sftp.ssh.text import printable
from mefpub_sftp.ssh.wire import Wire

USE_SYSTEM_SSH = "set the option system_ssh = true"

# Our requests bound what the server can send, so the window need not.
_WINDOW = 1 << 30
_PACKET = 128 * 1024
_CERTIFICATE = "-cert-v01@openssh.com"
_OLD_CURVE25519 = "curve25519-sha256@libssh.org"
_NOTE = re.compile(
    r"(kex algos|server key|client encrypt|client mac|Disconnect)(?: \(code \d+\))?: (.*)", re.DOTALL
)


def _take_note(record: logging.LogRecord) -> bool:
    """paramiko tells the server's algorithms, and why it hung up, only to its log. Nothing is passed on."""
    thread = threading.current_thread()
    if isinstance(thread, Transport) and (note := _NOTE.match(record.getMessage())):
        thread.notes.setdefault(note[1], note[2])
    return False


_log = logging.getLogger(f"{__name__}.paramiko")
_log.setLevel(logging.DEBUG)
_log.addFilter(_take_note)


class _NextAttempt(AuthOnlyHandler):
    """Sends one login attempt, without asking for the login service again, at which many servers hang up."""

    def __init__(self, transport: paramiko.Transport) -> None:
        self._answered = threading.Event()
        super().__init__(transport)

    # paramiko makes the event only after it has sent the request, and so can miss a quick reply.
    auth_event: Any = property(lambda self: self._answered, lambda self, event: None)

    def auth_none(self, username: str) -> list[str]:  # type: ignore[override]
        return self.send_auth_request(username, "none", lambda message: None)

    def auth_password(self, username: str, password: str, fallback: bool) -> list[str]:  # type: ignore[override]
        return super().auth_password(username, password)


class Transport(paramiko.Transport):
    # paramiko has this key exchange only under its name from before RFC 8731.
    _kex_info: Any = vars(paramiko.Transport)["_kex_info"] | {"curve25519-sha256": KexCurve25519}

    def __init__(self, wire: Wire, timeout: float, known_types: frozenset[str], certified: bool) -> None:
        super().__init__(wire, default_window_size=_WINDOW, default_max_packet_size=_PACKET)  # type: ignore[arg-type]
        self.set_log_channel(_log.name)
        self.notes: dict[str, str] = {}
        # `Connection.phase` ends a stall first, and names it. A key exchange midway has only this deadline.
        self.banner_timeout = self.handshake_timeout = self.auth_timeout = 2 * timeout
        self.channel_timeout = self.clear_to_send_timeout = timeout
        security = self.get_security_options()
        if _OLD_CURVE25519 in (exchanges := list(security.kex)):
            exchanges.insert(exchanges.index(_OLD_CURVE25519), "curve25519-sha256")
            security.kex = exchanges
        security.ciphers = sorted(security.ciphers, key=lambda name: "gcm" not in name)
        # A server with several keys must show the one that known_hosts has.
        plain = sorted(security.key_types, key=lambda name: _key_type(name) not in known_types)
        certificates = [name + _CERTIFICATE for name in plain]
        self._host_key_order = tuple(certificates + plain if certified else plain + certificates)

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        return self._host_key_order

    @property
    def disconnect_reason(self) -> str:
        return printable(self.notes.get("Disconnect", ""))

    def authenticator(self) -> "Transport | _NextAttempt":
        """What sends the next login attempt. Only the first asks for the login service."""
        if self.auth_handler is None:
            return self
        self.auth_handler = attempt = _NextAttempt(self)
        return attempt

    def mismatch(self) -> str | None:
        """Which of the server's algorithms we lack, if that is why the handshake failed."""
        for what, note, ours in (
            ("key exchanges", "kex algos", self.preferred_kex),
            ("host keys", "server key", self.preferred_keys),
            ("ciphers", "client encrypt", self.preferred_ciphers),
            ("MACs", "client mac", self.preferred_macs),
        ):
            names = self.notes.get(note, "").split(", ")
            theirs = [name for name in names if name and not name.startswith(("ext-", "kex-strict"))]
            if theirs and not set(theirs) & set(ours):
                old = all("sha1" in name or name.startswith(("ssh-rsa", "ssh-dss")) for name in theirs)
                return (
                    f"the server's only {what} are {printable(', '.join(theirs))}, which "
                    f"{'rest on SHA-1 and ' if old else ''}are not supported; "
                    f"{USE_SYSTEM_SSH}, or have it offer one of "
                    f"{', '.join(name for name in ours if _CERTIFICATE not in name)}"
                )
        return None


def _key_type(algorithm: str) -> str:
    return "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
