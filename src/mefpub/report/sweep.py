"""Fences earlier holders of the lease, by removing what they have staged."""

from collections.abc import Collection

from mefpub.report.survey import Survey
from mefpub.target.lease import Lease


def survey_and_sweep(lease: Lease, survey: Survey, *, spared: Collection[str] | None) -> None:
    """Fill the survey, and remove the staged files of whoever came before, so that they cannot commit.

    Of staged MEFs, the `spared` ones stay. With None they all do, since only a ledger can judge them.
    """
    target, own = lease.target, lease.target.own
    survey.list_target()
    kinds = {name: own.staged_kind(name) for name in survey.own_files}
    # Checked after the listing, so that nothing listed can be a successor's.
    lease.fence([name for name, kind in kinds.items() if kind == "lease"])
    stale = [
        name
        for name, kind in kinds.items()
        if kind == "file" or (kind == "mef" and spared is not None and name not in spared)
    ]
    target.remove(stale)
    if stale:
        # Their owner may have committed others between the listing and the removal.
        survey.list_target()
    if old_leases := [name for name in kinds if own.moved_from(name) == own.lease]:
        lease.renew()
        target.remove(old_leases)
    survey.read_files()
    # A mount that vanished meanwhile would have passed for a target that holds nothing.
    lease.check()
