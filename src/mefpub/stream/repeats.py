"""Compares transactions with those that the tree has, or had, under the same GTCs."""

import functools
import os
from collections.abc import Sequence
from contextlib import suppress

from mefpub.backend import Transaction
from mefpub.config.settings import Config
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import expiry_marker
from mefpub.generate.billed import SKEW
from mefpub.generate.consumption import states_in_use
from mefpub.generate.corrections import Corrections, invalid_events
from mefpub.generate.fingerprints import Fingerprint, overlapping
from mefpub.generate.validity import EventCheck
from mefpub.registry.plugins import Registry
from mefpub.system.clock import Clock
from mefpub.tree.reader import Reader, all_but
from mefpub.tree.record_layout import layouts_of
from mefpub.tree.store import Source, own_tree, sources_in, stream_path


class Repeats:
    """A transaction that differs from an invalid one is its correction, and is stored as that."""

    def __init__(self, config: Config, plugins: Registry | None, clock: Clock, *, dry_run: bool) -> None:
        self.corrected = GtcSet()
        self._config, self._plugins, self._clock, self._dry_run = config, plugins, clock, dry_run
        self._tree = own_tree(config, plugins, required=False)
        self._reader = Reader(layouts_of(config, plugins))
        self._sources: list[Source] = []
        self._listed = GtcSet()
        self._expired = GtcSet()
        self._expired_at = 0.0
        self._causes: dict[int, str] = {}

    @property
    def findings(self) -> list[Finding]:
        """The corrections that are invalid themselves."""
        return invalid_events((GtcRange(gtc, gtc) for gtc in self._causes), self._causes)

    def close(self) -> None:
        self._reader.close()

    def compare(self, transactions: Sequence[Transaction], *, corrects: bool = True) -> dict[int, bool]:
        """By GTC, whether the events are the same. A GTC is left out where that cannot be told."""
        given = {each.gtc: each for each in transactions}
        wanted = GtcSet(GtcRange(gtc, gtc) for gtc in sorted(given))
        if not all(map(self._listed.covers, wanted)):
            self._list()
        answers = {}
        for run in self._reader.read(self._sources, all_but(wanted)):
            for stored in run:
                new = given.pop(stored.gtc)
                answers[new.gtc] = new.events == stored.events or (corrects and self._correct(stored, new))
        if given:
            # Files may have expired since they were listed.
            self._list()
        for new in given.values():
            if self._expired.covers(GtcRange(new.gtc, new.gtc)) and (same := self._was_same(new)) is not None:
                answers[new.gtc] = same
        return answers

    def _list(self) -> None:
        root = stream_path(self._config)
        if root.is_dir():
            listing = self._tree.list()
            self._sources, self._listed = sources_in(self._tree, listing), listing.known()
            self._expired = GtcSet(listing.expired)
            for gtcs in listing.expired:
                with suppress(FileNotFoundError):
                    self._expired_at = max(self._expired_at, os.stat(root / expiry_marker(gtcs)).st_mtime)

    def _was_same(self, new: Transaction) -> bool | None:
        for known in overlapping(self._fingerprints, GtcRange(new.gtc, new.gtc)):
            if (same := known.agrees_with(new)) is not None:
                return same
        # What happened after the last expiry cannot be what expired.
        return False if 0 < self._expired_at < new.time <= self._clock.time() + SKEW else None

    def _correct(self, stored: Transaction, new: Transaction) -> bool:
        if not self._corrections.takes(stored, new):
            return False
        if not self._dry_run:
            self._corrections.add(stored, new)
        if cause := self._corrections.check.fault(new.events):
            self._causes[new.gtc] = cause
        else:
            self._causes.pop(new.gtc, None)
            self.corrected.add(GtcRange(new.gtc, new.gtc))
        return True

    @functools.cached_property
    def _corrections(self) -> Corrections:
        return Corrections(stream_path(self._config), EventCheck(self._config.events, self._plugins))

    @functools.cached_property
    def _fingerprints(self) -> Sequence[Fingerprint]:
        return next((state.fingerprints for state in states_in_use(self._config)), ())
