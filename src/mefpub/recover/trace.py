"""Follows one GTC from its event file to the reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mefpub.audit.period import whole_number
from mefpub.audit.reports import ReportFile, scan_reports, unreadable_file, unreadable_lines
from mefpub.backend import Content, FileInfo
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, DamagedFileError, MefpubError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import read_columns
from mefpub.formats.names import MEF_PREFIX, META_PREFIX, MefName, MetaName
from mefpub.formats.ranges import MAX_GTC, GtcRange
from mefpub.report.files import read_lists
from mefpub.spool.folder import list_spool
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.stream.trees import Tree, other_trees, own_tree


@dataclass(frozen=True, slots=True)
class TracedEventFile:
    tree: str
    file: str
    state: str
    """As `stream ls` gives it. For `expired`, `file` is empty: the tree only remembers the range."""


@dataclass(frozen=True, slots=True)
class TracedMef:
    """A MEF whose range holds the GTC, and that a target has or names."""

    name: str
    present: bool
    events: int | None
    meta_files: tuple[str, ...]
    reports: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class TargetTrace:
    target: str
    mefs: tuple[TracedMef, ...] = ()
    error: MefpubError | None = None


@dataclass(frozen=True, kw_only=True)
class Trace:
    """Where one GTC is, going by the ranges in names. A stage that is not configured is None."""

    gtc: int
    event_files: tuple[TracedEventFile, ...] | None
    spool: tuple[str, ...] | None
    targets: tuple[TargetTrace, ...]
    errors: tuple[MefpubError, ...]
    """Why a tree or the spool could not be searched."""
    findings: tuple[Finding, ...]


def trace_gtc(config: Config, gtc: int | str, targets: Sequence[Target] | None = None) -> Trace:
    """Find the files that hold `gtc`, writing nothing. A place that fails does not hide the others.

    `targets` are searched in place of the configured ones, and left open.
    """
    gtc = whole_number("a GTC", gtc, least=0)
    if gtc > MAX_GTC:
        raise ConfigError(f"{gtc} is not a GTC; they go from 0 to 2**64")
    searched = list(targets) if targets is not None else configured_targets(config) if config.targets else []
    stream = config.stream
    has_trees = bool(stream.path or stream.archive or stream.fill_from)
    if not (searched or has_trees or config.spool.path):
        raise ConfigError("there is nowhere to look; name a target, or set one in mefpub.toml")
    errors: list[MefpubError] = []
    findings: list[Finding] = []
    try:
        return Trace(
            gtc=gtc,
            event_files=tuple(_in_trees(config, gtc, errors)) if has_trees else None,
            spool=_in_spool(config, gtc, errors),
            targets=tuple(_on_target(target, gtc, findings) for target in searched),
            errors=tuple(errors),
            findings=tuple(findings),
        )
    finally:
        for target in searched if targets is None else ():
            target.close()


def _in_trees(config: Config, gtc: int, errors: list[MefpubError]) -> Iterator[TracedEventFile]:
    with other_trees(config, None, None, None, fill_from=True) as others:
        for tree in [None, *others] if config.stream.path else others:
            try:
                yield from _in_tree(tree or own_tree(config, None), gtc)
            except MefpubError as error:
                errors.append(error)


def _in_tree(tree: Tree, gtc: int) -> list[TracedEventFile]:
    listing = tree.list(lambda folder: gtc in folder.gtcs)
    url = tree.target.url
    found = [TracedEventFile(url, file.path, file.state) for file in listing.files if gtc in file.gtcs]
    if not found and any(gtc in gtcs for gtcs in listing.expired):
        return [TracedEventFile(url, "", "expired")]
    return found


def _in_spool(config: Config, gtc: int, errors: list[MefpubError]) -> tuple[str, ...] | None:
    if config.spool.path is None:
        return None
    try:
        return tuple(sorted(str(file.path) for file in list_spool(config.spool.path) if gtc in file.mef.gtcs))
    except MefpubError as error:
        errors.append(error)
        return ()


@dataclass
class _Mentions:
    """The lines, in files of one kind, whose range holds the GTC."""

    gtc: int
    target: str
    files: dict[str, list[str]] = field(default_factory=dict)
    events: dict[str, int] = field(default_factory=dict)
    unreadable: list[Finding] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)

    def read(self, file: str, data: bytes) -> None:
        try:
            lines = read_columns(data)
        except DamagedFileError as error:
            self.unreadable.append(unreadable_file(file, error, self.target))
            return
        self.doubts += unreadable_lines(file, lines.bad_lines, self.target)
        gtc = self.gtc
        for low, high, events, name in zip(
            lines.min_gtcs, lines.max_gtcs, lines.events, lines.names, strict=True
        ):
            if low <= gtc <= high and file not in self.files.setdefault(name, []):
                self.files[name].append(file)
                if events is not None:
                    self.events[name] = events

    @property
    def findings(self) -> list[Finding]:
        """An unreadable line or an archived report matters only if no other names the GTC."""
        return self.unreadable if self.files else self.unreadable + self.doubts


def _on_target(target: Target, gtc: int, findings: list[Finding]) -> TargetTrace:
    def holding(files: Iterator[FileInfo]) -> list[FileInfo]:
        return [
            file for file in files if not file.is_folder and (gtcs := _range_of(file.name)) and gtc in gtcs
        ]

    kinds = (MEF_PREFIX, META_PREFIX)
    try:
        files = target.scan(holding, prefixes=kinds, brief=kinds)
        metas = _in_metas(target, gtc, [file for file in files if file.name.startswith(META_PREFIX)])
        reports = scan_reports(target, lambda each: _in_reports(target, gtc, each))
    except MefpubError as error:
        return TargetTrace(target.name, error=error)
    target.plugins.announce(found := metas.findings + reports.findings)
    findings += found
    present = {file.name for file in files if file.name.startswith(MEF_PREFIX)}
    mefs = (
        TracedMef(
            name,
            name in present,
            reports.events.get(name, metas.events.get(name)),
            tuple(sorted(metas.files.get(name, ()))),
            tuple(reports.files.get(name, ())),
        )
        for name in sorted({*present, *metas.files, *reports.files})
    )
    return TargetTrace(target.name, tuple(mefs))


def _range_of(name: str) -> GtcRange | None:
    parsed = MefName.parse(name) or MetaName.parse(name)
    return parsed.gtcs if parsed else None


def _in_metas(target: Target, gtc: int, files: list[FileInfo]) -> _Mentions:
    mentions = _Mentions(gtc, target.name)
    for file, answer in read_lists(target, files):
        if isinstance(answer, Content):
            mentions.read(file.name, answer.data)
        elif answer is not None:
            mentions.unreadable.append(unreadable_file(file.name, answer, target.name))
    return mentions


def _in_reports(target: Target, gtc: int, reports: Iterator[ReportFile]) -> _Mentions:
    mentions = _Mentions(gtc, target.name)
    for report in reports:
        if report.failure is None:
            mentions.read(report.name, report.data)
        else:
            findings = mentions.doubts if report.archived else mentions.unreadable
            findings.append(unreadable_file(report.name, report.failure, target.name))
    return mentions
