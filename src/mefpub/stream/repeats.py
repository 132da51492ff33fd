"""Compares transactions with those that the tree has, or had, under the same GTCs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from mefpub.backend import Transaction
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcSet
from mefpub.formats.stream_names import expiry_marker
from mefpub.generate.consumption import states_in_use
from mefpub.generate.corrections import Corrections, invalid_events
from mefpub.generate.fingerprints import ENGINE_SKEW, Fingerprint, overlapping
from mefpub.tree.files import EventFile
from mefpub.tree.runs import all_but, only
from mefpub.tree.store import EventStore


class Repeats:
    def __init__(self, store: EventStore) -> None:
        self.corrected = GtcSet()
        self._store, self._reader = store, store.reader()
        self._files: list[EventFile] = []
        self._listed, self._expired = GtcSet(), GtcSet()
        self._expired_at = 0.0
        self._causes: dict[int, str] = {}

    @property
    def findings(self) -> list[Finding]:
        """The corrections that are invalid themselves."""
        return invalid_events(map(only, self._causes), self._causes)

    def close(self) -> None:
        self._reader.close()

    def compare(self, transactions: Sequence[Transaction]) -> dict[int, bool]:
        """By GTC, whether the events are the same. A GTC is left out where that cannot be told."""
        answers = {new.gtc: new.events == stored.events for stored, new in self._pairs(transactions)}
        if unread := [new for new in transactions if new.gtc not in answers]:
            # Files may have expired since they were listed.
            self._list()
        for new in unread:
            if self._expired.covers(only(new.gtc)) and (same := self._was_same(new)) is not None:
                answers[new.gtc] = same
        return answers

    def correct(self, transactions: Sequence[Transaction]) -> list[int]:
        """Store each one that differs from an invalid one as its correction, and give their GTCs."""
        gtcs = []
        for stored, new in self._pairs(transactions):
            if new.events == stored.events or not self._corrections.accepts(stored, new):
                continue
            gtcs.append(new.gtc)
            if not self._store.dry_run:
                self._corrections.add(stored, new)
            if cause := self._corrections.check.fault(new.events):
                self._causes[new.gtc] = cause
            else:
                self._causes.pop(new.gtc, None)
                self.corrected.add(only(new.gtc))
        return gtcs

    def _pairs(self, transactions: Sequence[Transaction]) -> Iterator[tuple[Transaction, Transaction]]:
        """The stored and the new transaction, for each GTC that the tree can give."""
        given = {each.gtc: each for each in transactions}
        wanted = GtcSet(map(only, sorted(given)))
        if not all(map(self._listed.covers, wanted)):
            self._list()
        for run in self._reader.read(self._files, all_but(wanted)) if given else ():
            yield from ((stored, given[stored.gtc]) for stored in run)

    def _list(self) -> None:
        root = self._store.root
        if root.is_dir():
            listing = self._store.own.list()
            self._files, self._listed, self._expired = listing.files, listing.known(), GtcSet(listing.expired)
            for gtcs in listing.expired:
                with suppress(FileNotFoundError):
                    self._expired_at = max(self._expired_at, os.stat(root / expiry_marker(gtcs)).st_mtime)

    def _was_same(self, new: Transaction) -> bool | None:
        for known in overlapping(self._fingerprints, only(new.gtc)):
            if (same := known.agrees_with(new)) is not None:
                return same
        # What happened after the last expiry cannot be what expired.
        return False if 0 < self._expired_at < new.time <= self._store.clock.time() + ENGINE_SKEW else None

    @cached_property
    def _corrections(self) -> Corrections:
        return Corrections(self._store)

    @cached_property
    def _fingerprints(self) -> Sequence[Fingerprint]:
        return next((state.fingerprints for state in states_in_use(self._store.config)), ())
