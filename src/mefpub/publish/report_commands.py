"""The full reconcile and the purge on their own, with the target's ledger or without one."""

import os
from pathlib import Path

from mefpub.errors import BusyError, MefpubError
from mefpub.ledger.database import ledger_errors
from mefpub.ledger.state import StateFolder
from mefpub.publish.dry_run import preview
from mefpub.publish.session import Publisher
from mefpub.publish.fence import fence, finish_survey
from mefpub.report.index import Survey
from mefpub.report.reconcile import orphan_findings, purge_meta_files, reconcile
from mefpub.report.tally import Tally, TargetResult
from mefpub.storage.attempts import give_back, with_attempts
from mefpub.storage.lease import Lease, choose_zone
from mefpub.storage.lease_record import read_lease
from mefpub.storage.target import Target


def reconcile_target(
    target: Target,
    *,
    state: str | os.PathLike[str] | None = None,
    rezone: bool = False,
    adopt: bool = False,
    dry_run: bool = False,
) -> TargetResult:
    """List the target, add every published MEF to its day's report, and close past days.

    With the `state` directory of a publisher, its ledger adds the MEFs that a consumer has already
    taken. `rezone` adopts the target's `timezone`, and `adopt` a target that was emptied or replaced. That
    also makes it forget its engine, and that it was drained.
    """
    return _keep_up(target, state, purge=False, rezone=rezone, adopt=adopt, dry_run=dry_run)


def purge_target(
    target: Target, *, state: str | os.PathLike[str] | None = None, dry_run: bool = False
) -> TargetResult:
    """Reconcile, and then remove the expired meta files whose MEFs are accounted for."""
    return _keep_up(target, state, purge=True, rezone=False, adopt=False, dry_run=dry_run)


def _keep_up(
    target: Target,
    state: str | os.PathLike[str] | None,
    *,
    purge: bool,
    rezone: bool,
    adopt: bool,
    dry_run: bool,
) -> TargetResult:
    folder = StateFolder(Path(state)) if state is not None else None
    if dry_run:
        result = preview(target, folder, purge=purge, rezone=rezone, adopt=adopt)
    elif folder and folder.ledger(target).exists():
        result = Publisher(target, folder).run(full=True, purge=purge, rezone=rezone, adopt=adopt)
    else:
        result = _without_ledger(target, purge=purge, rezone=rezone, adopt=adopt)
    if result.error:
        raise result.error
    return result


def _without_ledger(target: Target, *, purge: bool, rezone: bool, adopt: bool) -> TargetResult:
    """This leaves the publisher's mark and staged MEFs alone, so that its ledger stays valid."""
    tally, lease = Tally(target), Lease(target)
    holding = False

    def attempt() -> None:
        nonlocal holding
        found = read_lease(target)
        zone = choose_zone(target, found.record if found else None, rezone=rezone)
        lease.require_free(found)
        lease.take(found, zone, None, adopt=adopt)
        holding = True
        with lease.kept_alive(), ledger_errors(Path("the temporary directory")), Survey(target) as survey:
            finish_survey(lease, survey, (), relist=fence(lease, survey))
            calendar = lease.calendar
            if reconcile(survey, calendar, lease, tally) is not None and purge:
                purge_meta_files(survey, calendar, lease, tally)
            tally.add_findings(orphan_findings(target.name, survey.orphans()))
        tally.skew = lease.reading.skew

    try:
        with_attempts(target, attempt)
        result = tally.result()
    except MefpubError as error:
        result = tally.result(error)
    if holding and target.is_connected and not isinstance(result.error, BusyError):
        # With no ledger we cannot tell whether the mark that we carried over was the newest.
        give_back(lease, unfinished=True)
    tally.warn_of_skew()
    target.plugins.announce(result.findings)
    return result
