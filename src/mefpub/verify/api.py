"""Holds a target's reports, meta files and MEFs against each other."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from mefpub.audit.period import whole_number
from mefpub.audit.reports import (
    ReportFile,
    archived_findings,
    from_start_on,
    scan_reports,
    unreadable_file,
    unreadable_lines,
)
from mefpub.backend import Content, FileInfo
from mefpub.config.settings import EventSettings
from mefpub.errors import DamagedFileError
from mefpub.events.counter import EventCounter
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Columns, read_columns
from mefpub.formats.names import MEF_PREFIX, META_PREFIX, MefName, MetaName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.report.files import read_lists, report_name
from mefpub.storage.lease_record import target_zone
from mefpub.storage.target import Target
from mefpub.storage.target_time import Calendar
from mefpub.verify.cluster import require_dask
from mefpub.verify.comparison import Judge
from mefpub.verify.deep import DeepRun
from mefpub.verify.in_flight import Activity
from mefpub.verify.inventory import Inventory, Record, temporary_inventory

# One wrong setting can give a finding for each of a million MEFs.
MOST_FINDINGS = 1000
_STAT_FILES = 1000


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What a target holds, and where its files disagree."""

    target: str
    reports: int
    meta_files: int
    mefs: int
    in_flight: int
    """MEFs of a batch that a publisher is still working on. They are no findings."""
    deep: bool
    recounted: int
    """MEFs whose events were counted, with the `resumed` ones."""
    resumed: int
    """MEFs whose counts came from the checkpoint."""
    events: int | None
    """The events in the recounted MEFs. None unless `deep`."""
    finding_counts: Mapping[str, int]
    """By kind. `findings` has only the first 1,000 of each."""
    findings: tuple[Finding, ...]


def verify_target(
    target: Target,
    *,
    deep: bool = False,
    events: EventSettings | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Verification:
    """Verify a target, writing nothing to it.

    With `deep`, each MEF is also read and counted by the rule `events`: on `workers` processes (by
    default one for each core), or on the Dask cluster at `scheduler`. An interrupted run goes on
    from the file `checkpoint`, and a finished one removes it. `progress` hears of (done, total) MEFs.
    """
    rule = events or EventSettings()
    if deep:
        workers = None if workers is None else whole_number("workers", workers, least=1)
        _check_deep(target, rule, scheduler)
    zone, activity = target_zone(target), Activity(target)
    with temporary_inventory() as inventory:
        survey = _Survey(target, inventory)
        survey.take()
        busy = activity.busy_since()
        run = DeepRun(target, inventory, rule, survey.findings.add, progress)
        if deep:
            run.run(None if checkpoint is None else Path(checkpoint), workers, scheduler)
        judge = Judge(
            target=target.name,
            drained=activity.is_drained,
            calendar=Calendar(zone, target.clock.time(), False, activity.former_zones),
            epochs=survey.epochs,
            excused=target.settings.excused,
            start_gtc=target.settings.start_gtc,
            reported=functools.cache(lambda: _gtcs_of(inventory.reported())),
            busy_since=busy,
            complete=survey.complete,
            deep=deep,
        )
        in_flight = 0
        for record in _with_latecomers(target, inventory.records()):
            in_flight += judge.in_flight(record)
            survey.findings.extend(judge.findings(record))
        mefs, _ = inventory.mef_totals()
    findings = survey.findings.kept()
    target.plugins.announce(findings)
    return Verification(
        target=target.name,
        reports=len(survey.epochs),
        meta_files=survey.meta_files,
        mefs=mefs,
        in_flight=in_flight,
        deep=deep,
        recounted=run.recounted,
        resumed=run.resumed,
        events=run.events if deep else None,
        finding_counts=dict(sorted(survey.findings.counts.items())),
        findings=findings,
    )


def _check_deep(target: Target, rule: EventSettings, scheduler: str | None) -> None:
    """Mistakes are told before the listing, which may take long."""
    EventCounter(rule, target.plugins)
    if scheduler is not None:
        require_dask()


def _gtcs_of(names: Iterable[str]) -> GtcSet:
    return GtcSet(mef.gtcs for mef in map(MefName.parse, names) if mef)


def _with_latecomers(target: Target, records: Iterable[Record]) -> Iterator[Record]:
    """A reported MEF that the listing lacks may have come since, so it is looked for once more."""
    absent: list[Record] = []

    def looked_for() -> list[Record]:
        infos = target.stat([record.name for record in absent])
        return [
            replace(record, size=info.size) if info and not info.is_folder else record
            for record, info in zip(absent, infos, strict=True)
        ]

    for record in records:
        if record.size is not None or not record.reports or target.settings.drained:
            yield record
            continue
        absent.append(record)
        if len(absent) == _STAT_FILES:
            yield from looked_for()
            absent.clear()
    yield from looked_for()


class _Findings:
    """Counts every finding, and keeps the first of each kind."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._kept: list[Finding] = []

    def add(self, finding: Finding) -> None:
        self.counts[finding.kind] += 1
        if self.counts[finding.kind] <= MOST_FINDINGS:
            self._kept.append(finding)

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add(finding)

    def kept(self) -> tuple[Finding, ...]:
        return tuple(sorted(self._kept, key=lambda finding: (finding.kind, finding.file or "")))


class _Survey:
    """Fills the inventory."""

    def __init__(self, target: Target, inventory: Inventory) -> None:
        self._target, self._inventory = target, inventory
        self.findings = _Findings()
        self.epochs: dict[str, int] = {}
        self.meta_files = 0

    @property
    def complete(self) -> bool:
        return not self.findings.counts["unreadable-file"]

    def take(self) -> None:
        """MEFs, then meta files, then reports, so that a publisher at work makes no false orphan.

        A meta file comes before its MEFs, and goes only once a report lists them.
        """
        self._target.scan(self._take_mefs, prefixes=(MEF_PREFIX,))
        files = self._target.files(prefixes=(META_PREFIX,))
        metas = (file for file in files if not file.is_folder and MetaName.parse(file.name))
        for file, answer in read_lists(self._target, metas):
            self.meta_files += answer is not None
            if isinstance(answer, Content):
                self._take_meta(file, answer.data)
            elif answer is not None:
                self.findings.add(unreadable_file(file.name, answer, self._target.name))
        self.findings.extend(scan_reports(self._target, self._take_reports))

    def _take_mefs(self, files: Iterator[FileInfo]) -> None:
        self._inventory.set_mefs(file for file in files if not file.is_folder and MefName.parse(file.name))

    def _take_meta(self, file: FileInfo, data: bytes) -> None:
        columns, findings = self._read(file.name, data)
        self._inventory.add_meta(file, columns)
        self.findings.extend(findings)
        name = MetaName.parse(file.name)
        spanned = GtcRange(min(columns.min_gtcs), max(columns.max_gtcs)) if columns.names else None
        if name and not findings and spanned != name.gtcs:
            lines = f"its lines cover {spanned}" if spanned else "it has no lines"
            otherwise = f"rename it to {MetaName.of(name.time, spanned)}" if spanned else "remove it"
            message = (
                f"its name gives the GTCs {name.gtcs}, but {lines}; it was cut short or edited, so restore "
                f"it with its mtime, or without a backup {otherwise}"
            )
            self.findings.add(Finding("meta-range", message, file.name, self._target.name))

    def _take_reports(self, reports: Iterator[ReportFile]) -> list[Finding]:
        self._inventory.forget_reports()
        self.epochs.clear()
        found, archived = [], []
        days: list[date] = []
        lowest: list[int] = []
        for report in reports:
            name = report_name(self._target, report.name)
            assert name
            self.epochs[report.name] = name.epoch
            if report.archived:
                archived.append(report)
                continue
            if report.failure is not None:
                found.append(unreadable_file(report.name, report.failure, self._target.name))
                continue
            columns, findings = self._read(report.name, report.data)
            self._inventory.add_report(report.name, name.day, columns)
            found += findings
            if columns.names:
                days.append(name.day)
                lowest.append(min(columns.min_gtcs))
        start = self._target.settings.start_gtc
        needed = from_start_on(archived, min(days, default=None), min(lowest, default=None), start)
        return found + archived_findings(needed, self._target.name)

    def _read(self, name: str, data: bytes) -> tuple[Columns, list[Finding]]:
        try:
            columns = read_columns(data)
        except DamagedFileError as error:
            return Columns(), [unreadable_file(name, error, self._target.name)]
        return columns, unreadable_lines(name, columns.bad_lines, self._target.name)
