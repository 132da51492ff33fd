"""Reads SSH's small text files, matches the patterns in them, and cleans a server's words."""

import re
from collections.abc import Iterable
from pathlib import Path

from mefpub.backend import ConfigError, decode_text

_LARGEST_FILE = 64 << 20


def read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read it: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise ConfigError(f"{path}: it is larger than 64 MiB; check that it is the right file")
    return decode_text(data)


def printable(text: str) -> str:
    """A server's text, made fit for a one-line message."""
    return "".join(c if c.isprintable() else " " for c in text[:300]).strip()


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern fits and no `!pattern` does. Only `*` and `?` are special, not `[`."""
    found = False
    for pattern in patterns:
        plain = pattern.removeprefix("!")
        if "*" in plain or "?" in plain:
            expression = re.escape(re.sub(r"\*+", "*", plain)).replace(r"\*", ".*").replace(r"\?", ".")
            fits = re.fullmatch(expression, name) is not None
        else:
            fits = plain == name
        if fits and plain != pattern:
            return False
        found |= fits
    return found
