"""`stream ls` and `stream check`. They write nothing, and go by names except to find a GTC reset."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from mefpub.config.settings import Config
from mefpub.formats.coverage import Overlap, coverage_of
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import StreamName
from mefpub.generate.consumption import states_in_use
from mefpub.generate.resets import reset_findings
from mefpub.registry.plugins import Registry, installed
from mefpub.storage.target import Target
from mefpub.stream.read import gather
from mefpub.system.clock import Clock
from mefpub.system.disk import disk_errors
from mefpub.tree.advice import by_log, fill_command
from mefpub.tree.listing import FileState, Listing, TreeFolder, list_tree, span
from mefpub.tree.reader import all_but
from mefpub.tree.store import other_trees, own_tree, sources_in, tree_at

_MISNAMED = (
    "is not <prefix>_<time>_<minGtc>_<maxGtc> in its place, and is ignored; "
    "give it such a name, or move it out of the tree"
)
_FITTING_FILES = {"dir": ("evt",), "rdy": ("evt", "sef"), "sef": ("sef",)}


@dataclass(frozen=True)
class StreamFile:
    path: str
    state: FileState
    min_gtc: int
    max_gtc: int
    size: int
    mtime: int


@dataclass(frozen=True)
class StreamList:
    tree: str
    files: tuple[StreamFile, ...]
    expired: tuple[GtcRange, ...]


@dataclass(frozen=True)
class StreamGap:
    min_gtc: int
    max_gtc: int
    grade: Literal["fillable", "past-retention"]
    before: str | None
    """None where the GTCs on that side have expired. Likewise `after`."""
    after: str | None

    @property
    def gtcs(self) -> GtcRange:
        return GtcRange(self.min_gtc, self.max_gtc)


@dataclass(frozen=True)
class StreamCheck:
    tree: str
    files: int
    min_gtc: int | None
    max_gtc: int | None
    gaps: tuple[StreamGap, ...]
    overlaps: tuple[Overlap, ...]
    expired: tuple[GtcRange, ...]
    findings: tuple[Finding, ...]


def list_stream(
    config: Config, tree: str | os.PathLike[str] | None = None, *, plugins: Registry | None = None
) -> StreamList:
    """The event files of the tree at a path or URL, of `"archive"`, or by default of the engine's own."""
    with tree_at(config, tree, plugins) as target:
        listing = list_tree(target)
    files = (
        StreamFile(file.path, file.state, file.gtcs.min_gtc, file.gtcs.max_gtc, file.size, int(file.mtime))
        for file in listing.files
    )
    return StreamList(target.url, tuple(files), tuple(GtcSet(listing.expired)))


def check_stream(
    config: Config,
    tree: str | os.PathLike[str] | None = None,
    *,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> StreamCheck:
    """A tree's gaps, overlaps and names that disagree. See `list_stream` for `tree`."""
    with tree_at(config, tree, plugins) as target:
        listing = list_tree(target)
    coverage = coverage_of((file.path, file.gtcs) for file in listing.files)
    clock = clock or Clock()
    gaps = graded_gaps(listing, config.stream.retention, clock.time())
    expired = GtcSet(listing.expired)
    root, resets = config.stream.path, []
    is_own = root is not None and target.url == os.path.normpath(root)
    if root and is_own:
        with disk_errors(root):
            sources = sources_in(own_tree(config, plugins), listing)
            resets = reset_findings(config, states_in_use(config), listing, sources, plugins, clock)
    findings = (
        *resets,
        *(gap_findings(config, gaps, None, plugins) if is_own else map(_foreign_gap, gaps)),
        # Two sequences overlap, and the reset's advice parts them.
        *(_overlap(overlap) for overlap in coverage.overlaps if not resets),
        *(finding for folder in listing.folders for finding in _disagreements(folder, expired)),
        *(Finding("misnamed", _MISNAMED, path) for path in listing.misnamed()),
    )
    (plugins or installed()).announce(findings)
    return StreamCheck(
        target.url,
        coverage.files,
        coverage.min_gtc,
        coverage.max_gtc,
        gaps,
        coverage.overlaps,
        tuple(expired),
        findings,
    )


def graded_gaps(listing: Listing, retention: float, now: float) -> tuple[StreamGap, ...]:
    """A gap is as old as the file after it, and is forgotten once all files up to that one have expired."""
    if not listing.files:
        return ()
    ending = {file.gtcs.max_gtc: file for file in listing.files}
    beginning = {file.gtcs.min_gtc: file for file in listing.files}
    known = listing.known()
    gaps = []
    for gtcs in known.missing(span(known)):
        if gtcs.max_gtc + 1 >= listing.files[0].gtcs.min_gtc:
            before, after = ending.get(gtcs.min_gtc - 1), beginning.get(gtcs.max_gtc + 1)
            is_young = after is not None and now - after.mtime < retention
            gaps.append(
                StreamGap(
                    gtcs.min_gtc,
                    gtcs.max_gtc,
                    "fillable" if is_young else "past-retention",
                    before.path if before else None,
                    after.path if after else None,
                )
            )
    return tuple(gaps)


def gap_findings(
    config: Config, gaps: Sequence[StreamGap], archive: Target | None, plugins: Registry | None
) -> list[Finding]:
    """Another tree is advised only where the names in one show the GTCs, or where one does not answer."""
    if not gaps:
        return []
    with other_trees(config, archive, plugins, None, fill_from=True) as trees:
        sources, failures = gather(trees, GtcSet(all_but(gap.gtcs for gap in gaps)))
    elsewhere = GtcSet(source.file.gtcs for source in sources)
    findings = []
    for gap in gaps:
        grade = "still fillable" if gap.grade == "fillable" else "past retention"
        if not failures and elsewhere.missing(gap.gtcs) == [gap.gtcs]:
            advice = f"{grade}, but in no other tree; {by_log(gap.gtcs)}"
        elif gap.grade == "past-retention":
            advice = f"{grade}; ask for them with {fill_command(gap.gtcs)}"
        elif gap.gtcs.width > config.stream.max_fill:
            advice = f"{grade} but more than max_fill; ask for them with {fill_command(gap.gtcs)}"
        else:
            advice = f"{grade}; run `mefpub stream fill`"
        findings.append(Finding("gap", f"the GTCs {gap.gtcs} are missing, {advice}"))
    return findings


def _foreign_gap(gap: StreamGap) -> Finding:
    grade = "still fillable" if gap.grade == "fillable" else "past retention"
    advice = "`mefpub stream check` on the engine that writes or archives this tree says what that one lacks"
    return Finding("gap", f"the GTCs {gap.gtcs} are missing, {grade}; {advice}")


def _overlap(overlap: Overlap) -> Finding:
    return Finding(
        "overlap",
        f"the GTCs {overlap.gtcs} are in more than one of {', '.join(overlap.files)}, and are read once; "
        "move a file whose GTCs the others all have out of the tree, or wait until they expire",
    )


def _disagreements(folder: TreeFolder, expired: GtcSet) -> Iterator[Finding]:
    name = folder.name
    if folder.is_incomplete:
        yield Finding("incomplete", "is not wholly copied; `mefpub stream archive` finishes it", str(name))
        return
    for file in folder.files:
        if file.name.prefix not in _FITTING_FILES[name.prefix]:
            fitting = file.name.with_prefix(_FITTING_FILES[name.prefix][0])
            message = f"such a file does not belong in a {name.prefix}_ directory; rename it {fitting}"
            yield Finding("mismatch", message, file.path)
    if not _name_fits(folder, expired):
        held, advice = "it is empty", "remove it"
        if folder.files:
            gtcs = span(file.gtcs for file in folder.files)
            held, advice = (
                f"its files hold {gtcs}",
                f"rename it {StreamName.of(name.prefix, name.time, gtcs)}",
            )
        message = f"its name says {name.gtcs} but {held}; put lost or misplaced files back, or {advice}"
        yield Finding("mismatch", message, str(name))


def _name_fits(folder: TreeFolder, expired: GtcSet) -> bool:
    named, ranges = folder.name.gtcs, [file.gtcs for file in folder.files]
    if folder.name.prefix == "dir":
        # An open directory is renamed after each file has entered it, so its name may lag behind.
        is_rooted = any(gtcs.min_gtc == named.min_gtc for gtcs in ranges)
        return not ranges or (is_rooted and named.max_gtc <= span(ranges).max_gtc)
    ends = (GtcRange(gtc, gtc) for gtc in (named.min_gtc, named.max_gtc))
    return span([*ranges, named]) == named and all(
        expired.covers(end) or any(end.overlaps(gtcs) for gtcs in ranges) for end in ends
    )
