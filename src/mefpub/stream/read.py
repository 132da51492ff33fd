"""`stream read`, and where the event files hold a range."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mefpub.backend import Transaction
from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError, TargetError
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.registry.plugins import Registry
from mefpub.storage.target import Target
from mefpub.system.clock import Clock
from mefpub.system.disk import disk_errors
from mefpub.tree.listing import FileState
from mefpub.tree.reader import EVERY_GTC, Reader, all_but, gtcs_of
from mefpub.tree.record_layout import layouts_of
from mefpub.tree.store import Source, Tree, other_trees, own_tree, sources_in, stream_path

log = logging.getLogger(__name__)

_POLL = 0.2


def read_stream(
    config: Config,
    gtcs: GtcRange = EVERY_GTC,
    *,
    follow: bool = False,
    stop: Callable[[], bool] = lambda: False,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> Iterator[Transaction]:
    """The stored transactions of a range, in GTC order, from the tree and the archive.

    With `follow` it waits for more, late ones included, until the range's end is passed or `stop`
    returns true. A file that cannot be read is an error only after all the others were read.
    """
    clock = clock or Clock()
    done = GtcSet(all_but([gtcs]))
    with (
        disk_errors(stream_path(config)),
        Reader(layouts_of(config, plugins)) as reader,
        other_trees(config, None, plugins, clock, fill_from=False) as others,
    ):
        while follow and not stream_path(config).exists() and not stop():
            clock.sleep(_POLL)
        own = own_tree(config, plugins)
        sources, failures = gather([own, *others], done)
        at, told = None, 0
        while True:
            for run in reader.read(sources, list(done)):
                if at is not None and run[0].gtc > at:
                    log.warning("the GTCs %s are in no readable file", GtcRange(at, run[0].gtc - 1))
                at = max(at or 0, run[-1].gtc + 1)
                done.add(gtcs_of(run))
                yield from run
            if not follow or stop() or any(each.file.gtcs.max_gtc >= gtcs.max_gtc for each in sources):
                break
            for finding in reader.findings[told:]:
                log.warning("%s", finding)
            told = len(reader.findings)
            clock.sleep(_POLL)
            sources = sources_in(own, own.list(lambda folder: not done.covers(folder.gtcs)))
    if (failures := [*failures, *reader.failures]) and not done.covers(gtcs):
        raise failures[0]
    if reader.findings:
        raise DamagedFileError("; ".join(map(str, reader.findings[:10])))


def gather(trees: Sequence[Tree], skip: GtcSet) -> tuple[list[Source], list[TargetError]]:
    """The files that may hold GTCs outside `skip`, and the trees that did not answer."""
    sources: list[Source] = []
    failures = []
    for tree in trees:
        try:
            sources += sources_in(tree, tree.list(lambda folder: not skip.covers(folder.gtcs)))
        except TargetError as error:
            failures.append(error)
    return sources, failures


@dataclass(frozen=True)
class Holding:
    """An event file, and the part of the asked range that its name covers."""

    tree: str
    file: str
    state: FileState
    gtcs: GtcRange


@dataclass(frozen=True)
class Holdings:
    files: tuple[Holding, ...]
    """Every copy: the engine's tree first, then the archive, then `fill_from`."""
    held: tuple[GtcRange, ...]
    missing: tuple[GtcRange, ...]
    unreachable: tuple[str, ...]
    """Why a tree could not be listed. It may hold some of what is `missing`."""


def locate_gtcs(
    config: Config, gtcs: GtcRange, *, archive: Target | None = None, plugins: Registry | None = None
) -> Holdings:
    """Which parts of a range the event files still hold, going by names alone."""
    with other_trees(config, archive, plugins, None, fill_from=True) as others:
        own = own_tree(config, plugins, required=False)
        sources, failures = gather([own, *others], GtcSet(all_but([gtcs])))
    files = tuple(
        Holding(
            source.tree.target.url,
            source.file.path,
            source.file.state,
            GtcRange(
                max(gtcs.min_gtc, source.file.gtcs.min_gtc), min(gtcs.max_gtc, source.file.gtcs.max_gtc)
            ),
        )
        for source in sources
        if source.file.gtcs.overlaps(gtcs)
    )
    held = GtcSet(file.gtcs for file in files)
    return Holdings(files, tuple(held), tuple(held.missing(gtcs)), tuple(map(str, failures)))
