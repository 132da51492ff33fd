"""An empty mount point looks like a target that never got a MEF. Only the ledger can tell them apart."""

from mefpub.config.settings import Config
from mefpub.storage.lease_record import read_lease
from mefpub.storage.target import Target


def require_mounted(config: Config, target: Target) -> None:
    """For a target without reports. It raises the error at which a pass would stop."""
    if not (target.has_settings and config.state_folder) or read_lease(target):
        return
    from mefpub.ledger.state import StateFolder
    from mefpub.publish.dry_run import preview_reconcile

    if (state := StateFolder.of(config)).ledger(target).exists():
        with preview_reconcile(target, state):
            pass
