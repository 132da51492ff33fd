"""`verify_seals`: what an auditor can prove from a copy of the target and a public key."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from mefpub.errors import ConfigError
from mefpub.formats.days import day_of, parse_day
from mefpub.formats.findings import Finding, command
from mefpub.pgp.keys import require_library
from mefpub.seal.document import Irregularity
from mefpub.seal.findings import unsealed_finding
from mefpub.seal.names import SealName
from mefpub.seal.schedule import DAY
from mefpub.storage.lease_record import target_zone
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.target import Target
from mefpub.verify.chain import Period
from mefpub.verify.findings import Findings
from mefpub.verify.inventory import temporary_inventory
from mefpub.verify.seal_reader import SealReader
from mefpub.verify.seal_summary import Amended, SealSummary
from mefpub.verify.sealed_mefs import SealedMefs

File = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class SealVerification:
    """What a target's seals prove. It is of the days asked for, but for `last_seal`."""

    target: str
    engine: str | None
    seals: int
    """The valid ones."""
    first_day: date | None
    last_day: date | None
    last_seal: str | None
    last_seal_sha256: str | None
    """Kept elsewhere, it shows later that nothing up to this seal was removed or made anew."""
    signers: Mapping[str, int]
    """How many seals each key has signed, by its fingerprint."""
    mefs: int
    events: int
    matching: int
    """MEFs that were read, and have their sealed SHA-256."""
    absent: int
    """MEFs that are not there, which is no finding since a consumer takes them or they are excused."""
    without_digest: int
    """MEFs that had gone when they were sealed, by a publisher that had not sent them."""
    late_seals: int
    """Those after a day's first."""
    amendments: tuple[Amended, ...]
    gaps: tuple[Irregularity, ...]
    """Those that no later seal has filled. Like `overlaps`, they are the audit's findings and not these."""
    overlaps: tuple[Irregularity, ...]
    unchecked: str | None
    finding_counts: Mapping[str, int]
    findings: tuple[Finding, ...]


class Signatures:
    def __init__(self, keys: Sequence[Path], target: str) -> None:
        require_library()
        from mefpub.pgp.signatures import Keyring

        self._keyring, self._target = Keyring(keys), target
        self.signers: Counter[str] = Counter()

    def check(self, name: SealName, data: bytes, signature: bytes) -> Finding | None:
        """Raises `DamagedFileError` for a bad signature."""
        from mefpub.pgp.signatures import UnknownSignerError

        try:
            self.signers[self._keyring.signer_of(data, signature)] += 1
        except UnknownSignerError as fingerprint:
            message = (
                f"it is signed by {fingerprint}, which is none of the keys given; if the publisher confirms "
                "that this key is or was theirs, add its public key with another --key; if not, it is forged"
            )
            return Finding("unknown-signer", message, str(name), self._target)
        return None


def verify_seals(
    target: Target,
    keys: File | Sequence[File] = (),
    *,
    first: date | str | None = None,
    last: date | str | None = None,
    mefs: Target | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> SealVerification:
    """Check the seals' signatures and their chain, and each report and MEF against them. It writes nothing.

    `keys` are files with public keys, by default the configuration's seal key. Days before `first` may have
    been archived, and every day up to `last` must be sealed. `mefs` is where the MEFs are, if `target` is a
    copy of their control place. `progress` hears of (done, total) MEFs.
    """
    signatures = Signatures(_key_files(target, keys), target.name)
    place, period = MefPlace(target), _period(target, first, last)
    findings, summary = Findings(), SealSummary(period)
    with temporary_inventory() as inventory:
        files = SealedMefs(place, mefs, inventory)
        # The MEFs before the reports, so that a publisher at work makes no false orphan.
        files.list_mefs()
        reader = SealReader(target, inventory, signatures, period)
        for seals, found in reader.days():
            summary.add_day(seals)
            if seals and seals[-1].name.day in period:
                inventory.set_sealed_counts(seals[-1])
            findings.add(found)
        findings.add(reader.chain_findings())
        findings.add(_unsealed(reader, period, target.name))
        is_drained = summary.is_drained or (target.has_settings and target.settings.drained)
        findings.add(files.compare(is_drained=is_drained, total=summary.mefs, progress=progress))
        findings.add(files.unlisted(summary.span, {name.day for name in reader.links}))
        events = inventory.sealed_events()
    kept = tuple(sorted(findings.kept, key=lambda finding: (finding.kind, finding.file or "")))
    target.plugins.announce(kept)
    head = summary.head and summary.head.name
    return SealVerification(
        target=target.name,
        engine=summary.head.engine if summary.head else None,
        seals=summary.seals,
        first_day=min(summary.days, default=None),
        last_day=max(summary.days, default=None),
        last_seal=str(head) if head else None,
        last_seal_sha256=reader.links[head].sha256 if head else None,
        signers=dict(signatures.signers),
        mefs=files.sealed,
        events=events,
        matching=files.matching,
        absent=files.absent,
        without_digest=files.without_digest,
        late_seals=summary.late_seals,
        amendments=tuple(summary.amendments),
        gaps=summary.open_gaps(),
        overlaps=tuple(summary.overlaps),
        unchecked=files.unchecked,
        finding_counts=dict(sorted(findings.counts.items())),
        findings=kept,
    )


def _key_files(target: Target, keys: File | Sequence[File]) -> list[Path]:
    files = [Path(each) for each in ([keys] if isinstance(keys, str | os.PathLike) else keys)]
    if not (files or target.seal_key):
        raise ConfigError("--seals needs the publisher's public key; give --key FILE")
    return files or ([target.seal_key] if target.seal_key else [])


def _period(target: Target, first: date | str | None, last: date | str | None) -> Period:
    def day(given: date | str) -> date:
        if isinstance(given, date):
            return given
        return parse_day(given, day_of(target.clock.time(), target_zone(target)))

    period = Period(date.min if first is None else day(first), date.max if last is None else day(last))
    if period.first > period.last:
        raise ConfigError(f"--from {period.first} is after --to {period.last}")
    return period


def _unsealed(reader: SealReader, period: Period, target: str) -> Iterator[Finding]:
    """Nothing names the newest seal. So its removal shows only by what else is left, or by `period.last`."""
    sealed = reader.files.last
    if not sealed:
        message = (
            "it has no seal; if it has a `control` place, verify that; if seals were removed, put them back "
            f"from a backup; otherwise set [seal] key, and once a day is over run {command('report', target)}"
        )
        yield Finding("unsealed", message, None, target)
        return
    # A report that is still open shows that the day before it is over.
    ended = [
        name.day if name.closed else name.day - DAY for names in reader.reports.values() for name in names
    ]
    ended += [name.day for name in reader.files.signatures]
    last = max(ended, default=date.min) if period.last == date.max else period.last
    if (first := max(max(sealed) + DAY, period.first)) <= last:
        cause = "the publisher has not come to it, or the newest seals were removed and must be put back"
        yield unsealed_finding(first, last, cause, target)
    elif not any(day in period for day in sealed) and period.last == date.max:
        raise ConfigError(f"{target}: the last seal is of {max(sealed)}, before --from {period.first}")
    elif period.last < min(sealed) and not any(
        link.first_day <= period.last for link in reader.links.values()
    ):
        raise ConfigError(f"{target}: sealing began with {min(sealed)}, after --to {period.last}")
