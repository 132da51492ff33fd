"""Makes room for the lease and the journal on a target that staged files have filled."""

import math

from mefpub.backend import Staged
from mefpub.errors import BusyError
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Record, State
from mefpub.storage.journal import Committing, JournalRecord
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
    target, layout = target.control, target.layout
    if target.renames:
        names = (
            file.name for file in target.files(layout.folder, prefixes=(layout.stem,), brief=(layout.stem,))
        )
        copies = [Staged(name, name) for name in names if layout.staged_kind(name)]
    else:
        pending = ledger.unreported(State.PENDING, State.RESEND)
        copies = target.uploads.unfinished(
            [layout.witness, *(layout.mef_path(record.name) for record in pending)]
        )
    stale = [copy for copy in copies if copy.token not in spared]
    target.uploads.discard([copy for copy in stale if copy.token in witnesses])
    target.uploads.discard([copy for copy in stale if copy.token not in witnesses])
    return bool(stale)
