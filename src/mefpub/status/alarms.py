"""Findings for what no pass fails on yet: a silent engine, a disk that fills, and a key that will expire.

A message stays the same for as long as its cause does, since the service logs each new one.
"""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mefpub.backend import Space
from mefpub.config.settings import Config
from mefpub.formats.findings import Finding, command
from mefpub.ledger.rows import Header
from mefpub.ledger.state import StateFolder
from mefpub.status.results import Disk, KeyExpiry, Status
from mefpub.status.wording import moment, span
from mefpub.storage.target import Target

KEY_NOTICE = 30 * 86400


def with_alarms(status: Status, config: Config, targets: Sequence[Target], now: float) -> Status:
    spool, state, limit = config.require_spool(), StateFolder.of(config).path, config.spool.max_disk_use
    state = next(folder for folder in (state, *state.parents) if os.path.exists(folder))
    # A standby's own spool may get no MEFs, and its ledgers lag.
    is_standby = bool(targets) and all(each.standby for each in status.targets)
    status = replace(
        status,
        last_arrival=status.last_arrival or _last_change(spool),
        expect_every=None if is_standby else config.spool.expect_every,
        spool_disk=_disk(_local_space(spool), limit),
        state_disk=_disk(_local_space(state), limit),
        keys=_keys(status, config, targets, now),
    )
    alarms = (
        *_silence(status, spool, now),
        *_local_disks(status, config, state),
        *(_key_finding(key, now) for key in status.keys if key.expires <= now + KEY_NOTICE),
    )
    return replace(status, alarms=alarms)


def target_disk(target: Target, header: Header) -> tuple[Disk | None, list[Finding]]:
    disk = _disk(Space(*header.space) if header.space else None, target.settings.max_disk_use)
    if not (disk and disk.is_short):
        return disk, []
    message = (
        f"its disk is {disk.used_percent}% full; have files taken or archived there, and run "
        f"{command('publish', '--to', target.name)} or wait for the service's next pass. If that much is "
        "as planned, raise the target's max_disk_use"
    )
    return disk, [Finding("disk-space", message, None, target.name)]


def _silence(status: Status, spool: Path, now: float) -> Iterator[Finding]:
    last, period = status.last_arrival, status.expect_every
    if last is not None and period is not None and now - last > period:
        yield Finding(
            "silence",
            f"no MEF has arrived in {spool} since {moment(last)}, and one is expected every {span(period)}; "
            f"see that the engine runs and writes there, and run {command('check')}, which tests the spool. "
            "The next MEF ends this. If such a pause is normal, raise spool.expect_every",
        )


def _last_change(spool: Path) -> float | None:
    """Any arrival would have changed the folder, and a restart does not."""
    try:
        return spool.stat().st_mtime
    except OSError:
        return None


def _local_space(folder: Path) -> Space | None:
    try:
        return Space.from_statvfs(os.statvfs(folder))
    except OSError:
        return None


def _disk(space: Space | None, limit: int) -> Disk | None:
    return Disk(space.percent, space.free, limit) if space else None


def _local_disks(status: Status, config: Config, state: Path) -> Iterator[Finding]:
    spool, is_shared = config.require_spool(), False
    with suppress(OSError):
        is_shared = spool.stat().st_dev == state.stat().st_dev
    if (disk := status.spool_disk) and disk.is_short:
        keep = "set" if config.spool.keep is None else "lower"
        remedy = f", or {keep} spool.keep, and reload the service or run {command('publish')}"
        yield _disk_finding("the spool and the state" if is_shared else "the spool", spool, disk, remedy)
    if (disk := status.state_disk) and disk.is_short and not is_shared:
        yield _disk_finding("the state", state, disk, "")


def _disk_finding(what: str, folder: Path, disk: Disk, remedy: str) -> Finding:
    return Finding(
        "disk-space",
        f"the disk of {what} is {disk.used_percent}% full; make room on the disk that "
        f"`df -h {shlex.quote(str(folder))}` names{remedy}. If that much is as planned, raise "
        "spool.max_disk_use",
    )


def _keys(status: Status, config: Config, targets: Sequence[Target], now: float) -> tuple[KeyExpiry, ...]:
    recipients = {path for target in targets for path in target.settings.encrypt_to}
    signers = {path for path in (config.seal.key, *(t.settings.sign_with for t in targets)) if path}
    if not (recipients or signers):
        return ()
    # Late, so that a site without keys does not load OpenPGP.
    from mefpub.status.keys import key_expiries

    found = key_expiries(recipients, signers, now)
    # The account that asks may be unable to read the private key, whose expiry a pass has recorded.
    recorded = [each.seal.key_expires for each in status.targets if each.seal and each.seal.key_expires]
    if recorded and config.seal.key and not os.access(config.seal.key, os.R_OK):
        found.append(KeyExpiry(str(config.seal.key), "the key", max(recorded)))
    return tuple(sorted(found, key=lambda key: (key.expires, key.file)))


def _key_finding(key: KeyExpiry, now: float) -> Finding:
    return Finding(
        "key-expiry",
        f"{key.title} {'expired' if key.expires <= now else 'expires'} on {moment(key.expires)}; have its "
        f"owner extend or replace it, export it to this file, and run {command('check')}",
        key.file,
    )
