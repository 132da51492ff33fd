"""Follows one GTC from its event file to the reports."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mefpub.audit.cache import if_writable
from mefpub.audit.files import read_metas
from mefpub.audit.period import ALL_DAYS
from mefpub.audit.reports import target_reports
from mefpub.audit.summaries import Report
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.formats.findings import Finding
from mefpub.formats.names import MEF_PREFIX, META_PREFIX, MefName, MetaName
from mefpub.formats.ranges import MAX_GTC, GtcRange
from mefpub.overlaps.record import read_trims
from mefpub.report.files import parse_report, scan_with_folders
from mefpub.spool.folder import list_spool
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.tree.files import Tree
from mefpub.tree.store import open_store
from mefpub.verify.arguments import whole_number


@dataclass(frozen=True, slots=True)
class TracedEventFile:
    tree: str
    file: str
    state: str
    """As `stream ls` gives it. For `expired`, `file` is empty: the tree only remembers the range."""


@dataclass(frozen=True, slots=True)
class TracedMef:
    """A MEF whose range contains the GTC, and that a target has or names."""

    name: str
    present: bool
    events: int | None
    meta_files: tuple[str, ...]
    reports: tuple[str, ...]
    path: str | None = None
    """Where it lies on the target, if it is present."""
    trimmed: str | None = None
    """What was dropped from it and why, if it was trimmed."""


@dataclass(frozen=True, slots=True)
class TargetTrace:
    target: str
    mefs: tuple[TracedMef, ...] = ()
    error: MefpubError | None = None
    unchecked: str | None = None
    """Why its MEFs could not be looked for, so that `present` says nothing."""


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
    """Find the files that contain `gtc`, changing none. A place that fails does not hide the others.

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
    cache = if_writable(config.state_folder)
    try:
        return Trace(
            gtc=gtc,
            event_files=tuple(_in_trees(config, gtc, errors)) if has_trees else None,
            spool=_in_spool(config, gtc, errors),
            targets=tuple(_on_target(target, gtc, cache, findings) for target in searched),
            errors=tuple(errors),
            findings=tuple(findings),
        )
    finally:
        for target in searched if targets is None else ():
            target.close()


def _in_trees(config: Config, gtc: int, errors: list[MefpubError]) -> Iterator[TracedEventFile]:
    with open_store(config) as store:
        for tree in [None, *store.others] if config.stream.path else store.others:
            try:
                yield from _in_tree(tree or store.require_own(), gtc)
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


class _Matches:
    """The lines, in files of one kind, whose range contains the GTC."""

    def __init__(self, files: Iterable[Report], gtc: int, target: str) -> None:
        self.files: dict[str, list[str]] = {}
        self.events: dict[str, int] = {}
        self.findings: list[Finding] = []
        doubts: list[Finding] = []
        for each in files:
            file = each.file
            (self.findings if file.failure and not file.archived else doubts).extend(each.findings(target))
            for name, events in _lines_with(each, gtc):
                if file.name not in self.files.setdefault(name, []):
                    self.files[name].append(file.name)
                    if events is not None:
                        self.events[name] = events
        # An unreadable line or an archived report matters only if no other names the GTC.
        if not self.files:
            self.findings += doubts


def _lines_with(report: Report, gtc: int) -> Iterator[tuple[str, int | None]]:
    """A meta file has its lines, and a report only a summary."""
    lines = report.file.columns
    for low, high, events, name in zip(
        lines.min_gtcs, lines.max_gtcs, lines.events, lines.names, strict=True
    ):
        if low <= gtc <= high:
            yield name, events
    for each in report.summary.stretches:
        if each.min_gtc <= gtc <= each.max_gtc:
            yield each.first, None if each.uncounted else each.events


def _on_target(target: Target, gtc: int, cache: Path | None, findings: list[Finding]) -> TargetTrace:
    fs, kinds = target.control.filesystem, (MEF_PREFIX, META_PREFIX)
    present, meta_files, report_files, unchecked = {}, {}, {}, None
    try:
        for file in (each for each in fs.scan(brief=kinds) if not each.is_folder):
            if (mef := MefName.parse(file.name)) and gtc in mef.gtcs and target.control is target:
                present[mef.text] = file.name
            elif (meta := MetaName.parse(file.name)) and gtc in meta.gtcs:
                meta_files[file.name] = file
            elif report := parse_report(target.layout, file.name):
                report_files[file.name] = (report, file)
        # A report that is being replaced may lie in the staging folder.
        listed = None if target.layout.folder else report_files.values()
        metas = _Matches((Report(each) for _, each in read_metas(fs, meta_files.values())), gtc, target.name)
        summaries = target_reports(target, cache, ALL_DAYS, wanted=[GtcRange(gtc, gtc)], listed=listed)
        reports = _Matches(summaries, gtc, target.name)
        # Where every MEF lies plain at the top, the lease has nothing to add.
        if not (present and present.keys() >= {*metas.files, *reports.files}):
            place = MefPlace(target)
            present |= _placed(place, gtc)
            unchecked = place.unseen
        counts = metas.events | reports.events
        trims = read_trims(target.control.filesystem, target.layout, counts)
    except MefpubError as error:
        return TargetTrace(target.name, error=error)
    target.plugins.announce(found := metas.findings + reports.findings)
    findings += found
    mefs = (
        TracedMef(
            name,
            name in present,
            reports.events.get(name, metas.events.get(name)),
            tuple(sorted(metas.files.get(name, ()))),
            tuple(reports.files.get(name, ())),
            present.get(name),
            trims[name].reason if name in trims and trims[name].describes(counts[name]) else None,
        )
        for name in sorted({*present, *metas.files, *reports.files})
    )
    return TargetTrace(target.name, tuple(mefs), unchecked=unchecked)


def _placed(place: MefPlace, gtc: int) -> dict[str, str]:
    """The paths of the MEFs with the GTC, unless the listing of the meta files has had all there are."""
    target, layout = place.target, place.target.layout
    if target.control is target and not any(each.folders or each.encrypted for each in layout.placements):
        return {}
    files = place.shown(scan_with_folders(target.filesystem, layout, (MEF_PREFIX,), (MEF_PREFIX,)))
    mefs = ((MefName.parse(layout.mef_name(file.name) or ""), file.name) for file in files)
    return {mef.text: path for mef, path in mefs if mef and gtc in mef.gtcs}
