"""paramiko's transport, quiet and with our preferences. Other modules import paramiko through this one."""

import importlib
import logging
import struct
import sys
from collections.abc import Sequence
from typing import Any

from mefpub_sftp.sftp.packets import printable
from mefpub_sftp.ssh.wire import Wire


class _DeferredInvoke:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("invoke"), name)


def _import_paramiko() -> None:
    """Half of paramiko's import time goes to `invoke`, which only its own ssh_config reader uses."""
    if "paramiko" in sys.modules or "invoke" in sys.modules:
        return
    sys.modules["invoke"] = _DeferredInvoke()  # type: ignore[assignment]
    try:
        importlib.import_module("paramiko")
    finally:
        del sys.modules["invoke"]


_import_paramiko()

import paramiko as paramiko  # noqa: E402

# paramiko logs a traceback for each failure that it then raises.
_SILENT = f"{__name__}.paramiko"
logging.getLogger(_SILENT).setLevel(logging.CRITICAL + 1)

# Our requests bound what the server can send, so the window need not.
_WINDOW = 1 << 30
_PACKET = 128 * 1024
_CERTIFICATE = "-cert-v01@openssh.com"
_DATA = struct.Struct(">BII")
_CHANNEL_DATA = 94


class _Packetizer(paramiko.packet.Packetizer):
    def set_outbound_cipher(self, *arguments: Any, **settings: Any) -> None:
        # paramiko pads with zeros in counter mode, and pays a system call for random padding in any
        # other. GCM is a counter mode.
        if settings.get("aead"):
            settings["sdctr"] = True
        super().set_outbound_cipher(*arguments, **settings)


class _Message:
    __slots__ = ("_data",)

    def __init__(self, data: bytes) -> None:
        self._data = data

    def asbytes(self) -> bytes:
        return self._data


def room_on(stream: paramiko.Channel) -> int:
    """How many bytes the channel's next packet can carry without waiting."""
    if stream.closed or stream.eof_sent:
        raise EOFError
    return min(stream.out_window_size, min(stream.out_max_packet_size, _PACKET) - 64)


def send_on(stream: Any, parts: Sequence[bytes | memoryview], size: int) -> None:
    """Send one packet that fits `room_on`. `Channel.send` would copy it three times more."""
    with stream.lock:
        stream.out_window_size -= size
    message = _Message(b"".join([_DATA.pack(_CHANNEL_DATA, stream.remote_chanid, size), *parts]))
    stream.transport._send_user_message(message)


class Transport(paramiko.Transport):
    def __init__(self, wire: Wire, timeout: float, known_types: frozenset[str], certified: bool) -> None:
        super().__init__(
            wire,  # type: ignore[arg-type]
            default_window_size=_WINDOW,
            default_max_packet_size=_PACKET,
            packetizer_class=_Packetizer,
        )
        self.set_log_channel(_SILENT)
        self.offer: dict[str, Any] = {}
        self.farewell = ""
        # `Link.phase` ends a stall first, and names it. A key exchange midway has only this deadline.
        self.banner_timeout = self.handshake_timeout = self.auth_timeout = 2 * timeout
        self.channel_timeout = self.clear_to_send_timeout = timeout
        security = self.get_security_options()
        security.ciphers = sorted(security.ciphers, key=lambda name: "gcm" not in name)
        # A server with several keys must show the one that known_hosts has.
        plain = sorted(security.key_types, key=lambda name: _key_type(name) not in known_types)
        certificates = [name + _CERTIFICATE for name in plain]
        self._host_key_order = tuple(certificates + plain if certified else plain + certificates)

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        return self._host_key_order

    def mismatch(self) -> str | None:
        """Which of the server's algorithms we lack, if that is why the handshake failed."""
        for what, field, ours in (
            ("key exchanges", "kex_algo_list", self.preferred_kex),
            ("host keys", "server_key_algo_list", self.preferred_keys),
            ("ciphers", "client_encrypt_algo_list", self.preferred_ciphers),
            ("MACs", "client_mac_algo_list", self.preferred_macs),
        ):
            theirs = [
                name for name in self.offer.get(field, ()) if not name.startswith(("ext-", "kex-strict"))
            ]
            if theirs and not set(theirs) & set(ours):
                old = all("sha1" in name or name.startswith(("ssh-rsa", "ssh-dss")) for name in theirs)
                return (
                    f"the server's only {what} are {printable(', '.join(theirs))}, which "
                    f"{'rest on SHA-1 and ' if old else ''}are not supported; "
                    f"have it offer one of {', '.join(name for name in ours if _CERTIFICATE not in name)}"
                )
        return None

    # paramiko only logs the two things that follow, and an operator needs them in the message.

    def _really_parse_kex_init(self, m: Any, ignore_first_byte: bool = False) -> Any:
        parsed = super()._really_parse_kex_init(m, ignore_first_byte)  # type: ignore[misc]
        self.offer = self.offer or parsed
        return parsed

    def _parse_disconnect(self, m: Any) -> None:
        m.get_int()
        self.farewell = printable(m.get_binary().decode(errors="replace"))


def _key_type(algorithm: str) -> str:
    return "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
