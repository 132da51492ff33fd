"""Turns a TOML table into a dataclass, going by its annotations. Backends' options use it too."""

import dataclasses
import enum
import functools
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union

from mefpub.config.misplaced_secrets import check_input_path, check_path, check_place, check_text, plain
from mefpub.errors import ConfigError

T = TypeVar("T")

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_AMOUNT = r"([0-9]{1,15}(?:\.[0-9]+)?) *"
_SPAN = _AMOUNT + "(ms|s|m|h|d|w) *"
_KINDS = {str: "a string", int: "a whole number", float: "a number", bool: "true or false"}


def parse_duration(value: object) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 10**15:
        return float(value)
    if isinstance(value, str) and re.fullmatch(f"(?:{_SPAN})+", value.strip()):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_SPAN, value))
    raise ValueError('is not a duration; write one such as "30s", "15m", "24h" or "14d"')


def parse_size(value: object) -> int:
    match = re.fullmatch(_AMOUNT + "([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in _BYTES:
        raise ValueError('is not a size; write one such as "100MB" or "64KiB"')
    return int(float(match[1]) * _BYTES[match[2]])


def positive(value: float) -> float:
    if value <= 0:
        raise ValueError("must be above zero")
    return value


# In `Annotated[T, f, g]` the first function parses the raw value, and the others check the result.
Duration = Annotated[float, parse_duration]
"""Seconds, written as a number or as `"15m"`."""
Size = Annotated[int, parse_size]
"""Bytes, written as a number or as `"100MB"`."""


def whole(value: object) -> int:
    # A string is let in since TOML's integers end at 2**63 and `${VAR}` gives text.
    if isinstance(value, bool) or not re.fullmatch("[0-9]{1,20}", str(value)):
        raise ValueError("must be a whole number, zero or more")
    return int(str(value))


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word."""
    import difflib

    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"known are: {', '.join(choices)}" if choices else "there are none to choose from"


def build(shape: type[T], table: object, *, where: str = "", folder: Path | None = None) -> T:
    """An instance of the dataclass `shape`. Relative paths start at `folder`.

    A field with the metadata `{"setting": False}` cannot be set from a table. `{"place": True}` marks
    URLs or paths, and `{"options": True}` a table that is built again once its backend is known.
    No message quotes a value, since any may be a secret in the wrong setting.
    """
    if not isinstance(table, Mapping):
        raise ConfigError(f"{where}: must be a table")
    fields = {
        field.name: field
        for field in dataclasses.fields(typing.cast(Any, shape))
        if field.metadata.get("setting", True)
    }
    prefix = f"{where}." if where else ""
    for key in table:
        if key not in fields:
            raise ConfigError(f"{prefix}{key}: unknown setting; {suggestion(str(key), fields)}")
    for name, field in fields.items():
        if name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise ConfigError(f"{prefix}{name}: this setting is required")
    hints = _hints(typing.cast(Any, shape))
    values = {
        key: _setting(fields[key], hints[key], each, prefix + key, folder) for key, each in table.items()
    }
    try:
        return shape(**values)
    except ValueError as error:
        raise ConfigError(f"{where}: {error}" if where else str(error)) from None


@functools.lru_cache(maxsize=64)
def _hints(shape: object) -> dict[str, Any]:
    return typing.get_type_hints(shape, include_extras=True)


def _setting(field: dataclasses.Field[Any], hint: Any, given: Any, where: str, folder: Path | None) -> Any:
    value = _convert(hint, given, where, folder)
    if field.metadata.get("options"):
        return value
    if field.metadata.get("place"):
        for place in filter(None, value if isinstance(value, tuple) else [value]):
            check_place(place, folder or Path.cwd(), where)
    elif field.repr:
        is_list = typing.get_origin(hint) is tuple
        for each, text in zip(value, given, strict=True) if is_list else [(value, given)]:
            if isinstance(each, str) and isinstance(text, str):
                check_text(text, where, setting=field.name)
    return plain(value)


def _convert(hint: Any, value: Any, where: str, folder: Path | None) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, types.UnionType):
        return _convert_union(arguments, value, where, folder)
    if origin is Annotated:
        try:
            for step in arguments[1:]:
                value = step(value)
        except (ValueError, ConfigError) as error:
            # A plugin's own parser may quote it.
            cause = str(error).replace(repr(value), "the value") if isinstance(value, str) else error
            raise ConfigError(f"{where}: {cause}") from None
        return value
    if origin is Literal:
        return _choose({choice: choice for choice in arguments}, value, where)
    if origin in (tuple, list):
        if not isinstance(value, list | tuple):
            raise ConfigError(f"{where}: must be a list; put square brackets around it")
        return origin(_convert(arguments[0], item, f"{where}[{at}]", folder) for at, item in enumerate(value))
    if origin in (dict, Mapping):
        if not isinstance(value, Mapping):
            raise ConfigError(f"{where}: must be a table")
        return {key: _convert(arguments[1], item, f"{where}.{key}", folder) for key, item in value.items()}
    return value if hint is Any else _convert_plain(hint, value, where, folder)


def _convert_union(choices: tuple[Any, ...], value: Any, where: str, folder: Path | None) -> Any:
    if value is None and type(None) in choices:
        return None
    *others, last = (choice for choice in choices if choice is not type(None))
    for choice in others:
        try:
            return _convert(choice, value, where, folder)
        except ConfigError:
            continue
    return _convert(last, value, where, folder)


def _convert_plain(hint: type, value: Any, where: str, folder: Path | None) -> Any:
    # The value stays out of these messages: it may be a password.
    if hint is Path:
        if not isinstance(value, str | os.PathLike) or value == "" or "\0" in str(value):
            raise ConfigError(f"{where}: must be a path")
        if isinstance(value, str):
            check = check_input_path if where.startswith("options.") else check_path
            check(value, folder or Path.cwd(), where)
        return (folder or Path.cwd()) / os.path.expanduser(value)
    if isinstance(value, hint) and (hint is bool or not isinstance(value, bool)):
        return value
    if issubclass(hint, enum.Enum):
        return _choose({member.value: member for member in hint}, value, where)
    if dataclasses.is_dataclass(hint):
        return build(hint, value, where=where, folder=folder)
    if hint in (int, float) and re.fullmatch("-?[0-9]{1,20}", str(value)):
        return hint(value)
    # `${VAR}` gives text.
    if hint is bool and value in ("true", "false"):
        return value == "true"
    raise ConfigError(f"{where}: must be {_KINDS.get(hint, hint.__name__)}")


def _choose(choices: Mapping[Any, Any], value: Any, where: str) -> Any:
    for spelling, choice in choices.items():
        if spelling == value:
            return choice
    raise ConfigError(f"{where}: must be one of {', '.join(map(repr, choices))}")
