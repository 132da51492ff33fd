"""Reads a target's reports and meta files, while a publisher may be closing or replacing one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from itertools import islice, starmap
from typing import NamedTuple, Self, TypeVar

from mefpub.audit.period import Period
from mefpub.errors import DamagedFileError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import BadLine, Columns, read_columns
from mefpub.formats.names import META_PREFIX, MetaName, ReportName
from mefpub.report.files import FIX_LIST, find_reports, read_files
from mefpub.report.history import is_archived_report, oldest_needed
from mefpub.storage.filesystem import FileInfo, TargetFileSystem
from mefpub.storage.target import Target
from mefpub.system.retry import RetryBudget

Answer = TypeVar("Answer")
Reports = Iterable[tuple[ReportName, FileInfo]]

# A publisher replaces a report in a moment.
_RETRIES, _FIRST_PAUSE = 5, 0.025
# A file of another kind would have millions.
_BAD_LINES_SHOWN = 100


@dataclass(slots=True)
class ListFile:
    """A report or a meta file, with its lines, or in `failure` why it could not be read."""

    name: str
    day: date | None = None
    """Of a report whose name has a date."""
    columns: Columns = field(default_factory=Columns)
    failure: str | None = None
    archived: bool = False
    """It is an old closed report that the store will not give."""

    @classmethod
    def parse(cls, name: str, content: bytes | Exception, day: date | None = None) -> Self:
        try:
            if isinstance(content, bytes):
                return cls(name, day, read_columns(content))
        except DamagedFileError as error:
            content = error
        return cls(name, day, failure=getattr(content, "strerror", None) or str(content))

    def findings(self, target: str | None) -> list[Finding]:
        if self.failure is not None:
            message = f"cannot be read, so what it lists is left out: {self.failure}; {FIX_LIST}"
            return [Finding("unreadable-file", message, self.name, target)]
        return bad_line_findings(bad_line_messages(self.columns.bad_lines), self.name, target)


def bad_line_messages(lines: Iterable[BadLine]) -> list[str]:
    rest = iter(lines)
    messages = [f"{line}; correct that line" for line in islice(rest, _BAD_LINES_SHOWN)]
    if first := next(rest, None):
        more = 1 + sum(1 for _ in rest)
        messages += [f"{more:,} more lines cannot be read, from line {first.number} on; correct them"]
    return messages


def bad_line_findings(messages: Iterable[str], name: str, target: str | None) -> list[Finding]:
    return [Finding("unreadable-line", message, name, target) for message in messages]


def find_metas(fs: TargetFileSystem) -> list[FileInfo]:
    files = {file.name: file for file in fs.scan(prefixes=(META_PREFIX,)) if not file.is_folder}
    return [file for name, file in files.items() if MetaName.parse(name)]


def read_metas(fs: TargetFileSystem, files: Iterable[FileInfo]) -> Iterator[tuple[FileInfo, ListFile]]:
    """Those that have not been purged since they were listed."""
    for file, content in read_files(fs, files):
        if not isinstance(content, FileNotFoundError):
            yield file, ListFile.parse(file.name, content)


class _VanishedError(TargetError):
    pass


class Unparsed(NamedTuple):
    name: str
    content: bytes | Exception
    day: date


def parse_report(target: Target, file: Unparsed) -> ListFile:
    report = ListFile.parse(*file)
    if isinstance(file.content, Exception):
        needed_from = oldest_needed(target.clock.time(), target.settings.meta_retention)
        report.archived = is_archived_report(file.name, file.content, needed_from)
    return report


def read_unparsed(
    target: Target, consume: Callable[[Iterator[Unparsed]], Answer], listed: Reports | None, period: Period
) -> Answer:
    """Give a period's reports to `consume` by day, and from the start again if one vanishes under it.

    A caller that has just `listed` them saves the first listing.
    """

    def read(days: dict[FileInfo, date]) -> Answer:
        contents = read_listed(target, (file for file, day in days.items() if day in period))
        return consume(starmap(lambda file, content: Unparsed(file.name, content, days[file]), contents))

    return with_listing(target, read, listed)


def with_listing(
    target: Target, work: Callable[[dict[FileInfo, date]], Answer], listed: Reports | None
) -> Answer:
    """Give `work` the reports and their days in order, and anew if `read_listed` finds one gone."""
    listings = iter([listed])

    def attempt() -> Answer:
        if (reports := next(listings, None)) is None:
            reports = find_reports(target.control.filesystem, target.layout)
        return work({file: name.day for name, file in sorted(reports, key=lambda pair: pair[0])})

    return RetryBudget(_RETRIES, target.clock, first_pause=_FIRST_PAUSE).run(attempt, on=_VanishedError)


def read_listed(target: Target, files: Iterable[FileInfo]) -> Iterator[tuple[FileInfo, bytes | Exception]]:
    for file, content in read_files(target.control.filesystem, files):
        if isinstance(content, FileNotFoundError):
            raise _VanishedError(
                f"{target.name}: {file.name}: is listed, but gone each time that it is read; run again"
            )
        yield file, content
        # Else it would stay in memory beside the next one.
        del content
