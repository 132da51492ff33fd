"""Reads every report of a target, while a publisher may be closing or replacing one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import TypeVar

from mefpub.backend import Content
from mefpub.errors import TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import BadLine
from mefpub.report.reading import list_reports, read_lists
from mefpub.target.connection import Target

Answer = TypeVar("Answer")

_LISTINGS = 6
_PAUSE = 0.05
_BAD_LINES_SHOWN = 100


@dataclass(frozen=True, slots=True)
class ReportFile:
    """A report's bytes, or in `failure` why there are none. `day` is None if its name gives no date."""

    name: str
    day: date | None
    data: bytes = b""
    failure: str | None = None


class _Vanished(Exception):
    pass


def scan_reports(target: Target, consume: Callable[[Iterator[ReportFile]], Answer]) -> Answer:
    """Give the reports to `consume` by day, and from the start again if one vanishes under it."""
    for attempt in range(_LISTINGS):
        try:
            return consume(_reports(target))
        except _Vanished as vanished:
            name = str(vanished)
            target.clock.sleep(_PAUSE * attempt)
    raise TargetError(f"{target.name}: {name}: is listed, but gone each time that it is read; run again")


def _reports(target: Target) -> Iterator[ReportFile]:
    listed = list_reports(target)
    days = {file.name: name.day for name, file in listed}
    for file, answer in read_lists(target, (file for _, file in listed)):
        if answer is None:
            raise _Vanished(file.name)
        if isinstance(answer, Content):
            yield ReportFile(file.name, days[file.name], answer.data)
        else:
            yield ReportFile(file.name, days[file.name], failure=str(answer))


def unreadable_file(name: str, cause: object, target: str | None) -> Finding:
    return Finding(
        "unreadable-file", f"cannot be read: {cause}; what it lists is left out until it can", name, target
    )


def unreadable_lines(name: str, lines: list[BadLine], target: str | None) -> list[Finding]:
    """A finding for each line, up to a number: a file of another kind would give millions."""
    messages = [f"{line}; correct that line" for line in lines[:_BAD_LINES_SHOWN]]
    if rest := lines[_BAD_LINES_SHOWN:]:
        messages.append(f"{len(rest):,} more lines cannot be read, from line {rest[0].number} on")
    return [Finding("unreadable-line", message, name, target) for message in messages]
