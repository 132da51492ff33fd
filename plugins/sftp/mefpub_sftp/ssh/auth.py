"""Logs in with keys and a password, in whatever order and number the server asks for them."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import paramiko

from mefpub.backend import PermanentError
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.ssh.config import Route
from mefpub_sftp.ssh.keys import Keys
from mefpub_sftp.ssh.text import printable
from mefpub_sftp.ssh.transport import USE_SYSTEM_SSH, Transport


class _Attempt(NamedTuple):
    method: str
    name: str = ""
    """For the error message. Empty if nothing is presented."""
    key: paramiko.PKey | None = None

    @property
    def identity(self) -> bytes | str:
        if self.key is None:
            return self.method
        return self.key.public_blob.key_blob if self.key.public_blob else self.key.asbytes()


class Login:
    """Making one checks the options, before anything is connected."""

    def __init__(self, route: Route, options: SftpOptions, url_password: str | None, timeout: float) -> None:
        self._route = route
        self._key_file = options.key_file
        self._password = options.secret("password") or url_password or ""
        self._keys = Keys(route, options, timeout)
        self._allowed: list[str] | None = None
        """The methods that the server asks for next, once it has said."""
        self._tried: list[str] = []
        self._accepted: list[_Attempt] = []
        self._answered: set[str] = set()
        self._unanswered = ""

    def perform(self, transport: Transport, *, is_jump: bool) -> None:
        with ExitStack() as cleanup:
            while not transport.is_authenticated():
                if not self._pass_one_factor(transport, self._attempts(transport, is_jump, cleanup)):
                    raise PermanentError(self._failure(transport))

    def _attempts(self, transport: Transport, is_jump: bool, cleanup: ExitStack) -> Iterator[_Attempt]:
        """What the options name comes first, since servers allow only a few tries."""
        # Like ssh, ask for the methods first. OpenSSH bears a wrong guess, which saves that round trip.
        asks_first = "OpenSSH" not in transport.remote_version
        if asks_first and not self._accepted:
            yield _Attempt("none")
        if self._keys.chosen:
            yield _Attempt("publickey", f"the key {self._key_file}", self._keys.chosen)
        if self._password:
            yield _Attempt("password", "the password")
            yield _Attempt("keyboard-interactive", "the password")
        # The chosen key may be the wrong one for a jump host, or one of two that the server asks for.
        if is_jump or self._accepted or not self._keys.chosen:
            yield from (_Attempt("publickey", name, key) for name, key in self._keys.others(cleanup))
        if not self._accepted:
            yield _Attempt("none")
        # It may ask nothing.
        yield _Attempt("keyboard-interactive")

    def _pass_one_factor(self, transport: Transport, attempts: Iterator[_Attempt]) -> bool:
        seen = {attempt.identity for attempt in self._accepted}
        for attempt in attempts:
            is_allowed = self._allowed is None or attempt.method in (*self._allowed, "none")
            if attempt.identity in seen or not is_allowed:
                continue
            seen.add(attempt.identity)
            try:
                self._allowed = self._send(transport, attempt)
            except paramiko.SSHException as error:
                self._tried.append(attempt.name)
                if self._unanswered or "Too many" in transport.disconnect_reason:
                    return False
                if not transport.is_active():
                    raise
                self._allowed = getattr(error, "allowed_types", self._allowed)
            else:
                self._accepted.append(attempt)
                self._tried.clear()
                return True
        return False

    def _send(self, transport: Transport, attempt: _Attempt) -> list[str]:
        """Returns the methods for the next factor."""
        user, sender = self._route.user, transport.authenticator()
        if attempt.key is not None:
            return sender.auth_publickey(user, attempt.key)
        if attempt.method == "password":
            return sender.auth_password(user, self._password, fallback=False)
        if attempt.method == "keyboard-interactive":
            return sender.auth_interactive(user, self._answer)
        return sender.auth_none(user)

    def _answer(self, title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
        """One round of keyboard-interactive. A question that comes again means a wrong password."""
        questions = [question for question, _ in prompts]
        if questions and (len(questions) > 1 or not self._password or questions[0] in self._answered):
            self._unanswered = printable(" ".join(questions)) or "?"
            raise paramiko.SSHException("no answer to the server's question")
        self._answered.update(questions)
        return [self._password for _ in questions]

    def _failure(self, transport: Transport) -> str:
        who = f"{self._route.user}@{self._route.host}"
        tried = ", ".join(dict.fromkeys(name for name in self._tried if name))
        allowed = set(self._allowed or ())
        lacking = "no password" if allowed and allowed <= {"password", "keyboard-interactive"} else "no key"
        notes = [f"the login as {who} was refused with {tried}" if tried else f"{lacking} for {who}"]
        if accepted := ", ".join(attempt.name or attempt.method for attempt in self._accepted):
            notes = [
                f"the login as {who} needs more than {accepted}",
                *([f"it refused {tried}"] if tried else []),
            ]
        notes += dict.fromkeys(self._keys.skipped)
        if self._unanswered:
            notes.append(f"the server asks {self._unanswered!r}")
        elif self._allowed:
            notes.append(f"the server asks for {printable(' or '.join(self._allowed))}")
        if transport.disconnect_reason:
            notes.append(f"the server says: {transport.disconnect_reason}")
        signatures = getattr(transport, "server_extensions", {}).get("server-sig-algs", b"").split(b",")
        if b"ssh-rsa" in signatures and not any(name.startswith(b"rsa-sha2") for name in signatures):
            notes.append(f"it takes RSA keys only with SHA-1: for those, {USE_SYSTEM_SSH}")
        return "; ".join([*notes, "check the user, and key_file or password in the options"])
