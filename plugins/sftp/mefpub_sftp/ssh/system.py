"""A connection made by the system's `ssh`, for servers and logins that paramiko cannot do."""

import math
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from mefpub.backend import ConfigError, Location, PermanentError, TransientError
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.ssh.text import printable, read_text

# In a file, since ssh passes that on to its jump hosts. The first value counts, so these win over the user's.
_FIXED = """\
StrictHostKeyChecking yes
NoHostAuthenticationForLocalhost no
VerifyHostKeyDNS no
UpdateHostKeys no
ControlPath none
BatchMode yes
NumberOfPasswordPrompts 1
AddKeysToAgent no
ForwardAgent no
ForwardX11 no
ClearAllForwardings yes
PermitLocalCommand no
RequestTTY no
RemoteCommand none
LogLevel INFO
"""
# It answers only the ssh that we started, and not one that a ProxyCommand runs for another host.
_ASKPASS = """\
#!/bin/sh
[ "$PPID" = "$MEFPUB_SSH_PID" ] || exit 1
case $1 in
"Enter passphrase for "*) exec printenv MEFPUB_SSH_PASSPHRASE ;;
*) exec printenv MEFPUB_SSH_PASSWORD ;;
esac
"""
_WITH_OWN_PID = ("/bin/sh", "-c", 'MEFPUB_SSH_PID=$$ exec "$@"', "sh")
# What an older ssh would take for an option, or hand to the shell of a ProxyCommand.
_UNSAFE_NAME = re.compile(r"""^-|[\s'"`$;&<>|(){}]|\\$""")
_ADVICE = {
    "Host key verification failed": "have its operator confirm the host's key, and put that in known_hosts",
    r"Permission denied \(|Too many auth": "check the user, and key_file or password in the options",
    "Unable to negotiate": "allow one of these in ssh_config, as in `KexAlgorithms +NAME`",
    "subsystem request failed": "the server does not offer SFTP to this account",
    "bad configuration options": "fix ssh_config",
}


class SystemSsh:
    """Has the methods of `Connection`, and one channel."""

    FAILURES = (OSError, EOFError)
    banner = ""
    """ssh does not tell it, so no server gets the trust that OpenSSH does."""
    corked = nullcontext

    def __init__(self, location: Location, options: SftpOptions) -> None:
        self.timeout = location.timeout
        self._config = options.ssh_config or Path(os.path.expanduser("~/.ssh/config"))
        secrets = {
            "MEFPUB_SSH_PASSWORD": options.secret("password") or location.password or "",
            "MEFPUB_SSH_PASSPHRASE": options.secret("passphrase") or "",
        }
        arguments = _arguments(location, options, *map(bool, secrets.values()))
        own = _settings(options, self.timeout)
        theirs = read_text(self._config) if options.ssh_config or self._config.exists() else ""
        self._folder = tempfile.TemporaryDirectory(prefix="mefpub-ssh-")
        folder = Path(self._folder.name)
        self._copy = folder / "user_config"
        for name, text in (
            ("config", f"{own}Include {_quoted(self._copy)}\n"),
            (self._copy.name, theirs),
            ("askpass", _ASKPASS),
        ):
            (folder / name).touch(0o700)
            (folder / name).write_text(text, "utf-8")
        askpass = {"SSH_ASKPASS": str(folder / "askpass"), "SSH_ASKPASS_REQUIRE": "force"}
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._socket, far_end = socket.socketpair()
        self._socket.settimeout(self.timeout)
        with far_end:
            self._process = subprocess.Popen(
                [*_WITH_OWN_PID, "ssh", "-F", folder / "config", *arguments],
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=self._stderr,
                env=os.environ | askpass | secrets,
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def open_sftp(self) -> socket.socket:
        return self._socket

    def wait(self, seconds: float, sending: bool) -> None:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN | (select.POLLOUT if sending else 0))
        poll.poll(seconds * 1000)

    def wake(self) -> None:
        """No other thread works on this connection."""

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """The start of SFTP, which here includes the handshake and the login."""
        try:
            yield
        except self.FAILURES as error:
            cause = self.explain(error)
            for pattern, advice in _ADVICE.items():
                if re.search(pattern, cause):
                    raise PermanentError(f"{cause}; {advice}") from None
            raise TransientError(f"{cause}, during {name}", refused=True) from error
        finally:
            self._folder.cleanup()

    def explain(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            return f"no answer from the server for {self.timeout:g} s"
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        stderr = self._stderr.fileno()
        said = os.pread(stderr, 4096, max(os.fstat(stderr).st_size - 4096, 0)).decode(errors="replace")
        lines = said.replace(str(self._copy), str(self._config)).strip().splitlines()[-3:]
        return f"ssh says: {' '.join(map(printable, lines))}" if lines else "ssh ended the connection"

    def close(self) -> None:
        self._socket.close()
        if self.is_alive:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._stderr.close()


def _arguments(location: Location, options: SftpOptions, password: bool, passphrase: bool) -> list[str]:
    """What is for the target's host alone."""
    if not shutil.which("ssh"):
        raise ConfigError("options.system_ssh: there is no ssh on PATH; install OpenSSH's client")
    for name in (location.host, location.user or ""):
        if _UNSAFE_NAME.search(name) or not name.isprintable():
            raise ConfigError(f"{name!r} cannot be passed to ssh; set HostName or User in ssh_config instead")
    arguments = ["-l", location.user] if location.user else []
    if location.port:
        arguments += ["-p", str(location.port)]
    if options.key_file:
        arguments += ["-oIdentitiesOnly=yes"]
    if password or passphrase:
        arguments += ["-oBatchMode=no"]
    if not password:
        arguments += ["-oPasswordAuthentication=no", "-oKbdInteractiveAuthentication=no"]
    return [*arguments, "-s", "--", location.host, "sftp"]


def _settings(options: SftpOptions, timeout: float) -> str:
    """What is also for a jump host."""
    text = f"{_FIXED}ConnectTimeout {math.ceil(timeout)}\n"
    if options.known_hosts:
        text += f"UserKnownHostsFile {_quoted(options.known_hosts)}\nGlobalKnownHostsFile {os.devnull}\n"
    if options.key_file:
        # ssh passes over a key that it cannot read in silence.
        read_text(options.key_file)
        text += f"IdentityFile {_quoted(options.key_file)}\n"
    return text if options.agent else f"{text}IdentityAgent none\n"


def _quoted(path: Path) -> str:
    text = str(path.absolute())
    if re.search(r'["\\]|\$\{', text) or not text.isprintable():
        raise ConfigError(f"{text!r} cannot be passed to ssh; rename it, without quotes, backslashes or ${{")
    return f'"{text.replace("%", "%%")}"'
