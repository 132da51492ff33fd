"""Finds and reads the configuration file."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mefpub.config.engines import checked_site
from mefpub.config.misplaced_secrets import Expanded, check_path
from mefpub.config.schema import build
from mefpub.config.settings import Config
from mefpub.config.toml import parse_toml
from mefpub.errors import ConfigError
from mefpub.formats.limits import MAX_CONFIG_BYTES

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?")


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """The settings in `path`, else in `$MEFPUB_CONFIG`, else in `./mefpub.toml`, else the defaults."""
    named = path or os.environ.get("MEFPUB_CONFIG")
    file = Path(named or "mefpub.toml")
    if not named and not os.path.lexists(file):
        return Config()
    check_path(os.fspath(named or file), Path.cwd(), "the configuration" if path else "$MEFPUB_CONFIG")
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise ConfigError(f"is larger than the limit of {MAX_CONFIG_BYTES:,} bytes")
        return make_config(_expand(parse_toml(data), ""), folder=file.absolute().parent)
    except OSError as error:
        raise ConfigError(f"{file}: cannot read the configuration: {error.strerror}") from None
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{file}: {error}") from None


def make_config(settings: Mapping[str, Any], *, folder: str | os.PathLike[str] = ".") -> Config:
    """The settings in a mapping shaped like `mefpub.toml`. Relative paths start at `folder`."""
    base = Path(folder).absolute()
    return checked_site(replace(build(Config, settings, folder=base), folder=base), settings)


def _expand(value: Any, where: str) -> Any:
    def look_up(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if not match[1]:
            raise ConfigError(
                f"{where}: write ${{NAME}} for an environment variable, or $${{ for a plain ${{"
            )
        if match[1] not in os.environ:
            raise ConfigError(f"{where}: the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    if isinstance(value, dict):
        return {key: _expand(item, f"{where}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, where) for item in value]
    if not isinstance(value, str) or "${" not in value:
        return value
    expanded = Expanded(_VARIABLE.sub(look_up, value))
    expanded.written = value
    return expanded
