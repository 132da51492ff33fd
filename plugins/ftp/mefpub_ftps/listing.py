"""Reads the lines of MLSD, MLST and LIST, and the times in them."""

import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from mefpub.backend import PermanentError

_UNIX = re.compile(
    r"(?P<mode>[-dlbcps])\S{9,10} +[0-9]+ +(?:\S+ +){1,4}?(?P<size>[0-9]+) +"
    r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +[0-9]{1,2} +(?:[0-9]{4}|[0-9]{1,2}:[0-9]{2}) "
    r"(?P<name>.+)"
)
_DOS = re.compile(r"[0-9-]{8,10} +[0-9:]{5}(?:[AP]M)? +(?:<DIR> +|(?P<size>[0-9]+) )(?P<name>.+)")


class Entry(NamedTuple):
    name: str
    type: Literal["file", "directory", "other"]
    """Any other than a file or folder, such as a symbolic link, needs a look at the path itself."""
    size: int = 0
    modify: str | None = None
    """None from LIST, whose times are local and have no seconds."""


def parse_facts(line: str) -> Entry:
    """A line of MLSD or MLST. The folder itself is named "."."""
    text, _, name = line.partition(" ")
    facts = {key: value for key, _, value in (fact.partition("=") for fact in text.lower().split(";"))}
    kind, size = facts.get("type"), facts.get("size", "")
    if kind in ("dir", "cdir", "pdir"):
        return Entry(name if kind == "dir" else ".", "directory")
    if kind == "file" and size.isdecimal():
        return Entry(name, "file", int(size), facts.get("modify"))
    return Entry(name, "other")


def parse_list(line: str) -> Entry:
    """A line of LIST, as `ls -l` or Windows' `dir` writes it."""
    if match := _UNIX.fullmatch(line):
        if match["mode"] == "-":
            return Entry(match["name"], "file", int(match["size"]))
        if match["mode"] == "d":
            return Entry(match["name"], "directory")
        return Entry(match["name"].partition(" -> ")[0], "other")
    if match := _DOS.fullmatch(line):
        return Entry(match["name"], "file" if match["size"] else "directory", int(match["size"] or 0))
    if re.fullmatch("total [0-9]+", line):
        return Entry("", "other")
    # A line that was left out could be a MEF, which would then count as missing.
    raise PermanentError(f"a line of the server's LIST is not understood: {line[:100]!r}; turn on its MLSD")


def parse_time(text: str) -> datetime:
    """Whole seconds of a time from MDTM, MLSD or MLST, which RFC 3659 puts in UTC."""
    try:
        return datetime.fromisoformat(f"{text[:8]}T{text[8:14]}").replace(tzinfo=UTC)
    except ValueError:
        raise PermanentError(f"the server gave {text[:40]!r} for a file's time") from None
