"""Lists a target's MEFs, and reads its meta files and reports, into the inventory."""

from collections.abc import Iterator
from datetime import date

from mefpub.audit.archived import archived_findings, from_start_on
from mefpub.audit.files import ListFile, find_metas, read_metas, read_reports
from mefpub.formats.findings import Finding
from mefpub.formats.names import MEF_PREFIX, MefName, MetaName, ReportName
from mefpub.formats.ranges import GtcRange
from mefpub.report.files import parse_report, scan_with_folders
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
            self._inventory.add_lines(meta, file.mtime)
            yield from meta.findings(target.name) or _wrong_range(meta, target.name)
        yield from read_reports(target, self._add_reports)

    def list_mefs(self) -> None:
        self._inventory.add_mefs(self._mefs())

    def _mefs(self) -> Iterator[tuple[str, FileInfo]]:
        fs, layout = self._target.filesystem, self._target.layout
        for file in self._place.shown(scan_with_folders(fs, layout, (MEF_PREFIX,), ())):
            if (name := layout.mef_name(file.name)) and MefName.parse(name):
                yield name, file
            elif layout.current.done_file and file.name.isascii():
                self._inventory.add_file(file.name)

    def _add_reports(self, reports: Iterator[ListFile]) -> list[Finding]:
        self._inventory.forget_reports()
        self.reports.clear()
        findings, archived = [], []
        lowest: dict[date, int] = {}
        for report in reports:
            name = parse_report(self._target.layout, report.name)
            assert name
            self.reports[report.name] = name
            if report.archived:
                archived.append(report)
                self.archived_days.add(str(name.day))
                continue
            self._inventory.add_lines(report)
            findings += report.findings(self._target.name)
            if report.columns.names:
                low = min(report.columns.min_gtcs)
                lowest[name.day] = min(low, lowest.get(name.day, low))
        needed = from_start_on(archived, lowest, self._target.settings.start_gtc)
        return findings + archived_findings(needed, self._target.name)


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
