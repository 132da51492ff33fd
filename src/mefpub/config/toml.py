"""TOML as editors save it. An error names the line and never quotes it, since it may contain a password."""

import re
import tomllib
from typing import Any

from mefpub.errors import ConfigError
from mefpub.formats.limits import MAX_CONFIG_DEPTH
from mefpub.formats.text import decode_text

_TOO_DEEP = f"nests deeper than the limit of {MAX_CONFIG_DEPTH}"
# The parser's time and memory grow with the square of a key's parts, so such a key never reaches it.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_CONFIG_DEPTH * 2}}}"""
)
_PLACE = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_HINTS = (
    (
        "[\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb]",
        'replace the typographic quotes with plain ones (")',
    ),
    ("[\u00a0\u202f\u200b\ufeff]", "it has a no-break or invisible space; type the line again"),
    (r"^\s*(?:;|//)", "a comment begins with #"),
    (r"=\s*(?:True|False|TRUE|FALSE|[Yy]es|[Nn]o)\s*(?:#|$)", "write true or false"),
    (r'=\s*"[^"]*\\', "write a backslash twice, or put the value in single quotes"),
    (r"""=\s*(?!true\b|false\b|[-+]?[\d_.]+\s*(?:#|$))[^\s"'\[{]""", "put text in quotes"),
    (r"^\s*[^\s=\[#][^=]*$", "write key = value, or begin a comment with #"),
)


def parse_toml(data: bytes) -> dict[str, Any]:
    text = decode_text(data)
    if deep := _DEEP_KEY.search(text):
        raise ConfigError("line {}: a key {}".format(text.count("\n", 0, deep.start()) + 1, _TOO_DEEP))
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(_explained(str(error), text)) from None
    except RecursionError:
        raise ConfigError(f"a value {_TOO_DEEP}") from None
    except ValueError:
        raise ConfigError("a number has too many digits") from None
    _check_depth(table)
    return table


def _explained(message: str, text: str) -> str:
    lines = text.rstrip("\n").split("\n")
    place = _PLACE.search(message)
    number = min(int(place[1]), len(lines)) if place and place[1] else len(lines)
    column = f", column {place[2]}" if place and place[2] else ""
    cause = _PLACE.sub("", message)
    line = lines[number - 1][:1000]
    hint = next((f"; {hint}" for pattern, hint in _HINTS if re.search(pattern, line)), "")
    return f"line {number}{column}: not valid TOML: {cause[:1].lower()}{cause[1:200]}{hint}"


def _check_depth(value: Any, depth: int = 0) -> None:
    if depth > MAX_CONFIG_DEPTH:
        raise ConfigError(f"a value {_TOO_DEEP}")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)
