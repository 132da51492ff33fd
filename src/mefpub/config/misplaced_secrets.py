"""Refuses a secret in a setting that is not meant for one, before a message or a file's name can show it."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mefpub.errors import ConfigError

# A private key, also in base64 or without its first line, and the tokens of Google, Amazon and OpenID.
_MARKS = (
    *("PRIVATE KEY--", "PuTTY-User-Key-File", "LS0tLS1CRUdJTi", "b3BlbnNzaC1rZXktdjE"),
    *('"private_key"', '"refresh_token"', '"client_secret"'),
    *("IQoJb3JpZ2lu", "FwoGZXIvYXdz", "eyJhbGciOi"),
)
_AWS_KEY_LENGTH = 40
_SECRET_VARIABLE = (
    r"(?:PASS(?:WORD|WD|PHRASE)|SECRET|TOKEN|(?:^|_)(?:PASS|PW)|(?:SECRET|PRIVATE|ACCESS)_KEY)$"
)
_SECRET_SETTING = r"pass|secret|token|credential|auth|key$"
_PASSWORD_IN_URL = r"(?<=://)([^/:]*):([^/]*)(?=@)"
_ORDINARY_FILE = r"(?a)[a-z]+|[a-z0-9-]*[._/][a-z0-9._/-]*|[\w./-]+\.[a-z]{2,5}"
_WRITTEN_PATH = r"[\w .-]+(?:/[\w .-]*)+|[\w .-]+\.[a-z]{2,5}"


class Expanded(str):
    """A setting's text in which `${VAR}` was replaced."""

    written: str


def plain(value: Any) -> Any:
    """The value without `Expanded`, since some libraries take no subclass of `str`."""
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return str(value) if isinstance(value, Expanded) else value


def check_text(text: str, where: str, *, setting: str) -> None:
    """A plugin need not mark its secret options, so the `setting`'s name can let one in too."""
    if _is_secret(text) and not re.search(_SECRET_SETTING, setting):
        raise ConfigError(
            f"{where}: seems to contain a secret, by its form or its variable's name, so it is not shown; "
            "this setting takes none"
        )


def check_place(text: str, folder: Path, where: str) -> None:
    """A URL or a path. A URL is shown without its password, so that is the one part for a secret."""
    if not re.match("[A-Za-z][A-Za-z0-9+.-]*://", text):
        check_path(text, folder, where)
        return
    written = _written(text)
    login = re.search(_PASSWORD_IN_URL, written)
    if login and any("/" in os.environ.get(name, "") for name in _variables(login[2])):
        raise ConfigError(f"{where}: its password has a /; write that as %2F, or set the password in options")
    shown, elsewhere = (re.sub(_PASSWORD_IN_URL, r"\1", each).partition("://")[2] for each in (text, written))
    values = filter(None, map(os.environ.get, _secret_variables(elsewhere)))
    if _has_secret_form(shown) or any(value in shown for value in values):
        raise ConfigError(
            f"{where}: seems to contain a secret outside its password, so it is not shown; "
            "write scheme://user:password@host/path, or set the secret in options"
        )


def check_path(text: str, folder: Path, where: str) -> None:
    _check_path(text, folder, where, _may_be_secret)


def check_input_path(text: str, folder: Path, where: str) -> None:
    """An input file is of no use if it is missing, so less is taken for the name of one."""
    _check_path(text, folder, where, lambda text: _written(text) or not re.fullmatch(_ORDINARY_FILE, text))


def _check_path(text: str, folder: Path, where: str, is_suspect: Callable[[str], object]) -> None:
    if "\0" in text or os.path.lexists(folder / os.path.expanduser(text)):
        return
    # A variable at the start may contain the path of a secret.
    is_secret = "\n" in text or _has_mark(text) or _secret_variables(_written(text).removeprefix("$"))
    if is_secret or (not _begins_as_path(text, folder) and is_suspect(text)):
        raise ConfigError(
            f"{where}: names no file or folder, and is not shown since it may be a secret; "
            "give a path, with ./ in front if it is relative"
        )


def _begins_as_path(text: str, folder: Path) -> bool:
    if text.startswith("/"):
        # One in 64 of Amazon's keys begins so.
        return not _has_secret_form(text) or os.path.lexists("/" + text.split("/")[1])
    first, slash, _ = text.partition("/")
    return bool(slash) and (first == "~" or os.path.lexists(folder / os.path.expanduser(first)))


def _may_be_secret(text: str) -> bool:
    is_login = re.match(r"(?:\w+://)?[^/:@]+:[^/]+@", text) is not None
    is_path = not _written(text) and re.fullmatch(_WRITTEN_PATH, text) is not None
    return is_login or _is_secret(text) or (not is_path and _is_like_a_password(text))


def _is_secret(text: str) -> bool:
    return _has_secret_form(text) or bool(_secret_variables(_written(text)))


def _is_like_a_password(text: str) -> bool:
    if len(text) < 8 or not all(re.search(kind, text) for kind in ("[a-z]", "[A-Z]", "[0-9]")):
        return False
    return bool(re.search(r"[^\w ./-]", text)) or len(re.findall("[A-Za-z][0-9]+(?=[A-Za-z])", text)) >= 2


def _has_secret_form(text: str) -> bool:
    if _has_mark(text):
        return True
    if len(text) < _AWS_KEY_LENGTH or not re.fullmatch(r"[A-Za-z0-9+/\r\n]+=*", text := text.strip()):
        return False
    if text.count("/") * 12 >= len(text):
        # A path of short names. In base64, only one character in 64 is a slash.
        return False
    # Base64 changes between small letters, capitals and digits far more often than a name does.
    to_capitals = len(re.findall("[a-z][A-Z]", text))
    at_digits = len(re.findall("[A-Za-z](?=[0-9])|[0-9](?=[A-Za-z])", text))
    return to_capitals >= 3 and at_digits >= 2 and (to_capitals + at_digits) * 5 >= len(text)


def _has_mark(text: str) -> bool:
    return any(mark in text for mark in _MARKS) or ("ya29." in text and bool(re.search(r"\bya29\.", text)))


def _written(text: str) -> str:
    return text.written if isinstance(text, Expanded) else ""


def _secret_variables(written: str) -> list[str]:
    return [name for name in _variables(written) if re.search(_SECRET_VARIABLE, name.upper())]


def _variables(written: str) -> list[str]:
    return re.findall(r"(?<!\$)\$\{(\w+)\}", written) if written else []
