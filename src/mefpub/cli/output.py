"""Standard output: JSON for scripts, tables for a terminal, plain lines for cron."""

import dataclasses
import enum
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date
from typing import Any

from mefpub.formats.engine_advice import for_engine
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MefName, MetaName, ReportName
from mefpub.formats.wording import counted as counted
from mefpub.system.engine_scope import current_engine


def printable(text: object) -> str:
    """Text from a file or a server, with no control character left for a terminal to act on."""
    if (plain := str(text)).isprintable():
        return plain
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in plain)


@dataclasses.dataclass
class Section:
    """One engine's part of a command's output."""

    heading: list[str]
    """Printed before the first line, if there is one."""
    document: dict[str, object] = dataclasses.field(default_factory=dict)


_SECTION: ContextVar[Section | None] = ContextVar("section", default=None)


@contextmanager
def section(heading: Sequence[str]) -> Iterator[Section]:
    """Within it, `print_json` fills the section's `document` and prints nothing."""
    before = _SECTION.set(part := Section(list(heading)))
    try:
        yield part
    finally:
        _SECTION.reset(before)


def _print_heading() -> None:
    if (part := _SECTION.get()) and part.heading:
        print(*part.heading, sep="\n")
        part.heading.clear()


def say(text: object = "") -> None:
    _print_heading()
    text = for_engine(str(text), current_engine())
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def by_target(results: Sequence[Any]) -> dict[str, object]:
    """For JSON: the fields of a single target's result, or several results under `targets`."""
    return _fields(results[0]) if len(results) == 1 else {"targets": results}


def print_json(document: object) -> None:
    """Dataclasses become objects. Names, dates, paths and errors become strings."""
    if engine := current_engine():
        fields = for_engine(json.loads(json.dumps(document, default=_plain)), engine)
        document = {"engine": engine, **fields}
    if part := _SECTION.get():
        part.document.update(json.loads(json.dumps(document, default=_plain)))
    else:
        # In parts, since the text of a month's findings is several times their size.
        for parts in in_groups(json.JSONEncoder(indent=2, default=_plain).iterencode(document)):
            print("".join(parts), end="")
        print()


def _fields(value: Any) -> dict[str, object]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, MefName | MetaName | ReportName):
        return _fields(value)
    if isinstance(value, enum.Enum):
        return value.value
    return value.isoformat() if isinstance(value, date) else str(value)


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        say(f"{finding.kind}: {finding}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A ruled table on a terminal, and aligned plain lines elsewhere."""
    body = [["" if cell is None else printable(cell) for cell in row] for row in rows]
    body = for_engine(body, current_engine())
    _print_heading()
    if not sys.stdout.isatty():
        widths = [max(map(len, column)) for column in zip(headings, *body, strict=True)]
        for row in (headings, *body):
            say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
        return
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in body:
        table.add_row(*map(Text, row))
    Console().print(table)
