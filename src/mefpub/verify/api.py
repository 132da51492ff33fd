"""Compares a target's reports, meta files and MEFs."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from mefpub.audit.api import sign_of_deliveries
from mefpub.audit.findings import damaged_finding, nothing_audited_finding
from mefpub.config.settings import EventSettings
from mefpub.events.counter import EventCounter
from mefpub.formats.calendar import Calendar
from mefpub.formats.findings import Finding
from mefpub.formats.wording import counted
from mefpub.ledger.state import StateFolder
from mefpub.overlaps.record import read_trims
from mefpub.storage.lease_record import target_zone
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.target import Target
from mefpub.verify.arguments import whole_number
from mefpub.verify.cluster import require_dask
from mefpub.verify.comparison import Comparison
from mefpub.verify.contents import Contents
from mefpub.verify.deep import DeepRun
from mefpub.verify.deliveries import read_deliveries
from mefpub.verify.digests import Digests
from mefpub.verify.done_files import missing_done_files
from mefpub.verify.doubts import with_ledger_advice
from mefpub.verify.findings import Findings
from mefpub.verify.in_flight import LeaseWatch
from mefpub.verify.inventory import Record, temporary_inventory
from mefpub.verify.mefs import find_mefs
from mefpub.verify.seal_reader import SealReader

_LOOKUPS_AT_ONCE = 1000
# A header and a trailer.
_SMALLEST_GZIP = 18


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What a target contains, and where its files disagree."""

    target: str
    reports: int
    meta_files: int
    mefs: int
    in_flight: int
    """MEFs of a batch that a publisher is still working on. They are no findings."""
    deep: bool
    recounted: int
    """MEFs whose events were counted, with the `resumed` ones."""
    resumed: int
    """MEFs whose counts or checks came from the checkpoint."""
    events: int | None
    """The events in the recounted MEFs. None unless `deep`."""
    finding_counts: Mapping[str, int]
    """By kind. `findings` has only the first 1,000 of each."""
    findings: tuple[Finding, ...]
    encrypted: Mapping[str, int] = field(default_factory=dict)
    """With `deep`, the ciphertexts by what checked them: `ledger`, `seal`, `done_file` or `framing`."""
    unchecked: str | None = None
    """Which MEFs could not be looked at, and why. It is no finding."""
    seals: int = 0
    """Those that reports and MEFs were held against. `verify_seals` also checks their signatures."""
    pruned_until: date | None = None
    """The reports up to this day are beyond `ledger_retention`, and were not held against the ledger."""


def verify_target(
    target: Target,
    *,
    deep: bool = False,
    events: EventSettings | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    state: str | os.PathLike[str] | None = None,
) -> Verification:
    """Verify a target, writing nothing to it.

    With `deep`, each MEF is also read and counted by the rule `events`: on `workers` processes (by
    default one for each core), or on the Dask cluster at `scheduler`. An interrupted run goes on
    from the file `checkpoint`, and a finished one removes it. `progress` hears of (done, total) MEFs.
    `state` is the state directory, whose ledger has the count, size and SHA-256 of each MEF that it sent,
    and knows which MEFs are in doubt.
    """
    rule = events or EventSettings()
    if deep:
        workers = None if workers is None else whole_number("workers", workers, least=1)
        # Mistakes are told before the listing, which may take long.
        EventCounter(rule, target.plugins)
        if scheduler is not None:
            require_dask()
    place = MefPlace(target)
    zone, lease, findings = target_zone(target), LeaseWatch(place), Findings()
    ledger = None if state is None else StateFolder(Path(state)).ledger(target)
    with temporary_inventory() as inventory:
        digests, contents = Digests(place, ledger, inventory), Contents(place, inventory)
        # The ledger first: what it has as reported is then in the reports, also beside a running publisher.
        pruned_until = read_deliveries(place, ledger, inventory)
        findings.add(contents.read())
        seals = SealReader(target, inventory, None)
        findings.add(seals.read())
        busy_since = lease.busy_since()
        if busy_since is not None and target.layout.current.direct:
            # A direct upload shows before it is whole.
            inventory.forget_in_flight(busy_since)
        if not (place.is_drained or place.unseen):
            findings.add(missing_done_files(target, inventory))
        run = DeepRun(target, inventory, rule, digests, findings.add, progress)
        if deep and not place.unseen:
            run.run(checkpoint, workers, scheduler)
        comparison = Comparison(
            target=target.name,
            drained=place.is_drained,
            sees_mefs=not place.unseen,
            calendar=Calendar(zone, target.clock.time(), False, lease.former_zones),
            reports=contents.reports,
            archived_days=contents.archived_days,
            excused=target.settings.excused,
            start_gtc=target.settings.start_gtc,
            reported=functools.cache(inventory.reported_gtcs),
            trims=functools.partial(read_trims, target.control.filesystem, target.layout),
            busy_since=busy_since,
            complete=not findings.counts["unreadable-file"],
        )
        in_flight = 0
        records = inventory.records()
        for record in records if place.unseen else _with_late_arrivals(target, records):
            in_flight += comparison.in_flight(record)
            findings.add(comparison.findings(record))
            if not deep and record.size is not None and record.size < _SMALLEST_GZIP:
                cause = f"has {record.size} bytes, too few for a gzip file"
                findings.add([damaged_finding(record.name, cause, target.name, drained=place.is_drained)])
        for name, size, sent in () if deep else inventory.wrong_sizes():
            if size >= _SMALLEST_GZIP:
                cause = f"has {size:,} bytes, but was sent with {sent:,}"
                findings.add([damaged_finding(name, cause, target.name, drained=place.is_drained)])
        mefs, _ = inventory.mef_totals()
        # Nothing on a target says that it has a `control` place, and only that place knows its layout.
        is_known = target.has_settings or place.lease or contents.reports or contents.meta_files or mefs
        if not is_known and (sign := sign_of_deliveries(target)):
            findings.add([nothing_audited_finding(sign, target.name)])
    advised = with_ledger_advice(findings.kept, ledger, place)
    kept = tuple(sorted(advised, key=lambda finding: (finding.kind, finding.file or "")))
    target.plugins.announce(kept)
    return Verification(
        target=target.name,
        reports=len(contents.reports),
        meta_files=contents.meta_files,
        mefs=mefs,
        in_flight=in_flight,
        deep=deep,
        recounted=run.recounted,
        resumed=run.resumed,
        events=run.events if deep else None,
        finding_counts=dict(sorted(findings.counts.items())),
        findings=kept,
        encrypted=dict(run.encrypted),
        pruned_until=pruned_until,
        unchecked=_unchecked(place, run.denied),
        seals=len(seals.files.seals),
    )


def _unchecked(place: MefPlace, denied: int) -> str | None:
    if place.unseen:
        return f"no MEF was looked at, since {place.unseen}"
    return f"the account may not read {counted(denied, 'MEF')}" if denied else None


def _with_late_arrivals(target: Target, records: Iterable[Record]) -> Iterator[Record]:
    """A reported MEF that the listing lacks may have come since, so it is looked for once more."""
    absent: dict[str, Record] = {}
    for record in records:
        if record.size is not None or not record.reports or target.settings.drained:
            yield record
        else:
            absent[record.name] = record
        if len(absent) == _LOOKUPS_AT_ONCE:
            yield from _looked_up(target, absent)
            absent = {}
    yield from _looked_up(target, absent)


def _looked_up(target: Target, records: Mapping[str, Record]) -> Iterator[Record]:
    sizes = {name: file.size for name, file in find_mefs(target, list(records)).items()}
    return (record._replace(size=sizes.get(name)) for name, record in records.items())
