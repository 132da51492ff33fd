"""`report` and `purge`: the full reconcile on its own, with the target's ledger or without one."""

import os
from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mefpub.errors import BusyError, ConfigError, MefpubError
from mefpub.formats.names import SEAL_PREFIX
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.state import StateFolder
from mefpub.ledger.unfinished import exclude_unfinished
from mefpub.publish import resync
from mefpub.publish.dry_run import preview_reconcile
from mefpub.publish.fence import fence_all_but_mefs, open_index
from mefpub.publish.reports import apply_plan, purge_meta_files
from mefpub.publish.session import Session
from mefpub.publish.summary import PassSummary, TargetResult
from mefpub.report.orphans import orphan_findings
from mefpub.report.purge import plan_purge
from mefpub.report.reconcile import plan_reconcile
from mefpub.storage.attempts import give_back, with_attempts
from mefpub.storage.lease import Lease, choose_zone
from mefpub.storage.lease_record import read_lease
from mefpub.storage.placements import adopt_layout, follow_layout, require_history_moved
from mefpub.storage.target import Target

if TYPE_CHECKING:
    from mefpub.publish.sealing import Correction


class _Request(NamedTuple):
    """What the operator asked for beside the reconcile."""

    purge: bool = False
    rezone: bool = False
    adopt: bool = False
    correction: "Correction | None" = None


def reconcile_target(
    target: Target,
    *,
    state: str | os.PathLike[str] | None = None,
    rezone: bool = False,
    adopt: bool = False,
    dry_run: bool = False,
    restore: date | str | None = None,
    accept: date | str | None = None,
    reason: str | None = None,
) -> TargetResult:
    """List the target, add every published MEF to its day's report, and close past days.

    With the `state` directory of a publisher, its ledger adds the MEFs that a consumer has already
    taken. `rezone` adopts the target's `timezone`, and `adopt` a target that was emptied or replaced. That
    also makes it forget its engine, and that it was drained.

    With a seal key, the days are sealed too. `restore` writes one day's report as its seal and the ledger
    have it, and `accept`, with a `reason`, has them state it as it is.
    """
    request = _Request(rezone=rezone, adopt=adopt)
    if (restore, accept, reason) != (None, None, None):
        from mefpub.publish.sealing import correction_of

        if dry_run:
            raise ConfigError("--restore and --accept have no dry run; `mefpub verify` shows what differs")
        request = request._replace(correction=correction_of(target, restore, accept, reason))
    return (_preview if dry_run else _run)(target, _folder(state), request)


def purge_target(
    target: Target, *, state: str | os.PathLike[str] | None = None, dry_run: bool = False
) -> TargetResult:
    """Reconcile, and then remove the expired meta files whose MEFs are accounted for."""
    return (_preview if dry_run else _run)(target, _folder(state), _Request(purge=True))


def _folder(state: str | os.PathLike[str] | None) -> StateFolder | None:
    return None if state is None else StateFolder(Path(state))


def _preview(target: Target, state: StateFolder | None, request: _Request) -> TargetResult:
    def attempt() -> TargetResult:
        with preview_reconcile(target, state, rezone=request.rezone, adopt=request.adopt) as preview:
            return preview.result() if request.purge else replace(preview.result(), purged=())

    return with_attempts(target, attempt)


def _run(target: Target, state: StateFolder | None, request: _Request) -> TargetResult:
    if state and state.ledger(target).exists():
        with Session(target, state, None) as session:
            for attempt in session.attempts(rezone=request.rezone, adopt=request.adopt):
                with attempt:
                    expired = resync.afresh(session, request.correction)
                    resync.purge(session, expired if request.purge else [])
        result = session.result
    else:
        result = _without_ledger(target, request)
    if result.error:
        raise result.error
    return result


def _without_ledger(target: Target, request: _Request) -> TargetResult:
    """This leaves the publisher's mark and staged MEFs alone, so that its ledger stays valid."""
    summary, lease = PassSummary(target), Lease(target)
    has_lease = False

    def attempt() -> None:
        nonlocal has_lease
        found = read_lease(target)
        zone = choose_zone(target, found.record if found else None, rezone=request.rezone)
        require_history_moved(target, found)
        (adopt_layout if request.adopt else follow_layout)(target, found.record if found else None)
        target.treat_as_drained(bool(found and found.record and found.record.drained and not request.adopt))
        lease.require_free(found)
        lease.take(found, zone, None, adopt=request.adopt)
        has_lease = True
        with (
            lease.kept_alive(),
            ledger_errors(Path("the temporary directory")),
            open_index(target) as index,
        ):
            is_sealing = bool(target.seal_key or request.correction)
            index.also_lists = (SEAL_PREFIX,) if is_sealing else ()
            fence_all_but_mefs(lease, index)
            exclude_unfinished(target, index, lease.calendar)
            plan = plan_reconcile(index, lease.calendar, target.name)
            is_complete = apply_plan(lease, plan, summary) is not None
            if is_sealing:
                from mefpub.publish.sealing import Sealing

                with closing(Ledger(None)) as empty:
                    Sealing(lease, empty, summary, target.seal_key, request.correction).run(plan)
            if is_complete and request.purge:
                purge_meta_files(lease, plan_purge(index, plan.calendar, target.settings), summary)
            summary.add_findings(orphan_findings(target.name, index.orphans(target.settings.start_gtc)))
        summary.skew = lease.reading.skew

    try:
        with_attempts(target, attempt)
        result = summary.result()
    except MefpubError as error:
        result = summary.result(error)
    if has_lease and lease.target.connection.is_open and not isinstance(result.error, BusyError):
        # With no ledger we cannot tell whether the mark that we carried over was the newest.
        give_back(lease, unfinished=True)
    summary.warn_of_skew()
    target.plugins.announce(result.findings)
    return result
