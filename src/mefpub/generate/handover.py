"""Hands MEFs over to the spool, and keeps the state of `generate`."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.lines import Entry
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate import consumption
from mefpub.generate.consumption import Consumption, file_key
from mefpub.generate.cutter import StagedMef
from mefpub.generate.fingerprints import thinned
from mefpub.ledger.owner import require_own_state
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.system.locks import local_lock
from mefpub.tree.listing import TreeFile
from mefpub.tree.reader import touches

log = logging.getLogger(__name__)

_STEM = ".mefpub-generate-"
# MEFs share the syncs of the state, and none waits longer than this for its turn.
_GROUP_SECONDS = 0.25


class Handover:
    """A publisher may take a MEF away the moment that it appears, so its absence proves nothing.

    The hidden file decides: once the state names it, it is either still there or was handed over.
    """

    def __init__(self, config: Config, clock: Clock, dry_run: bool) -> None:
        self._path = config.require_spool()
        self._files = consumption.state_files(config)
        self._clock = clock
        self._dry_run = dry_run
        state, self._is_saved = consumption.load(self._files)
        self.is_new = state is None
        self.state = state or Consumption()
        self.consumed = GtcSet(self.state.consumed)
        self.stem = None if dry_run else self._path / _STEM
        self.delivered: list[Entry] = []
        self.taken_whole: list[TreeFile] = []
        """Files that all their GTCs are being read from, so that they need no comparing later."""
        self._staged: list[StagedMef] = []
        self._committed_at = clock.monotonic()

    def resume(self) -> None:
        if not (self._is_saved or self.is_new):
            # Both copies must know of a MEF before it appears, since either may be the one that survives.
            self._save()
        self._hand_over()

    def update(self, **changes: object) -> None:
        state = replace(self.state, **changes)
        if state != self.state:
            self.state = state
            self._save()

    def adopt(self, learnt: Iterable[GtcRange], billed: Iterable[GtcRange]) -> None:
        """Skip from now on what the targets have, and what another instance has billed."""
        foreign = [part for gtcs in billed for part in self.consumed.missing(gtcs)]
        self.consumed = GtcSet([*self.consumed, *learnt, *foreign])
        self.state = replace(
            self.state, consumed=tuple(self.consumed), billed=tuple(GtcSet([*self.state.billed, *foreign]))
        )
        self._save()

    def clear_drafts(self) -> None:
        if not self._dry_run:
            disk.remove_drafts(self._path, _STEM)

    def add(self, mef: StagedMef) -> None:
        self._staged.append(mef)
        if self._clock.monotonic() - self._committed_at >= _GROUP_SECONDS:
            self.commit()

    def commit(self) -> None:
        staged, self._staged = self._staged, []
        if not staged:
            return
        for mef in staged:
            self.consumed.add(mef.entry.mef.gtcs)
        if not self._dry_run:
            # After a power cut, a hidden name that had not reached the disk would pass for handed over.
            disk.sync_folder(self._path)
        begun = (file for file in self.taken_whole if touches(self.consumed, file.gtcs))
        self.update(
            consumed=tuple(self.consumed),
            committing={mef.path.name: str(mef.entry.mef) for mef in staged if mef.path},
            pause=None,
            fingerprints=thinned(
                [*self.state.fingerprints, *(f for mef in staged for f in mef.fingerprints)]
            ),
            verdicts=self.state.verdicts | dict.fromkeys(map(file_key, begun), "same"),
        )
        self._hand_over()
        self.delivered += [mef.entry for mef in staged]
        self._committed_at = self._clock.monotonic()

    def _hand_over(self) -> None:
        if self._dry_run:
            return
        for hidden, name in self.state.committing.items():
            if _exists(self._path / hidden):
                os.rename(self._path / hidden, self._path / name)
                log.info("made %s", name)
        if self.state.committing:
            disk.sync_folder(self._path)
            self.update(committing={})

    def _save(self) -> None:
        if not self._dry_run:
            consumption.save(self._files, self.state)


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, this takes no other error for absence."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return False
    return True


@contextmanager
def open_handover(config: Config, clock: Clock, dry_run: bool) -> Iterator[Handover]:
    require_own_state(config)
    if dry_run:
        yield Handover(config, clock, dry_run)
        return
    path, files = config.require_spool(), consumption.state_files(config)
    if not path.is_dir() and consumption.load(files)[0]:
        raise StateError(f"{path}: the spool is gone; mount it again, or make it anew if it is lost")
    disk.make_folder(path)
    with ExitStack() as locks:
        for file in files:
            disk.make_folder(file.parent)
            busy = f"{file.parent}: another `mefpub generate` is running"
            locks.enter_context(local_lock(file.with_suffix(".lock"), busy))
        require_own_state(config, claim=True)
        handover = Handover(config, clock, dry_run)
        handover.resume()
        yield handover
