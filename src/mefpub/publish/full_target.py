"""Makes room for the lease and the journal on a target that staged files have filled."""

import math

from mefpub.backend import Staged
from mefpub.errors import BusyError
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Record, State
from mefpub.storage.journal import Committing, JournalRecord
from mefpub.storage.layout import Layout
from mefpub.storage.lease_record import FoundLease
from mefpub.storage.target import Target


def require_expired(target: Target, lease: FoundLease | None) -> None:
    """By this machine's clock, since reading the target's takes a write."""
    holder = lease.record.holder if lease and lease.record else None
    if lease and holder and (info := target.control.stat([lease.name])[0]):
        left = info.mtime + holder.seconds - target.clock.time()
        if 0 < left <= 2 * holder.seconds:
            raise BusyError(
                f"{target.name}: a publisher on {holder.host} owns the lease; "
                f"if that one has died, it is free in {math.ceil(left)} s"
            )


def remove_staged(
    target: Target, ledger: Ledger, journal: JournalRecord | None, *, keep_witness: bool
) -> bool:
    """Remove the staged files of MEFs that are not committing. Whether there were any.

    If another owner may be about to commit what is removed, its witness must go first, so that nothing
    is inferred from a missing copy.
    """
    committing: list[Record | Committing] = [
        *ledger.open_commits(),
        *((*journal.committing, *journal.awaiting_done) if journal else ()),
    ]
    witnesses = {each.witness for each in committing}
    spared = {token for each in committing for token in (each.token, each.done_token)}
    spared |= witnesses if keep_witness else set()
    has_removed = False
    # The two may share a disk.
    for place in dict.fromkeys([target.control, target]):
        stale = [copy for copy in _staged_on(place, target.layout, ledger) if copy.token not in spared]
        place.uploads.discard([copy for copy in stale if copy.token in witnesses])
        place.uploads.discard([copy for copy in stale if copy.token not in witnesses])
        has_removed |= bool(stale)
    return has_removed


def _staged_on(place: Target, layout: Layout, ledger: Ledger) -> list[Staged]:
    if not place.renames:
        pending = ledger.unreported(State.PENDING, State.RESEND)
        paths = [path for record in pending for path in layout.all_paths(record.name)]
        return place.uploads.unfinished([layout.witness, *paths])
    try:
        files = place.files(layout.folder, prefixes=(layout.stem,), brief=(layout.stem,))
    except PermissionError:
        if place.is_drop_box:
            return []
        raise
    return [Staged(file.name, file.name) for file in files if layout.staged_kind(file.name)]
