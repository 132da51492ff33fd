"""Decides from OpenSSH's known_hosts files whether a server is the one that it claims to be."""

import base64
import hashlib
import hmac
import os
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from paramiko import Message

from mefpub.backend import ConfigError, PermanentError
from mefpub_sftp.ssh.config import Route
from mefpub_sftp.ssh.text import matches, read_text

_REVOKED = "@revoked"
_AUTHORITY = "@cert-authority"


class Line(NamedTuple):
    marker: str
    key_type: str
    key: bytes | None
    """None if it cannot be decoded."""
    place: str


class UnknownHostError(PermanentError):
    """No file has a key for this host."""

    def __init__(self, message: str, label: str, key: bytes, entry: str, file: Path) -> None:
        super().__init__(message)
        self.label, self.fingerprint = label, fingerprint(key)
        self._entry, self._file = entry, file

    def trust(self) -> None:
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._file.open("a+b") as stream:
                stream.seek(0)
                known = stream.read()
                if b"\0" in known:
                    raise ConfigError(f"{self._file}: cannot add a host key to it; save it as UTF-8")
                gap = "\n" if known and not known.endswith(b"\n") else ""
                stream.write(f"{gap}{self._entry}\n".encode())
        except OSError as error:
            advice = "set the option known_hosts to a file that this account may write"
            raise ConfigError(f"{self._file}: cannot add the host key: {error.strerror}; {advice}") from None


class KnownHosts:
    """The lines that concern one host. A file that does not exist trusts nobody."""

    def __init__(self, route: Route, chosen: Path | None) -> None:
        files = (chosen,) if chosen else route.known_hosts
        self.file = files[0]
        self.host = host = (route.host_key_alias or route.host).lower()
        self.label = host if route.port == 22 or route.host_key_alias else f"[{host}]:{route.port}"
        self.lines = [
            line for file in files if os.path.exists(file) for line in _lines(file, self.label, host)
        ]
        self.key_types = frozenset(line.key_type for line in self._marked(""))
        self.has_authority = bool(self._marked(_AUTHORITY))

    def check(self, key: bytes, certificate: bytes | None) -> None:
        """Raise `PermanentError` unless the key, or the certificate for it, is trusted."""
        key_type = Message(key).get_binary().decode()
        shown = f"{key_type} {fingerprint(key)}"
        authority, problem = self._examine(certificate) if certificate else (None, None)
        for line in self.lines:
            if line.marker not in ("", _REVOKED, _AUTHORITY) or (line.marker == _REVOKED and not line.key):
                raise PermanentError(f"{line.place}: cannot read this {line.marker} line; fix or remove it")
            if line.marker == _REVOKED and line.key in (key, certificate, authority):
                raise PermanentError(f"the host key of {self.label} ({shown}) is revoked by {line.place}")
        if any(line.key == key for line in self._marked("")):
            return
        if authority and any(line.key == authority for line in self._marked(_AUTHORITY)):
            if problem is None:
                return
            raise PermanentError(
                f"the host certificate of {self.label} ({shown}) {problem}; have it issued anew"
            )
        entry = f"{self.label} {key_type} {base64.b64encode(key).decode()}"
        command = f"echo {shlex.quote(entry)} >> {shlex.quote(str(self.file))}"
        if not os.path.exists(self.file.parent):
            command = f"mkdir -p -m 700 {shlex.quote(str(self.file.parent))} && {command}"
        if others := [line for line in self._marked("") if line.key]:
            raise PermanentError(
                f"the host key of {self.label} has changed: it is now {shown}, and {others[0].place} has "
                "another. Somebody may be posing as the server. If its operator confirms this fingerprint, "
                f"remove that line and run: {command}"
            )
        damaged = "".join(f" ({line.place} is damaged)" for line in self.lines if not line.key)
        message = (
            f"the host key of {self.label} is not known{damaged}: it is {shown}. "
            f"If the server's operator confirms this fingerprint, run: {command}"
        )
        raise UnknownHostError(message, self.label, key, entry, self.file)

    def _marked(self, marker: str) -> list[Line]:
        return [line for line in self.lines if line.marker == marker]

    def _examine(self, blob: bytes) -> tuple[bytes | None, str | None]:
        """The key that signed a certificate, and what is wrong with the certificate."""
        from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
        from cryptography.hazmat.primitives import serialization as ssh

        try:
            certificate = ssh.load_ssh_public_identity(
                Message(blob).get_binary() + b" " + base64.b64encode(blob)
            )
            if not isinstance(certificate, ssh.SSHCertificate):
                return None, None
            certificate.verify_cert_signature()
        except (ValueError, InvalidSignature, UnsupportedAlgorithm):
            return None, None
        signer = certificate.signature_key().public_bytes(ssh.Encoding.OpenSSH, ssh.PublicFormat.OpenSSH)
        names = [name.decode(errors="replace").lower() for name in certificate.valid_principals]
        problem = None
        if certificate.type is not ssh.SSHCertificateType.HOST or certificate.critical_options:
            problem = "is not a plain host certificate"
        elif not certificate.valid_after <= time.time() < certificate.valid_before:
            problem = "has expired or is not yet valid"
        elif not matches(self.host, names):
            problem = f"does not name {self.host}"
        return decode_key(signer.split()[1].decode()), problem


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def decode_key(text: str) -> bytes | None:
    try:
        return base64.b64decode(text, validate=True) or None
    except ValueError:
        return None


def _lines(file: Path, label: str, host: str) -> Iterator[Line]:
    for number, text in enumerate(read_text(file).splitlines(), 1):
        words = text.split()
        if not words or words[0].startswith("#"):
            continue
        marker = words.pop(0) if words[0].startswith("@") else ""
        hosts, key_type, key = [*words, "", "", ""][:3]
        # As in ssh, an authority or a revocation that is written without a port applies to every port.
        if _names(hosts, label) or (marker and _names(hosts, host)):
            yield Line(marker, key_type, decode_key(key), f"{file} line {number}")


def _names(hosts: str, label: str) -> bool:
    if not hosts.startswith("|1|"):
        return matches(label, hosts.lower().split(","))
    salt, _, digest = hosts[3:].partition("|")
    return hmac.digest(decode_key(salt) or b"", label.encode(), "sha1") == decode_key(digest)
