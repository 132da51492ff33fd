"""Records how full a target's disk is, since `status` connects to nothing."""

from dataclasses import astuple, replace

from mefpub.backend import MtimeClock, Space, StorageError, TransientError
from mefpub.ledger.database import Ledger
from mefpub.storage.target import Target


def note_space(target: Target, ledger: Ledger, *, has_reconciled: bool) -> None:
    """A server is asked only with a full reconcile, and while its alarm stands. A mount is always asked."""
    header, connection = ledger.header, target.connection
    before = Space(*header.space) if header.space else None
    if not (has_reconciled or (before and _needs_every_pass(target, before))):
        return
    if not connection.is_open:
        # With `control`, a pass that sends nothing need not connect to the target.
        return
    # Everything is delivered by now, so a server that will not say fails no pass.
    [answer] = connection.batch_once([None], lambda backend, _: [backend.space()])
    if isinstance(answer, TransientError):
        connection.close()
        return
    space = None if isinstance(answer, StorageError) else answer
    # Each write of the header syncs.
    if space != before and (has_reconciled or not (space and before) or space.percent != before.percent):
        ledger.save_header(replace(header, space=astuple(space) if space else ()))


def _needs_every_pass(target: Target, before: Space) -> bool:
    is_mounted = target.connection.current.mtime_semantics.clock is MtimeClock.HOST
    return is_mounted or before.percent > target.settings.max_disk_use
