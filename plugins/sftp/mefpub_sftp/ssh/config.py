"""Reads from ssh_config how to reach a host."""

import getpass
import glob
import os
import re
import shlex
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from mefpub.backend import ConfigError
from mefpub_sftp.ssh.text import matches, read_text

_LISTS = {"identityfile", "certificatefile"}
_HONOURED = _LISTS | {
    *("hostname", "user", "port", "bindaddress", "proxyjump", "proxycommand", "identitiesonly"),
    *("identityagent", "userknownhostsfile", "globalknownhostsfile", "hostkeyalias"),
}
# To pass over one of these would change which server is reached or trusted, or with which key.
_UNSUPPORTED = {
    *("canonicalizehostname", "knownhostscommand", "revokedhostkeys", "pkcs11provider", "bindinterface"),
    "proxyusefdpass",
}
_DEEPEST_INCLUDE = 16
_ADVICE = "set the option ssh_config to a file without it, or system_ssh = true"


class Route(NamedTuple):
    host: str
    port: int
    user: str
    bind_address: str | None
    jumps: tuple[SplitResult, ...]
    proxy_command: str | None
    identity_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    identities_only: bool
    agent: str | None
    known_hosts: tuple[Path, ...]
    host_key_alias: str | None


class _Setting(NamedTuple):
    keyword: str
    text: str
    place: str

    @property
    def words(self) -> list[str]:
        try:
            # Only a # that begins a word starts a comment.
            words = shlex.split(re.sub(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""", r"\1", self.text))
        except ValueError:
            raise self.error("has a quote that is not closed") from None
        if not words:
            raise self.error("has no value")
        return words

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.place}: {self.keyword} {problem}")


def find_route(host: str, port: int | None, user: str | None, file: Path | None) -> Route:
    """The URL's port and user win over the file's. Without a `file`, ~/.ssh/config is read if it exists."""
    reader = _Reader(host, port, user)
    usual = Path(os.path.expanduser("~/.ssh/config"))
    if file is not None or os.path.exists(usual):
        reader.read(file or usual)
        if reader.wants_final:
            reader.is_final = True
            reader.read(file or usual)
    return reader.route()


class _Reader:
    def __init__(self, alias: str, port: int | None, user: str | None) -> None:
        self.wants_final = self.is_final = False
        self._alias = alias
        self._port = port
        self._user = user
        self._found: dict[str, list[_Setting]] = {}

    def read(self, file: Path, depth: int = 0, doubt: ConfigError | None = None) -> None:
        """`doubt` is raised if a block that may or may not apply sets something that matters."""
        applies: bool | ConfigError = doubt or True
        for number, line in enumerate(read_text(file).splitlines(), 1):
            if not (parts := re.fullmatch(r"\s*(\w+)(?:\s*=\s*|\s+|$)(.*?)\s*", line)):
                continue
            setting = _Setting(parts[1], parts[2], f"{file} line {number}")
            keyword = parts[1].lower()
            if keyword == "host":
                name = self._host() if self.is_final else self._alias
                applies = matches(name.lower(), map(str.lower, setting.words)) and (doubt or True)
            elif keyword == "match":
                verdict = self._match(setting)
                applies = verdict and (doubt or verdict)
            elif applies and keyword == "include":
                self._include(setting, depth, None if applies is True else applies)
            elif applies and (keyword in _HONOURED or keyword in _UNSUPPORTED) and self._is_open(keyword):
                if applies is not True:
                    raise applies
                self._found.setdefault(keyword, []).append(setting)

    def route(self) -> Route:
        for keyword in _UNSUPPORTED & self._found.keys():
            if self._word(keyword) not in (None, "no"):
                raise self._found[keyword][0].error(f"is not supported; {_ADVICE}")
        command = self._found.get("proxycommand", [None])[0]
        if command and command.text.lower() == "none":
            command = None
        own = self._paths("userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2")
        shared = self._paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")
        return Route(
            host=self._host(),
            port=self._port_number(),
            user=self._user_name(),
            bind_address=self._word("bindaddress"),
            jumps=self._jumps(),
            proxy_command=self._expand(command, command.text, shlex.quote) if command else None,
            identity_files=self._paths("identityfile"),
            certificate_files=self._paths("certificatefile"),
            identities_only=(self._word("identitiesonly") or "").lower() in ("yes", "true"),
            agent=self._agent(),
            known_hosts=own + shared or (Path(os.devnull),),
            host_key_alias=self._word("hostkeyalias"),
        )

    def _is_open(self, keyword: str) -> bool:
        """The first value counts, and the two kinds of proxy share one."""
        if keyword.startswith(("proxyjump", "proxycommand")):
            return not self._found.keys() & {"proxyjump", "proxycommand"}
        return keyword in _LISTS or keyword not in self._found

    def _include(self, setting: _Setting, depth: int, doubt: ConfigError | None) -> None:
        if depth == _DEEPEST_INCLUDE:
            raise setting.error("is nested too deeply; does a file include itself?")
        for pattern in setting.words:
            start = glob.escape(os.path.expanduser("~/.ssh"))
            for name in sorted(glob.glob(os.path.join(start, os.path.expanduser(pattern)))):
                self.read(Path(name), depth + 1, doubt)

    def _match(self, setting: _Setting) -> bool | ConfigError:
        verdict: bool | ConfigError = True
        subjects: dict[str, Callable[[], str]] = {
            "host": lambda: self._host().lower(),
            "originalhost": self._alias.lower,
            "user": self._user_name,
            "localuser": _local_user,
        }
        words = iter(setting.words)
        for word in words:
            criterion, equals, argument = word.removeprefix("!").partition("=")
            criterion = criterion.lower()
            if criterion in ("all", "final", "canonical"):
                self.wants_final |= criterion == "final"
                is_true = criterion == "all" or self.is_final
            else:
                argument = argument if equals else next(words, "")
                if criterion not in subjects:
                    verdict = setting.error(f"{criterion} is not supported; {_ADVICE}")
                    continue
                patterns = argument.lower() if criterion.endswith("host") else argument
                is_true = matches(subjects[criterion](), patterns.split(","))
            if is_true == word.startswith("!"):
                return False
        return verdict

    def _word(self, keyword: str) -> str | None:
        word = self._found[keyword][0].words[0] if keyword in self._found else "none"
        return None if word.lower() == "none" else word

    def _host(self) -> str:
        return (self._word("hostname") or "%h").replace("%h", self._alias).replace("%%", "%")

    def _user_name(self) -> str:
        return self._user or self._word("user") or _local_user()

    def _port_number(self) -> int:
        word = str(self._port or self._word("port") or 22)
        if not re.fullmatch("[0-9]{1,5}", word) or not 0 < int(word) < 65536:
            raise self._found["port"][0].error("must be a number from 1 to 65535")
        return int(word)

    def _paths(self, keyword: str, *usual: str) -> tuple[Path, ...]:
        names = [
            self._expand(setting, _with_environment(word))
            for setting in self._found.get(keyword, ())
            for word in setting.words
        ]
        paths = (Path(os.path.expanduser(name)) for name in names or usual if name.lower() != "none")
        return tuple(dict.fromkeys(paths))

    def _agent(self) -> str | None:
        word = self._word("identityagent") if "identityagent" in self._found else "SSH_AUTH_SOCK"
        if word and (word == "SSH_AUTH_SOCK" or re.fullmatch(r"\$\w+", word)):
            return os.environ.get(word.removeprefix("$"))
        return word and str(self._paths("identityagent")[0])

    def _jumps(self) -> tuple[SplitResult, ...]:
        if not (word := self._word("proxyjump")):
            return ()
        setting = self._found["proxyjump"][0]
        names = self._expand(setting, word).split(",")
        with suppress(ValueError):
            hops = tuple(urlsplit(f"ssh://{name.removeprefix('ssh://')}") for name in names)
            if all(hop.hostname and hop.port != 0 for hop in hops):
                return hops
        raise setting.error("must be a list of [user@]host[:port]")

    def _expand(self, setting: _Setting, text: str, quote: Callable[[str], str] = str) -> str:
        tokens: dict[str, Callable[[], object]] = {
            "h": self._host,
            "p": self._port_number,
            "r": self._user_name,
            "n": lambda: self._alias,
            "k": lambda: self._word("hostkeyalias") or self._alias,
            "u": _local_user,
            "i": os.getuid,
            "d": lambda: os.path.expanduser("~"),
            "l": socket.gethostname,
            "L": lambda: socket.gethostname().partition(".")[0],
        }

        def value(token: re.Match[str]) -> str:
            if token[1] == "%":
                return "%"
            if token[1] not in tokens:
                raise setting.error(f"has {token[0]}, which is not supported; {_ADVICE}")
            return quote(str(tokens[token[1]]()))

        return re.sub("%(.?)", value, text)


def _with_environment(text: str) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), text)


def _local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise ConfigError(
            "this account has no name; put the user in the URL, as in sftp://user@host/"
        ) from None
