"""Removes spool files that every target is proved to have had for `spool.keep`."""

import json
import logging
import os
import shutil
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import date

from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.groups import in_groups
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.findings import unproved_advice
from mefpub.ledger.receipts import ReceiptTables
from mefpub.ledger.rows import Record, State
from mefpub.ledger.state import StateFolder
from mefpub.ledger.trims import needed_for_trimming
from mefpub.spool.folder import LARGE_SPOOL, SpoolFile, list_spool
from mefpub.storage.lease_record import lease_in_folder
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 900.0
_PAUSE_VERSION = 1


def remove_delivered(
    config: Config, used: Sequence[Target], *, dry_run: bool = False, said: dict[str, int] | None = None
) -> int:
    """Every configured target counts, and not only those `used` this time. Returns how many went.

    A frequent caller passes the same `said`, so that unproved deliveries are logged only when they change.
    """
    if config.spool.keep is None or config.state_folder is None:
        return 0
    state = StateFolder(config.state_folder)
    targets = {
        target.url: target for target in (*(configured_targets(config) if config.targets else ()), *used)
    }
    if not all(state.ledger(target).exists() for target in targets.values()):
        return 0
    now, pause = used[0].clock.time(), _Pause(config, state, targets.values())
    if not dry_run and pause.lasts_at(now):
        return 0
    latest = now - config.spool.keep
    listed, removed, unproved = 0, 0, Counter[str]()
    try:
        with ledger_errors(state.path), ExitStack() as stack:
            ledgers = [
                (target, stack.enter_context(closing(Ledger.for_reading(state.ledger(target)))))
                for target in targets.values()
            ]
            for target, ledger in ledgers:
                # By the lease, since a link, a mount or an SFTP login can give one folder any name.
                lease = lease_in_folder(config.require_spool(), target)
                is_same_path = os.path.realpath(target.url) == os.path.realpath(config.require_spool())
                if is_same_path or (lease and lease.target_id == ledger.header.target_id):
                    raise StateError(f"the spool is the target {target.name} itself; remove spool.keep")
                if not dry_run:
                    # A full disk may have left no room to migrate the ledger.
                    ledger.supply_evidence(drained=target.settings.drained)
            needs = [needed_for_trimming(*each, config.require_spool()) for each in ledgers]
            for files in in_groups(list_spool(config.require_spool())):
                listed += len(files)
                for file in _had_by_all(files, ledgers, latest, unproved):
                    if not any(is_needed(file) for is_needed in needs):
                        removed += dry_run or _remove(file)
            for _, ledger in ledgers if removed and not dry_run else ():
                ledger.reserve_room()
        if not dry_run:
            pause.begin(now, left=listed - removed)
    except StateError as error:
        log.warning("spool files were kept: %s", error)
    for name, count in unproved.items():
        if count and (said is None or said.get(name) != count):
            log.warning("%s: %s", name, unproved_advice(count, name))
    if said is not None:
        said.update(unproved)
    return removed


class _Pause:
    """A spool that stays large is not gone through in each pass, unless its disk is filling."""

    def __init__(self, config: Config, state: StateFolder, targets: Collection[Target]) -> None:
        self._state, self._spool, self._file = state, config.spool, state.path / "kept.json"
        self._seconds = min(_LONGEST_PAUSE, *(target.settings.reconcile_every for target in targets))
        self._stamp = [_PAUSE_VERSION, str(config.spool.path), config.spool.keep]

    def lasts_at(self, now: float) -> bool:
        try:
            *stamp, began = json.loads(self._file.read_bytes())
            is_recent = stamp == self._stamp and 0 <= now - began < self._seconds
            disk = shutil.disk_usage(self._spool.path or "")
        except (OSError, ValueError, TypeError):
            return False
        is_filling = 100 * disk.used > self._spool.max_disk_use * (disk.used + disk.free)
        return is_recent and not (is_filling or self._state.is_full())

    def begin(self, now: float, left: int) -> None:
        with suppress(OSError):
            if left >= LARGE_SPOOL:
                self._file.write_text(json.dumps([*self._stamp, now]))
            else:
                self._file.unlink(missing_ok=True)


def _had_by_all(
    files: list[SpoolFile], ledgers: Sequence[tuple[Target, Ledger]], latest: float, unproved: Counter[str]
) -> list[SpoolFile]:
    names, delivered = [file.name for file in files], set()
    for target, ledger in ledgers:
        unproved[target.name] += len(ledger.unproved(names))
        records = ledger.records([file.name for file in files])
        had = {file.name for file in files if _has(records.get(file.name), file, latest)}
        had -= _awaiting_consumer(target, ledger, [records[name] for name in had])
        delivered |= had
        start = target.settings.start_gtc or 0
        files = [file for file in files if file.name in had or file.mef.gtcs.max_gtc < start]
    return [file for file in files if file.name in delivered]


def _has(record: Record | None, file: SpoolFile, latest: float) -> bool:
    if record is None or (record.size, record.mtime_ns) != (file.size, file.mtime_ns):
        return False
    if record.dropped:
        # The target never had this file, and only it can show what was dropped.
        return False
    has_ended = (record.state is State.DELIVERED and record.reported) or record.state is State.WAIVED
    return has_ended and record.is_proved and record.time is not None and record.time <= latest


def _awaiting_consumer(target: Target, ledger: Ledger, records: Sequence[Record]) -> set[str]:
    """One that was rejected or counted differently may have to be sent again, whatever the settings."""
    receipts = ReceiptTables(ledger).of(record.name for record in records)
    waits, since = target.settings.keep_until_receipt, target.settings.receipts_since or date.min

    def awaits(record: Record) -> bool:
        if receipt := receipts.get(record.name):
            return not receipt.confirms(record.events)
        return waits and record.state is State.DELIVERED and (record.day or since) >= since

    return {record.name for record in records if awaits(record)}


def _remove(file: SpoolFile) -> bool:
    if not file.is_unchanged():
        return False
    try:
        file.path.unlink()
    except FileNotFoundError:
        # Another run of `publish` was sooner.
        return False
    except OSError as error:
        raise StateError(f"{file.path}: cannot be removed: {error.strerror}") from None
    return True
