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
from mefpub.generate.resets import judge, own_gtcs, side_findings
from mefpub.registry.plugins import Registry
from mefpub.system.clock import Clock
from mefpub.tree.advice import by_log, fill_command
from mefpub.tree.files import FileState, TreeFolder, TreeListing, gtcs_in
from mefpub.tree.runs import (
    all_but,
    only,
    span,
    touches,
)
from mefpub.tree.store import EventStore, list_files, open_store

Grade = Literal["fillable", "past-retention"]

_FOREIGN_GAP = (
    "`mefpub stream check` on the engine that writes or archives this tree says what that one lacks"
)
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
    grade: Grade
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
    with open_store(config, plugins) as store:
        chosen = store.tree_at(tree)
        listing = chosen.list()
    files = (
        StreamFile(file.path, file.state, file.gtcs.min_gtc, file.gtcs.max_gtc, file.size, int(file.mtime))
        for file in listing.files
    )
    return StreamList(chosen.url, tuple(files), tuple(GtcSet(listing.expired)))


def check_stream(
    config: Config,
    tree: str | os.PathLike[str] | None = None,
    *,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> StreamCheck:
    """A tree's gaps, overlaps and names that disagree. See `list_stream` for `tree`."""
    with open_store(config, plugins, clock) as store:
        chosen, root = store.tree_at(tree), config.stream.path
        listing = chosen.list()
        gaps = graded_gaps(store, listing)
        if root and chosen.url == os.path.normpath(root):
            # Named by its path, the engine's tree is still read where it lies.
            files = [file._replace(tree=store.own) for file in listing.files if file.state != "writing"]
            resets, missing = side_findings(root), gap_findings(store, gaps)
            for state in states_in_use(config):
                resets += judge(store, state, files).findings(listing, own_gtcs(state))
        else:
            resets, missing = [], [_gap_finding(gap, f"; {_FOREIGN_GAP}") for gap in gaps]
    coverage, expired = coverage_of((file.path, file.gtcs) for file in listing.files), GtcSet(listing.expired)
    findings = (
        *resets,
        *missing,
        # Two sequences overlap, and the reset's advice parts them.
        *(_overlap(overlap) for overlap in coverage.overlaps if not resets),
        *(finding for folder in listing.folders for finding in _disagreements(folder, expired)),
        *(Finding("misnamed", _MISNAMED, path) for path in listing.misnamed()),
    )
    store.announce(findings)
    ends = coverage.min_gtc, coverage.max_gtc
    return StreamCheck(chosen.url, coverage.files, *ends, gaps, coverage.overlaps, tuple(expired), findings)


def graded_gaps(store: EventStore, listing: TreeListing) -> tuple[StreamGap, ...]:
    """A gap is as old as the file after it, and is forgotten once all files up to that one have expired."""
    if not listing.files:
        return ()
    ending = {file.gtcs.max_gtc: file for file in listing.files}
    beginning = {file.gtcs.min_gtc: file for file in listing.files}
    known, deadline = listing.known(), store.clock.time() - store.config.stream.retention
    gaps = []
    for gtcs in known.missing(span(known)):
        if gtcs.max_gtc + 1 >= listing.files[0].gtcs.min_gtc:
            before, after = ending.get(gtcs.min_gtc - 1), beginning.get(gtcs.max_gtc + 1)
            grade: Grade = "fillable" if after and after.mtime > deadline else "past-retention"
            paths = before.path if before else None, after.path if after else None
            gaps.append(StreamGap(gtcs.min_gtc, gtcs.max_gtc, grade, *paths))
    return tuple(gaps)


def gap_findings(store: EventStore, gaps: Sequence[StreamGap]) -> list[Finding]:
    """Another tree is advised only where the names in one show the GTCs, or where one does not answer."""
    if not gaps:
        return []
    files, failures = list_files(store.others, GtcSet(all_but(gap.gtcs for gap in gaps)))
    elsewhere, findings = gtcs_in(files), []
    for gap in gaps:
        if not failures and not touches(elsewhere, gap.gtcs):
            advice = f", but in no other tree; {by_log(gap.gtcs)}"
        elif gap.grade == "past-retention":
            advice = f"; ask for them with {fill_command(gap.gtcs)}"
        elif gap.gtcs.width > store.config.stream.max_fill:
            advice = f" but more than max_fill; ask for them with {fill_command(gap.gtcs)}"
        else:
            advice = "; run `mefpub stream fill`"
        findings.append(_gap_finding(gap, advice))
    return findings


def _gap_finding(gap: StreamGap, advice: str) -> Finding:
    grade = "still fillable" if gap.grade == "fillable" else "past retention"
    return Finding("gap", f"the GTCs {gap.gtcs} are missing, {grade}{advice}")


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
        actual, advice = "it is empty", "remove it"
        if folder.files:
            gtcs = span(file.gtcs for file in folder.files)
            actual, advice = (
                f"its files have {gtcs}",
                f"rename it {StreamName.of(name.prefix, name.time, gtcs)}",
            )
        message = f"its name says {name.gtcs} but {actual}; put lost or misplaced files back, or {advice}"
        yield Finding("mismatch", message, str(name))


def _name_fits(folder: TreeFolder, expired: GtcSet) -> bool:
    named, ranges = folder.name.gtcs, [file.gtcs for file in folder.files]
    if folder.name.prefix == "dir":
        # An open directory is renamed after each file has entered it, so its name may lag behind.
        is_rooted = any(gtcs.min_gtc == named.min_gtc for gtcs in ranges)
        return not ranges or (is_rooted and named.max_gtc <= span(ranges).max_gtc)
    known, ends = GtcSet([*expired, *ranges]), map(only, (named.min_gtc, named.max_gtc))
    return span([*ranges, named]) == named and all(map(known.covers, ends))
