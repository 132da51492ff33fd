"""Reads every report of a target, while a publisher may be closing or replacing one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TypeVar

from mefpub.backend import Content
from mefpub.errors import TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import BadLine
from mefpub.report.files import FIX_LIST, list_reports, read_lists
from mefpub.report.history import is_archived
from mefpub.storage.target import Target

Answer = TypeVar("Answer")

_LISTINGS = 6
_PAUSE = 0.05
_BAD_LINES_SHOWN = 100
_ARCHIVED_SHOWN = 20


@dataclass(frozen=True, slots=True)
class ReportFile:
    """A report's bytes, or in `failure` why there are none. `day` is None if its name gives no date."""

    name: str
    day: date | None
    data: bytes = b""
    failure: str | None = None
    archived: bool = False
    """It is an old closed report that the store will not give."""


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
            archived = is_archived(target, file.name, answer)
            yield ReportFile(file.name, days[file.name], failure=str(answer), archived=archived)


def unreadable_file(name: str, cause: object, target: str | None) -> Finding:
    message = f"cannot be read, so what it lists is left out: {cause}; {FIX_LIST}"
    return Finding("unreadable-file", message, name, target)


def archived_findings(reports: Sequence[ReportFile], target: str | None) -> list[Finding]:
    """For archived reports that a command needs. There may be one for each day of years."""
    advice = "or, to leave its day out, set the target's start_gtc to the first GTC of the later reports"
    findings = [unreadable_file(report.name, report.failure, target) for report in reports[:_ARCHIVED_SHOWN]]
    findings = [replace(each, message=f"{each.message}; {advice}") for each in findings]
    if rest := reports[_ARCHIVED_SHOWN:]:
        message = f"{len(rest):,} more old reports cannot be read, up to {rest[-1].name}; treat them alike"
        findings.append(Finding("unreadable-file", message, None, target))
    return findings


def from_start_on(
    archived: Sequence[ReportFile], first_day: date | None, lowest_gtc: int | None, start_gtc: int | None
) -> list[ReportFile]:
    """The archived reports, without those that lie before `start_gtc`.

    `first_day` and `lowest_gtc` are those of the reports that could be read.
    """
    if first_day is None or lowest_gtc is None or start_gtc is None or start_gtc < lowest_gtc:
        return list(archived)
    return [report for report in archived if report.day and report.day >= first_day]


def unreadable_lines(name: str, lines: list[BadLine], target: str | None) -> list[Finding]:
    """A finding for each line, up to a number: a file of another kind would give millions."""
    messages = [f"{line}; correct that line" for line in lines[:_BAD_LINES_SHOWN]]
    if rest := lines[_BAD_LINES_SHOWN:]:
        messages.append(
            f"{len(rest):,} more lines cannot be read, from line {rest[0].number} on; correct them"
        )
    return [Finding("unreadable-line", message, name, target) for message in messages]
