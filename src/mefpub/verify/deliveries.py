"""Takes what a ledger knows at first hand into the inventory, so that reports can be held against it."""

import logging
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from pathlib import Path

from mefpub.errors import StateError
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.pruned import PrunedDays
from mefpub.seal.digests import as_sent, counted_events, is_first_hand, was_committed_here
from mefpub.storage.mef_place import MefPlace
from mefpub.verify.inventory import Delivery, Inventory

log = logging.getLogger(__name__)


def is_latest(ledger: Ledger, place: MefPlace) -> bool:
    """Whether it is the ledger that last published to the target."""
    last = place.lease.ledger if place.lease else None
    return last is not None and last.id == ledger.header.id


def read_deliveries(place: MefPlace, file: Path | None, inventory: Inventory) -> date | None:
    """The target can be verified without them. Returns the last day of which rows are pruned."""
    try:
        if file is None or not file.is_file():
            return None
        # A copy, since a long read of the ledger would hold up a publisher's commits.
        with ledger_errors(file), closing(Ledger.copy_of(file)) as ledger:
            if place.lease and ledger.header.target_id not in (None, place.lease.target_id):
                raise StateError(f"{file} is the ledger of another target")
            inventory.add_deliveries(_deliveries(ledger, has_sizes=is_latest(ledger, place)))
            return max(PrunedDays(ledger).days, default=None)
    except (StateError, OSError) as error:
        log.warning("%s: its reports are not held against the ledger: %s", place.target.name, error)
        return None


def _deliveries(ledger: Ledger, *, has_sizes: bool) -> Iterator[tuple[str, Delivery, int | None]]:
    # What was delivered before `report --adopt` went with the target that was emptied.
    adopted = ledger.header.watched_since
    for record in ledger.delivered():
        if record.reported and record.day and is_first_hand(record) and (record.time or 0) >= adopted:
            sent = as_sent(record) if has_sizes and was_committed_here(record) else None
            yield record.name, Delivery(str(record.day), counted_events(record)), sent.size if sent else None
