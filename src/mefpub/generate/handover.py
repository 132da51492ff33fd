"""Hands MEFs over to the spool, and keeps the state of `generate`."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from mefpub.errors import StateError
from mefpub.formats.lines import Entry
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.consumption import Consumption, file_key, load, state_files, state_lock
from mefpub.generate.cutter import StagedMef
from mefpub.generate.fingerprints import thinned
from mefpub.ledger.owner import claim_state, require_own_state
from mefpub.system import disk
from mefpub.tree.files import EventFile
from mefpub.tree.runs import (
    touches,
)
from mefpub.tree.store import EventStore

log = logging.getLogger(__name__)

_STEM = ".mefpub-generate-"
# MEFs share the syncs of the state, and none waits longer than this for its turn.
_GROUP_SECONDS = 0.25


class Handover:
    """A publisher may take a MEF away the moment that it appears, so its absence proves nothing.

    The hidden file decides: once the state names it, it is either still there or was handed over.
    """

    def __init__(self, store: EventStore) -> None:
        self._spool, self._clock = store.config.require_spool(), store.clock
        self._files = state_files(store.config)
        state, self._is_saved = load(self._files)
        self.is_new = state is None
        self.state = state or Consumption()
        self.consumed = GtcSet(self.state.consumed)
        self.made: list[Entry] = []
        self.taken_whole: list[EventFile] = []
        """Files that all their GTCs are being read from, so that they need no comparing later."""
        self._staged: list[StagedMef] = []
        self._committed_at = self._clock.monotonic()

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

    def prepare_spool(self) -> Path | None:
        """Remove the hidden files of an interrupted run, and give the stem for new ones."""
        disk.remove_drafts(self._spool, _STEM)
        return self._spool / _STEM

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
        committing = {mef.path.name: str(mef.entry.mef) for mef in staged if mef.path}
        if committing:
            # After a power cut, a hidden name that had not reached the disk would pass for handed over.
            disk.sync_folder(self._spool)
        started = (file for file in self.taken_whole if touches(self.consumed, file.gtcs))
        self.update(
            consumed=tuple(self.consumed),
            committing=committing,
            pause=None,
            fingerprints=thinned([*self.state.fingerprints, *(f for m in staged for f in m.fingerprints)]),
            verdicts=self.state.verdicts | dict.fromkeys(map(file_key, started), "same"),
        )
        self._hand_over()
        self.made += [mef.entry for mef in staged]
        self._committed_at = self._clock.monotonic()

    def _hand_over(self) -> None:
        for hidden, name in self.state.committing.items():
            if _exists(self._spool / hidden):
                os.rename(self._spool / hidden, self._spool / name)
                log.info("made %s", name)
        if self.state.committing:
            disk.sync_folder(self._spool)
            self.update(committing={})

    def _save(self) -> None:
        for path in self._files:
            disk.replace_file(path, json.encode(self.state) + b"\n")


class _DryRunHandover(Handover):
    """Its state changes only in memory, and its MEFs have no files."""

    def _nothing(self) -> None:
        pass

    prepare_spool = _hand_over = _save = _nothing


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, this takes no other error for absence."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return False
    return True


@contextmanager
def open_handover(store: EventStore) -> Iterator[Handover]:
    config = store.config
    require_own_state(config)
    if store.dry_run:
        yield _DryRunHandover(store)
        return
    spool, files = config.require_spool(), state_files(config)
    if not spool.is_dir() and load(files)[0]:
        raise StateError(f"{spool}: the spool is gone; mount it again, or make it anew if it is lost")
    disk.make_folder(spool)
    with ExitStack() as locks:
        for file in files:
            disk.make_folder(file.parent)
            locks.enter_context(state_lock(file))
        claim_state(config)
        handover = Handover(store)
        handover.resume()
        yield handover
