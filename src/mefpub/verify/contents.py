"""Lists a target's MEFs, and reads its meta files and reports, into the inventory."""

from collections.abc import Iterator
from datetime import date

from mefpub.audit.archived import archived_findings, from_start_on
from mefpub.audit.files import (
    ListFile,
    Unparsed,
    bad_line_findings,
    bad_line_messages,
    find_metas,
    parse_report as parse_list,
    read_metas,
    read_unparsed,
)
from mefpub.audit.period import ALL_DAYS
from mefpub.formats.findings import Finding
from mefpub.formats.lines import BadLine
from mefpub.formats.names import MEF_PREFIX, MefName, MetaName, ReportName
from mefpub.formats.ranges import GtcRange
from mefpub.report.files import parse_report, scan_with_folders
from mefpub.report.summaries import lines_in
from mefpub.storage.filesystem import FileInfo
from mefpub.storage.mef_place import MefPlace
from mefpub.verify.inventory import Inventory


class Contents:
    def __init__(self, place: MefPlace, inventory: Inventory) -> None:
        self._place, self._target, self._inventory = place, place.target, inventory
        self.reports: dict[str, ReportName] = {}
        self.archived_days: set[str] = set()
        self.meta_files = 0

    def read(self) -> Iterator[Finding]:
        """MEFs, then meta files, then reports, so that a publisher at work makes no false orphan.

        A meta file comes before its MEFs, and goes only once a report lists them.
        """
        target, fs = self._target, self._target.control.filesystem
        self.list_mefs()
        for file, meta in read_metas(fs, find_metas(fs)):
            self.meta_files += 1
            self._inventory.add_lines(meta.name, meta.columns.names, meta.columns.events, file.mtime)
            yield from meta.findings(target.name) or _wrong_range(meta, target.name)
        yield from read_unparsed(target, self._add_reports, None, ALL_DAYS)

    def list_mefs(self) -> None:
        self._inventory.add_mefs(self._mefs())

    def _mefs(self) -> Iterator[tuple[str, FileInfo]]:
        fs, layout = self._target.filesystem, self._target.layout
        for file in self._place.shown(scan_with_folders(fs, layout, (MEF_PREFIX,), ())):
            if (name := layout.mef_name(file.name)) and MefName.parse(name):
                yield name, file
            elif layout.current.done_file and file.name.isascii():
                self._inventory.add_file(file.name)

    def _add_reports(self, reports: Iterator[Unparsed]) -> list[Finding]:
        self._inventory.forget_reports()
        self.reports.clear()
        findings, archived = [], []
        lowest: dict[date, int] = {}
        for report in reports:
            name = parse_report(self._target.layout, report.name)
            assert name
            self.reports[report.name] = name
            if isinstance(report.content, bytes):
                bad_lines = self._add_lines(report.name, report.content, name.day, lowest)
                findings += bad_line_findings(bad_line_messages(bad_lines), report.name, self._target.name)
            elif (unread := parse_list(self._target, report)).archived:
                archived.append(unread)
                self.archived_days.add(str(name.day))
            else:
                findings += unread.findings(self._target.name)
            # Else it would stay in memory beside the next one.
            del report
        needed = from_start_on(archived, lowest, self._target.settings.start_gtc)
        return findings + archived_findings(needed, self._target.name)

    def _add_lines(self, file: str, content: bytes, day: date, lowest: dict[date, int]) -> Iterator[BadLine]:
        """A block at a time, noting the day's `lowest` GTC."""
        for part in lines_in(content):
            if isinstance(part, BadLine):
                yield part
                continue
            self._inventory.add_lines(file, part.names, part.events)
            low = min(part.min_gtcs)
            lowest[day] = min(low, lowest.get(day, low))


def _wrong_range(meta: ListFile, target: str) -> Iterator[Finding]:
    name, columns = MetaName.parse(meta.name), meta.columns
    spanned = GtcRange(min(columns.min_gtcs), max(columns.max_gtcs)) if columns.names else None
    if name and spanned != name.gtcs:
        lines = f"its lines cover {spanned}" if spanned else "it has no lines"
        otherwise = f"rename it to {MetaName.of(name.time, spanned)}" if spanned else "remove it"
        message = (
            f"its name gives the GTCs {name.gtcs}, but {lines}; it was cut short or edited, so restore "
            f"it with its mtime, or without a backup {otherwise}"
        )
        yield Finding("meta-range", message, meta.name, target)
