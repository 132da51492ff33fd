"""Makes advice that was written for one engine work at a site with several."""

import copy
import dataclasses
import re
from typing import Any, TypeVar

from mefpub.errors import MefpubError

Value = TypeVar("Value")

# `run` is for the whole site, and the other three need no engine.
_COMMAND = re.compile(
    r"`mefpub (?!run\b|backends\b|demo\b|init\b)(?:stream [a-z-]+|[a-z]+)(?=[ `])(?![^`]* --engine\b)"
)
_ACCEPTED = re.compile(r"\{ ?(?=min_gtc = )")


def for_engine(value: Value, engine: str | None) -> Value:
    """`value` with `--engine` in each command that it advises: in text, errors, and whatever holds them."""
    changed: Value = value if engine is None else _changed(value, engine)
    return changed


def _changed(value: Any, engine: str) -> Any:
    if type(value) is str:
        if "`mefpub " in value:
            value = _COMMAND.sub(rf"\g<0> --engine {engine}", value)
        return _ACCEPTED.sub(rf'\g<0>engine = "{engine}", ', value) if "min_gtc = " in value else value
    if type(value) in (tuple, list):
        return type(value)(_changed(each, engine) for each in value)
    if type(value) is dict:
        return {key: _changed(each, engine) for key, each in value.items()}
    if isinstance(value, MefpubError):
        # An error is changed in place, since a subclass may take any arguments.
        value.args = _changed(value.args, engine)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, _changed(getattr(value, field.name), engine))
    return value
