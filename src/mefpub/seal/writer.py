"""Adds a seal to a target's chain, under the lease."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

from mefpub.backend import FileInfo
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import State
from mefpub.overlaps.record import read_trims
from mefpub.pgp.keys import Key
from mefpub.report.changes import Counts, report_of
from mefpub.report.index import Index
from mefpub.seal.chain import Head
from mefpub.seal.days import Day
from mefpub.seal.digests import find_digests
from mefpub.seal.document import Amendment, FileDigest, Irregularity, Seal, SealedMef, sha256, write_seal
from mefpub.seal.files import SealFiles
from mefpub.seal.names import SealName
from mefpub.seal.sequence import Reasons, gaps_beside, overlaps_of
from mefpub.storage.lease import Lease
from mefpub.storage.target import Target

_KEPT_BACK = (State.DAMAGED, State.IN_DOUBT, State.CONFLICT, State.HELD, State.WAIVED, State.COMMITTING)


@dataclass
class SealWriter:
    target: Target
    lease: Lease
    ledger: Ledger
    index: Index
    spool: Path | None
    files: SealFiles
    head: Head | None

    @property
    def sealed_span(self) -> tuple[date, date] | None:
        """The first and last days of the chain, whether or not their seals are still there."""
        days = [*self.files.last, *([self.head.first_day, self.head.name.day] if self.head else [])]
        return (min(days), max(days)) if days else None

    def last_of(self, day: date) -> SealName | None:
        names = (self.files.last.get(day), self.head.name if self.head else None)
        return max((name for name in names if name and name.day == day), default=None)

    def seal(self, key: Key, day: Day, amendment: Amendment | None = None) -> Seal:
        from mefpub.pgp.signatures import MAX_SIGNATURE_BYTES, sign_detached

        seal = self._statement(day, amendment)
        data, name, fs = write_seal(seal), seal.name, self.target.control.writable_filesystem
        signature = sign_detached(key, data)
        # The signature goes first. So no seal ever shows without one, and nothing that was read from the
        # target is signed after a crash. A signature that a crash left alone is replaced.
        if name in self.files.signatures:
            fs.cat([name.signature], on_error="return", limit=MAX_SIGNATURE_BYTES, expand=False)
        fs.replace(name.signature, signature, self.lease.check)
        fs.replace(str(name), data, self.lease.check)
        self.files.add(name, FileInfo(str(name), len(data)))
        self.files.signatures[name] = FileInfo(name.signature, len(signature))
        self.head = Head.of(seal, data)
        self.lease.keep()
        return seal

    def _statement(self, day: Day, amendment: Amendment | None) -> Seal:
        target, head, last = self.target, self.head, self.last_of(day.date)
        counts = day.counts if amendment else day.with_ledger_counts(day.counts) | _given(day.sealed_counts)
        is_edited = any(events not in (None, counts[name]) for name, events in day.counts.items())
        mefs = sorted(filter(None, map(MefName.parse, counts)))
        own = GtcSet(mef.gtcs for mef in mefs)
        before = GtcSet(head.covered if head else self.index.reported_gtcs(before=day.date))
        covered = GtcSet([*before, *own])
        return Seal(
            name=SealName(day.date, last.number + 1 if last else 1, last.epoch if last else day.name.epoch),
            serial=head.serial + 1 if head else 1,
            engine=self.lease.record.engine,
            target=target.name,
            zone=self.lease.record.zone,
            made=target.clock.time(),
            drained=target.settings.drained,
            previous=FileDigest(head.sha256, str(head.name)) if head else None,
            first_day=min(head.first_day, day.date) if head else day.date,
            covered=tuple(covered),
            report=FileDigest(sha256(report_of(counts)), str(day.name)) if is_edited else day.digest,
            gaps=tuple(map(self._reasons.gap, gaps_beside(own, covered, target.settings.start_gtc))),
            overlaps=self._overlaps(day, mefs, before),
            amendment=amendment,
            resent=tuple(name for name in day.resent if name in counts),
            mefs=self._digests(day, mefs, counts),
        )

    def _digests(self, day: Day, mefs: Iterable[MefName], counts: Counts) -> tuple[SealedMef, ...]:
        known = {mef.name: mef for mef in (day.sealed.mefs if day.sealed else ())} | day.resent
        lacking = {name: events for name, events in counts.items() if name not in known}
        known |= {mef.name: mef for mef in find_digests(self.target, lacking, day.records, self.spool)}
        return tuple(known[mef.text]._replace(events=counts[mef.text]) for mef in mefs)

    def _overlaps(self, day: Day, mefs: list[MefName], before: GtcSet) -> tuple[Irregularity, ...]:
        """Those of the day's last seal, and those of the MEFs that the chain meets for the first time."""
        span = self.sealed_span
        if day.sealed is None and span and day.date <= span[1]:
            # `before` may hold these very MEFs, so only what they repeat of each other can be told.
            before = GtcSet()
        else:
            last = span[1] if span else day.date
            mefs = [mef for mef in mefs if not self._is_known(mef, day, before, last)]
        found = [(each.gtcs, each.files) for each in (day.sealed.overlaps if day.sealed else ())]
        found += overlaps_of(mefs, before)
        target, names = self.target, sorted({name for _, files in found for name in files})
        trims = read_trims(target.control.filesystem, target.layout, names)
        valid = {name: trim for name, trim in trims.items() if trim.describes(day.counts.get(name))}
        return tuple(
            self._reasons.overlap(gtcs, files, [valid[name] for name in files if name in valid])
            for gtcs, files in sorted(found)
        )

    def _is_known(self, mef: MefName, day: Day, before: GtcSet, last: date) -> bool:
        """A MEF is on a second day's report once its meta file is re-dated, and is then no overlap."""
        return mef.text in day.sealed_counts or (
            before.covers(mef.gtcs)
            and any(day.date != each <= last for each in self.index.days_listing(mef.text))
        )

    @cached_property
    def _reasons(self) -> Reasons:
        records = sorted(self.ledger.unreported(*_KEPT_BACK), key=lambda record: record.mef)
        return Reasons(self.target.settings, records)


def _given(counts: Counts) -> dict[str, int | None]:
    return {name: events for name, events in counts.items() if events is not None}
