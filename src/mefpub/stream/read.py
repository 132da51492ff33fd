"""`stream read`, and which GTCs of a range the event files have."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mefpub.backend import Transaction
from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.registry.plugins import Registry
from mefpub.system.clock import Clock
from mefpub.tree.reader import pieces_of
from mefpub.tree.runs import EVERY_GTC, all_but, gtcs_of
from mefpub.tree.store import list_files, open_store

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
    done = GtcSet(all_but([gtcs]))
    with open_store(config, plugins, clock) as store, store.reader() as reader:
        while follow and not store.root.exists() and not stop():
            store.clock.sleep(_POLL)
        files, failures = list_files([store.require_own(), *store.archives], done)
        at, logged = None, 0
        while True:
            for run in reader.read(files, list(done)):
                if at is not None and run[0].gtc > at:
                    log.warning("the GTCs %s are in no readable file", GtcRange(at, run[0].gtc - 1))
                at = max(at or 0, run[-1].gtc + 1)
                done.add(gtcs_of(run))
                yield from run
            if not follow or stop() or any(file.gtcs.max_gtc >= gtcs.max_gtc for file in files):
                break
            for finding in reader.findings[logged:]:
                log.warning("%s", finding)
            logged = len(reader.findings)
            store.clock.sleep(_POLL)
            files = store.own.list(lambda folder: not done.covers(folder.gtcs)).files
    if (failures := [*failures, *reader.failures]) and not done.covers(gtcs):
        raise failures[0]
    if reader.findings:
        raise DamagedFileError("; ".join(map(str, reader.findings[:10])))


class Located(NamedTuple):
    present: tuple[GtcRange, ...]
    unreachable: tuple[str, ...]
    """Why a tree could not be listed. It may have more."""


def locate_gtcs(config: Config, gtcs: GtcRange, *, plugins: Registry | None = None) -> Located:
    """Which parts of a range the event files of all trees still have, going by names alone."""
    skip = GtcSet(all_but([gtcs]))
    with open_store(config, plugins) as store:
        files, failures = list_files([store.own, *store.others], skip)
    return Located(tuple(GtcSet(piece.gtcs for piece in pieces_of(files, skip))), tuple(map(str, failures)))
