"""Reads SSH's small text files, and matches the patterns in them."""

import codecs
import re
from collections.abc import Iterable
from pathlib import Path

from mefpub.backend import ConfigError

_LARGEST_FILE = 64 << 20


def read_text(path: Path) -> str:
    """The text of a file in UTF-8 or, as PowerShell saves it, in UTF-16."""
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read it: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise ConfigError(f"{path}: it is larger than 64 MiB; check that it is the right file")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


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
