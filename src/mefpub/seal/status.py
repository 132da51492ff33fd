"""How far a target is sealed, by the state directory. It connects to nothing, and reads no key."""

from dataclasses import dataclass
from datetime import date

from mefpub.config.settings import Config
from mefpub.formats.days import day_of, zone_named
from mefpub.formats.findings import Finding
from mefpub.ledger.state import StateFolder
from mefpub.pgp.keys import date_text
from mefpub.seal.findings import key_finding
from mefpub.seal.progress import Progress, key_stamp, load_progress, progress_file
from mefpub.storage.target import Target


@dataclass(frozen=True)
class SealStatus:
    last_sealed: date | None
    unsealed_days: int
    """Days that are over and have no seal yet."""
    key_expires: float | None
    """In seconds since the epoch. None if it never does, or if no pass has loaded it."""
    findings: tuple[Finding, ...]


def seal_status(config: Config, target: Target) -> SealStatus | None:
    if (key := config.seal.key) is None:
        return None
    progress, now = load_progress(progress_file(StateFolder.of(config), target)), target.clock.time()
    cause = progress.key_problem
    if cause is None and progress.key_stamp == key_stamp(key) and has_expired(progress, now):
        cause = f"{key}: the key expired on {date_text(progress.key_expires or 0)}; extend or replace it"
    try:
        key.stat()
    except FileNotFoundError as error:
        cause = cause or f"{key}: cannot read the OpenPGP key: {error.strerror}"
    except OSError:
        # The account that asks need not be the publisher's.
        pass
    waiting = 0
    if progress.first_unsealed and progress.zone:
        waiting = max((day_of(now, zone_named(progress.zone)) - progress.first_unsealed).days, 0)
    findings = (*([key_finding(cause, target.name)] if cause else []), *progress.findings)
    return SealStatus(progress.last_sealed, waiting, progress.key_expires, findings)


def has_expired(progress: Progress, now: float) -> bool:
    return progress.key_expires is not None and progress.key_expires <= now
