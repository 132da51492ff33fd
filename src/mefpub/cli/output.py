"""Standard output: JSON for scripts, tables for a terminal, plain lines for cron."""

import dataclasses
import enum
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from mefpub.formats.findings import Finding
from mefpub.formats.names import MefName, MetaName, ReportName
from mefpub.formats.wording import counted as counted


def printable(text: object) -> str:
    """Text from a file or a server, with no control character left for a terminal to act on."""
    if (plain := str(text)).isprintable():
        return plain
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in plain)


def say(text: object = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def by_target(results: Sequence[Any]) -> dict[str, object]:
    """For JSON: the fields of a single target's result, or several results under `targets`."""
    return _fields(results[0]) if len(results) == 1 else {"targets": results}


def print_json(document: object) -> None:
    """Dataclasses become objects. Names, dates, paths and errors become strings."""
    print(json.dumps(document, indent=2, default=_plain))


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
