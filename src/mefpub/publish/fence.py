"""Stops earlier holders of the lease, by removing what they have staged."""

from collections.abc import Sequence

from mefpub.report.index import Survey
from mefpub.storage.lease import Lease


def fence(lease: Lease, survey: Survey) -> bool:
    """List the target, and stop every other process from writing anything but MEFs.

    Returns whether anything was removed, in which case its owner may have written since the listing.
    """
    survey.list_target()
    # Checked after the listing, so that nothing listed can be a successor's.
    lease.fence(staged(survey, "lease"))
    lease.target.remove(stale := staged(survey, "file"))
    return bool(stale)


def staged(survey: Survey, kind: str) -> list[str]:
    return [name for name in survey.own_files if survey.target.own.staged_kind(name) == kind]


def finish_survey(lease: Lease, survey: Survey, stale: Sequence[str], *, relist: bool) -> None:
    """After `fence`: remove the `stale` files too, and read the meta files and reports."""
    target, own = lease.target, lease.target.own
    old_leases = [name for name in survey.own_files if own.moved_from(name) == own.lease]
    target.remove(stale)
    if stale or relist:
        survey.list_target()
    if old_leases:
        lease.renew()
        target.remove(old_leases)
    survey.read_files()
    # A mount that vanished meanwhile would have passed for a target that holds nothing.
    lease.check()
