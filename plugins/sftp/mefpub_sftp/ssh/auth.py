"""Finds the keys and the password for a host, and logs in with them."""

import io
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from mefpub.backend import ConfigError, PermanentError
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.ssh.config import Route
from mefpub_sftp.ssh.known_hosts import decode_key
from mefpub_sftp.ssh.text import printable, read_text
from mefpub_sftp.ssh.transport import Transport

_USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_PASSWORD = "the password"

Attempt = tuple[str, Callable[[], Any]]


class Login:
    """Making one checks the options, before anything is connected."""

    def __init__(self, route: Route, options: SftpOptions, url_password: str | None, timeout: float) -> None:
        self._route = route
        self._options = options
        self._timeout = timeout
        self._password = _secret(options.password, options.password_env, "password_env") or url_password
        self._passphrase = _secret(options.passphrase, options.passphrase_env, "passphrase_env")
        self._key = self._load(options.key_file) if options.key_file else None
        self._skipped: list[str] = []

    def perform(self, transport: Transport, *, is_jump: bool) -> None:
        tried: list[str] = []
        wanted: list[str] = []
        with ExitStack() as cleanup:
            for name, attempt in self._attempts(transport, is_jump, cleanup):
                tried.append(name)
                try:
                    wanted = attempt()
                    # A server that wants both may take the password only after the key.
                    if wanted and self._password and _PASSWORD in tried[:-1]:
                        wanted = transport.auth_password(self._route.user, self._password)
                except paramiko.SSHException as error:
                    if "Too many" in transport.disconnect_reason:
                        break
                    if not transport.is_active():
                        raise
                    wanted = getattr(error, "allowed_types", wanted)
                if transport.is_authenticated():
                    return
        raise PermanentError(self._failure(transport, tried, wanted))

    def _failure(self, transport: Transport, tried: list[str], wanted: list[str]) -> str:
        who = f"{self._route.user}@{self._route.host}"
        notes = [f"the login as {who} was refused with {', '.join(tried)}" if tried else f"no key for {who}"]
        notes += self._skipped
        if wanted:
            notes.append(f"the server asks for {printable(' or '.join(wanted))}")
        if transport.disconnect_reason:
            notes.append(f"the server says: {transport.disconnect_reason}")
        signatures = getattr(transport, "server_extensions", {}).get("server-sig-algs", b"").split(b",")
        if b"ssh-rsa" in signatures and not any(name.startswith(b"rsa-sha2") for name in signatures):
            notes.append("it takes RSA keys only with SHA-1, which is not supported")
        return "; ".join([*notes, "check the user, and key_file or password in the options"])

    def _attempts(self, transport: Transport, is_jump: bool, cleanup: ExitStack) -> Iterator[Attempt]:
        """What the options name comes first, since servers allow only a few tries."""
        user = self._route.user
        if self._key:
            yield f"the key {self._options.key_file}", partial(transport.auth_publickey, user, self._key)
        if self._password:
            yield _PASSWORD, partial(transport.auth_password, user, self._password)
        # On a jump host the target's key may be the wrong one.
        if self._key and not is_jump:
            return
        seen = {self._key.asbytes()} if self._key and not self._key.public_blob else set()
        for name, key in self._other_keys(cleanup):
            identity = key.public_blob.key_blob if key.public_blob else key.asbytes()
            if identity not in seen:
                seen.add(identity)
                yield name, partial(transport.auth_publickey, user, key)

    def _other_keys(self, cleanup: ExitStack) -> Iterator[tuple[str, paramiko.PKey]]:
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
                    self._skipped.append(f"skipped {error}")
        yield from others

    def _agent_keys(self, cleanup: ExitStack) -> list[paramiko.AgentKey]:
        if not (self._options.agent and self._route.agent):
            return []
        stream = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        stream.settimeout(self._timeout / 2)
        # paramiko's own Agent knows neither IdentityAgent nor a deadline.
        agent = paramiko.agent.AgentSSH()
        try:
            stream.connect(self._route.agent)
            agent._connect(stream)  # type: ignore[attr-defined]
        except (OSError, paramiko.SSHException) as error:
            self._skipped.append(f"skipped the agent at {self._route.agent}: {error}")
        keys = list(agent.get_keys())
        for key in keys:
            # Without this, a certificate in the agent would be offered as its bare key.
            key.public_blob = getattr(getattr(key, "inner_key", None), "public_blob", None)
        return keys

    def _load(self, path: Path) -> paramiko.PKey:
        key = _load_key(path, self._passphrase)
        for certificate in (*self._route.certificate_files, Path(f"{path}-cert.pub")):
            with suppress(OSError, ValueError):
                key.load_certificate(str(certificate))
                break
        return key


def _secret(value: str | None, variable: str | None, option: str) -> str | None:
    if variable is None:
        return value
    if not os.environ.get(variable):
        # The name stays out of the message, in case it is the secret itself.
        raise ConfigError(f"options.{option}: the environment variable that it names is empty or not set")
    return os.environ[variable]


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
    raise ConfigError(f"{path}: this kind of key is not supported; use Ed25519, ECDSA or RSA, or the agent")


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
