"""What a first configuration says, and how typed text becomes its settings."""

import dataclasses
import os
import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mefpub.config.load import make_config
from mefpub.config.misplaced_secrets import check_input_path, check_path, check_place
from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.registry.plugins import installed
from mefpub.storage.location import is_url, locate
from mefpub.storage.open import configured_targets

_PASSWORD = re.compile(r"(?s)([^/]*://[^/:]*):([^/]*)(@.*)")
_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_SECRET_NAME = re.compile(
    r"(?i)(?:pass|pw|pin$|secret|token|credential|auth|key$|connection_string)(?!.*_env$)"
)
_SWITCH_OR_NUMBER = "true|false|0|[1-9][0-9]{0,4}"
_HOST_AND_PATH = re.compile(r"(?:[^/@]+@[^/@]+|[\w-]+(?:\.[\w-]+)+:.*)(?:/.*)?")


@dataclass(frozen=True)
class Secret:
    """The file names only its variable."""

    variable: str
    value: str = field(repr=False)
    before: str = ""
    after: str = ""
    """With `before`, the rest of the URL that it stands in."""


Value = str | int | bool | Secret


@dataclass(frozen=True, kw_only=True)
class Answers:
    name: str
    spool: str = ""
    url: str | Secret = ""
    options: Mapping[str, Value] = field(default_factory=dict)
    """A dot in a name leads into a table."""
    drained: bool = False
    engine: str | None = None
    timezone: str | None = None
    state: str | None = None
    keep: str | None = None
    overlaps: str | None = None
    event_id: str | None = None

    @property
    def secrets(self) -> list[Secret]:
        return [each for each in (self.url, *self.options.values()) if isinstance(each, Secret)]

    def config(self) -> Config:
        """The settings as they will be loaded. It raises `ConfigError` for any that is wrong."""
        options: dict[str, Any] = {}
        for name, value in self.options.items():
            *tables, last = name.split(".")
            table = options
            for each in tables:
                table = table.setdefault(each, {})
            table[last] = _revealed(value)
        target = _given(
            url=_revealed(self.url), drained=self.drained, overlaps=self.overlaps, options=options
        )
        settings = _given(engine=self.engine, timezone=self.timezone, state=self.state)
        settings["spool"] = _given(path=self.spool or None, keep=self.keep)
        settings["events"] = _given(id=self.event_id)
        config = make_config(settings | ({"targets": {self.name: target}} if self.url else {}))
        for opened in configured_targets(config) if self.url else ():
            opened.close()
        return config

    def with_spool(self, text: str) -> "Answers":
        return replace(self, spool=full_path(text, "the spool"))

    def with_url(self, text: str) -> "Answers":
        """A password in it becomes a secret."""
        text = _encodable(text, "the target")
        if not is_url(text):
            if _HOST_AND_PATH.fullmatch(text) and not os.path.lexists(text):
                raise ConfigError(
                    "the target looks like a server's address; write a URL, as in sftp://user@host/folder, "
                    "or put ./ in front of a local folder"
                )
            check_place(text, Path.cwd(), "the target")
            return replace(self, url=locate(text, folder=Path.cwd()).url)
        locate(text, folder=Path.cwd())
        if not (login := _PASSWORD.fullmatch(text)):
            return replace(self, url=text)
        plain = replace(self, url=login[1] + login[3])
        if "password" in plain.option_types():
            return plain.with_option("password", unquote(login[2]))
        secret = self._secret("password", login[2])
        return replace(self, url=replace(secret, before=f"{login[1]}:", after=login[3]))

    def with_option(self, name: str, text: str) -> "Answers":
        if not re.fullmatch(r"[\w-]+(?:\.[\w-]+)*", name, re.ASCII):
            raise ConfigError("an option is written NAME=VALUE, as in key_file=~/.ssh/billing")
        if any(name.startswith(f"{each}.") or each.startswith(f"{name}.") for each in self.options):
            raise ConfigError(f"the option {name} cannot be both a value and a table; give one of them")
        kinds = self.option_types().get(name, ())
        value: Value = text
        may_be_text = str in kinds or (not kinds and _SECRET_NAME.search(name))
        if not may_be_text and re.fullmatch(_SWITCH_OR_NUMBER, text):
            value = int(text) if text.isdigit() else text == "true"
        elif _VARIABLE.fullmatch(text) or self.is_secret(name):
            value = self._secret(name, text)
        elif Path in kinds:
            check_input_path(text, Path.cwd(), f"options.{name}")
            value = full_path(text, f"options.{name}")
        else:
            _encodable(text, f"options.{name}")
        return replace(self, options={**self.options, name: value})

    def option_types(self) -> dict[str, tuple[object, ...]]:
        """The options of the target's backend, each with the types that it may have."""
        hints = typing.get_type_hints(self._options_class())
        return {name: typing.get_args(hint) or (hint,) for name, hint in hints.items()}

    def is_secret(self, name: str) -> bool:
        """A backend hides its secrets from `repr`, but a plugin may not, so the name counts too."""
        hidden = {each.name for each in dataclasses.fields(self._options_class()) if not each.repr}
        kinds = self.option_types().get(name, ())
        looks_secret = _SECRET_NAME.search(name) is not None
        return name.partition(".")[0] in hidden or (looks_secret and Path not in kinds and bool not in kinds)

    def _options_class(self) -> type[Any]:
        scheme = locate(str(_revealed(self.url)), folder=Path.cwd()).scheme
        return installed().backend_for(scheme).Options

    def _secret(self, name: str, text: str) -> Secret:
        if not (named := _VARIABLE.fullmatch(text)):
            return Secret(re.sub(r"[^A-Z0-9]", "_", f"MEFPUB_{self.name}_{name}".upper()), text)
        if named[1] not in os.environ:
            raise ConfigError(f"{name}: the environment variable {named[1]} is not set; export it first")
        return Secret(named[1], os.environ[named[1]])


def full_path(text: str, what: str) -> str:
    """A typed path starts at this folder, and one in the file would start at the file's."""
    if not text:
        raise ConfigError(f"{what} needs a path")
    check_path(_encodable(text, what), Path.cwd(), what)
    return _encodable(os.path.abspath(os.path.expanduser(text)), what)


def _encodable(text: str, what: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ConfigError(
            f"{what} has bytes that are not text, which TOML cannot hold; rename it, or link to it"
        )
    return text


def _revealed(value: Value) -> str | int | bool:
    return value.before + value.value + value.after if isinstance(value, Secret) else value


def _given(**settings: object) -> dict[str, object]:
    return {name: value for name, value in settings.items() if value is not None}
