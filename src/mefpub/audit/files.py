"""Reads a target's reports and meta files, while a publisher may be closing or replacing one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple, Self, TypeVar

from mefpub.audit.period import ALL_DAYS, Period
from mefpub.errors import DamagedFileError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Columns, read_columns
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
        lines = self.columns.bad_lines
        messages = [f"{line}; correct that line" for line in lines[:_BAD_LINES_SHOWN]]
        if rest := lines[_BAD_LINES_SHOWN:]:
            messages += [
                f"{len(rest):,} more lines cannot be read, from line {rest[0].number} on; correct them"
            ]
        return [Finding("unreadable-line", message, self.name, target) for message in messages]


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


def read_reports(
    target: Target, consume: Callable[[Iterator[ListFile]], Answer], listed: Reports | None = None
) -> Answer:
    """Give the reports to `consume` by day, and from the start again if one vanishes under it.

    A caller that has just `listed` them saves the first listing.
    """
    needed_from = oldest_needed(target.clock.time(), target.settings.meta_retention)

    def parsed(file: Unparsed) -> ListFile:
        report = ListFile.parse(*file)
        report.archived = isinstance(file.content, Exception) and is_archived_report(
            file.name, file.content, needed_from
        )
        return report

    return read_unparsed(target, lambda files: consume(map(parsed, files)), listed, ALL_DAYS)


def read_unparsed(
    target: Target, consume: Callable[[Iterator[Unparsed]], Answer], listed: Reports | None, period: Period
) -> Answer:
    """The same, with the bytes of a period's reports."""
    budget, listings = RetryBudget(_RETRIES, target.clock, first_pause=_FIRST_PAUSE), iter([listed])
    return budget.run(lambda: consume(_contents(target, next(listings, None), period)), on=_VanishedError)


def _contents(target: Target, listed: Reports | None, period: Period) -> Iterator[Unparsed]:
    fs = target.control.filesystem
    reports = find_reports(fs, target.layout) if listed is None else sorted(listed, key=lambda pair: pair[0])
    days = {file: name.day for name, file in reports if name.day in period}
    for file, content in read_files(fs, days):
        if isinstance(content, FileNotFoundError):
            raise _VanishedError(
                f"{target.name}: {file.name}: is listed, but gone each time that it is read; run again"
            )
        yield Unparsed(file.name, content, days[file])
