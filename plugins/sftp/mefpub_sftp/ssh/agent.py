"""The two requests to an SSH agent. paramiko's `Agent` has no deadline, and takes no address."""

import socket
from typing import Any

import paramiko
from paramiko.agent import ALGORITHM_FLAG_MAP

# The answer to each has the next number.
_LIST, _SIGN = 11, 13
# As in OpenSSH.
_LONGEST_REPLY = 256 * 1024


def agent_keys(stream: socket.socket) -> list[paramiko.AgentKey]:
    """They can sign for as long as the stream is open."""
    reply = _ask(stream, _LIST, paramiko.Message())
    keys: list[paramiko.AgentKey] = []
    for _ in range(reply.get_int()):
        blob, _comment = reply.get_binary(), reply.get_binary()
        keys.append(_Key(stream, blob))
    return keys


class _Key(paramiko.AgentKey):
    def __init__(self, stream: socket.socket, blob: bytes) -> None:
        super().__init__(paramiko.agent.AgentSSH(), blob)
        self._stream = stream
        # Without this, a certificate would be offered as its bare key.
        self.public_blob = getattr(self.inner_key, "public_blob", None)  # type: ignore[attr-defined]

    def sign_ssh_data(self, data: Any, algorithm: str | None = None) -> Any:
        request = paramiko.Message()
        request.add_string(self.asbytes())
        request.add_string(data)
        request.add_int(ALGORITHM_FLAG_MAP.get(algorithm or "", 0))
        return _ask(self._stream, _SIGN, request).get_binary()


def _ask(stream: socket.socket, kind: int, request: paramiko.Message) -> paramiko.Message:
    body = bytes([kind]) + request.asbytes()
    stream.sendall(len(body).to_bytes(4) + body)
    with stream.makefile("rb") as source:
        size = int.from_bytes(source.read(4))
        reply = source.read(size) if size <= _LONGEST_REPLY else b""
    if not reply or len(reply) < size:
        raise paramiko.SSHException("the agent gave no whole answer")
    if reply[0] != kind + 1:
        raise paramiko.SSHException("the agent refused")
    return paramiko.Message(reply[1:])
