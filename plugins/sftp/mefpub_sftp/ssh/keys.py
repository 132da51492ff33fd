"""Finds and loads the private keys for a host, in files and in the agent."""

import io
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from mefpub.backend import ConfigError
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.ssh.agent import agent_keys
from mefpub_sftp.ssh.config import Route
from mefpub_sftp.ssh.known_hosts import decode_key
from mefpub_sftp.ssh.text import read_text

_USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


class Keys:
    def __init__(self, route: Route, options: SftpOptions, timeout: float) -> None:
        self._route = route
        self._options = options
        self._timeout = timeout
        self._passphrase = options.secret("passphrase")
        self.chosen = self._load(options.key_file) if options.key_file else None
        self.skipped: list[str] = []

    def others(self, cleanup: ExitStack) -> Iterator[tuple[str, paramiko.PKey]]:
        """Each with its name, in the order in which ssh tries them. One may come twice."""
        route = self._route
        files = route.identity_files or tuple(Path(os.path.expanduser(name)) for name in _USUAL_KEYS)
        listed = {_public_half(path) for path in files}
        agent = [(f"the agent's key {key.fingerprint}", key) for key in self._agent_keys(cleanup)]
        yield from (entry for entry in agent if entry[1].asbytes() in listed)
        others = [] if route.identities_only else agent
        if not route.identity_files:
            yield from others
        for path in files:
            if route.identity_files or os.path.exists(path):
                try:
                    yield f"the key {path}", self._load(path)
                except ConfigError as error:
                    self.skipped.append(f"skipped {error}")
        yield from others

    def _agent_keys(self, cleanup: ExitStack) -> list[paramiko.AgentKey]:
        if not (self._options.agent and self._route.agent):
            return []
        stream = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        stream.settimeout(self._timeout / 2)
        try:
            stream.connect(self._route.agent)
            return agent_keys(stream)
        except (OSError, paramiko.SSHException) as error:
            self.skipped.append(f"skipped the agent at {self._route.agent}: {error}")
            return []

    def _load(self, path: Path) -> paramiko.PKey:
        key = _load_key(path, self._passphrase)
        for certificate in (*self._route.certificate_files, Path(f"{path}-cert.pub")):
            with suppress(OSError, ValueError):
                key.load_certificate(str(certificate))
                break
        return key


def _public_half(path: Path) -> bytes | None:
    try:
        text = read_text(path if path.suffix == ".pub" else Path(f"{path}.pub"))
        return decode_key(text.split()[1])
    except (ConfigError, IndexError):
        return None


def _load_key(path: Path, passphrase: str | None) -> paramiko.PKey:
    text = "".join(f"{line.strip()}\n" for line in read_text(path).strip().splitlines())
    if text.startswith("PuTTY-"):
        raise ConfigError(f"{path}: this is a PuTTY key; convert it with puttygen -O private-openssh")
    if "PRIVATE KEY-----" not in text:
        raise ConfigError(f"{path}: this is not a private key; name the file without .pub")
    try:
        key = _parse_key(path, text.encode(), passphrase)
    except UnsupportedAlgorithm:
        key = None
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name.endswith(
        ("p256r1", "p384r1", "p521r1")
    ):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    if isinstance(key, ed25519.Ed25519PrivateKey):
        plain = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        return paramiko.Ed25519Key(file_obj=io.StringIO(plain.decode()))
    raise ConfigError(
        f"{path}: this kind of key is not supported; use Ed25519, ECDSA or RSA, or set system_ssh = true"
    )


def _parse_key(path: Path, data: bytes, passphrase: str | None) -> object:
    is_openssh = b"BEGIN OPENSSH" in data
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    # Proving that our own RSA key's factors are prime would add up to a second to each connection.
    parse = partial(load, data, unsafe_skip_rsa_key_validation=True)
    try:
        return parse(None)
    except TypeError:
        if not passphrase:
            raise ConfigError(f"{path}: the key is encrypted; set passphrase or passphrase_env") from None
    except ValueError:
        raise ConfigError(f"{path}: the key is damaged; copy it again") from None
    try:
        return parse(passphrase.encode("utf-8", "surrogateescape"))
    except ValueError:
        raise ConfigError(f"{path}: the passphrase does not open this key") from None
