"""`stream ls` and `stream check`. They go by names alone, and write nothing."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mefpub.backend.registry import Registry, installed
from mefpub.config.settings import Config, StreamSettings
from mefpub.formats.coverage import Overlap, coverage_of
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.stream.listing import FileState, Listing, TreeFolder, list_tree, span
from mefpub.stream.trees import tree_at
from mefpub.target.clock import Clock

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
    gaps = graded_gaps(listing, config.stream.retention, (clock or Clock()).time())
    expired = GtcSet(listing.expired)
    findings = (
        *(gap_finding(gap, config.stream) for gap in gaps),
        *(
            Finding("overlap", f"the GTCs {overlap.gtcs} are in more than one of {', '.join(overlap.files)}")
            for overlap in coverage.overlaps
        ),
        *(finding for folder in listing.folders for finding in _disagreements(folder, expired)),
        *(
            Finding("misnamed", "is not <prefix>_<time>_<minGtc>_<maxGtc> in its place, and is ignored", path)
            for path in listing.misnamed()
        ),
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


def gap_finding(gap: StreamGap, settings: StreamSettings) -> Finding:
    asking = f"`mefpub stream fill --from {gap.min_gtc} --to {gap.max_gtc}`"
    if gap.grade == "past-retention":
        advice = "past retention; fill them from a transaction log with `mefpub stream fill --log FILE`"
    elif gap.gtcs.width > settings.max_fill:
        advice = f"still fillable but more than max_fill; ask for them with {asking}"
    else:
        advice = "still fillable; run `mefpub stream fill`"
    return Finding("gap", f"the GTCs {gap.gtcs} are missing, {advice}")


def _disagreements(folder: TreeFolder, expired: GtcSet) -> Iterator[Finding]:
    name = folder.name
    if folder.is_incomplete:
        yield Finding("incomplete", "is not wholly copied; `mefpub stream archive` finishes it", str(name))
        return
    for file in folder.files:
        if file.name.prefix not in _FITTING_FILES[name.prefix]:
            yield Finding("mismatch", f"such a file does not belong in a {name.prefix}_ directory", file.path)
    if not _name_fits(folder, expired):
        held = f"its files hold {span(file.gtcs for file in folder.files)}" if folder.files else "it is empty"
        message = f"its name says {name.gtcs} but {held}; look for lost or misplaced files"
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
