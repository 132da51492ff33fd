"""Removes spool files that every target is proved to have had for `spool.keep`."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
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
from mefpub.spool.folder import SpoolFile, list_spool
from mefpub.storage.lease_record import lease_in_folder
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target

log = logging.getLogger(__name__)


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
    latest = used[0].clock.time() - config.spool.keep
    removed, unproved = 0, Counter[str]()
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
                for file in _had_by_all(files, ledgers, latest, unproved):
                    if not any(is_needed(file) for is_needed in needs):
                        removed += dry_run or _remove(file)
            for _, ledger in ledgers if removed and not dry_run else ():
                ledger.reserve_room()
    except StateError as error:
        log.warning("spool files were kept: %s", error)
    for name, count in unproved.items():
        if count and (said is None or said.get(name) != count):
            log.warning("%s: %s", name, unproved_advice(count, name))
    if said is not None:
        said.update(unproved)
    return removed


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
