"""`mefpub report` and `mefpub purge`."""

from collections.abc import Callable
from functools import partial

import click

from mefpub.cli.invocation import Invocation, dry_run_option, shared_options, spool_option
from mefpub.cli.passes import show_passes
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.publish.report_commands import purge_target, reconcile_target
from mefpub.publish.summary import TargetResult
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.system.threads import side_by_side


@click.command()
@click.argument("target", required=False)
@spool_option
@click.option("--rezone", is_flag=True, help="Make the zone of --tz or `timezone` the target's zone.")
@click.option("--adopt", is_flag=True, help="Accept a target that was emptied or replaced on purpose.")
@click.option("--restore", metavar="DAY", help="Write this day's report as its seal and the ledger have it.")
@click.option("--accept", metavar="DAY", help="Have a seal and the ledger state this day's report as it is.")
@click.option("--reason", metavar="TEXT", help="Why, for --accept. It goes into the new seal.")
@dry_run_option
@shared_options
def report(
    invocation: Invocation,
    target: str | None,
    spool: str | None,
    rezone: bool,
    adopt: bool,
    dry_run: bool,
    restore: str | None,
    accept: str | None,
    reason: str | None,
) -> int:
    """Bring the daily reports up to date.

    Lists TARGET, adds every published MEF to the report of its meta file's day, and closes past days.
    With [seal] key it seals them. It needs no spool or ledger, and purges nothing.
    """
    if rezone and invocation.config.timezone is None:
        raise ConfigError("--rezone needs the new zone; give --tz, or set timezone")
    if (restore, accept) != (None, None):
        invocation.require_one_engine("--restore or --accept")
        if target is None and len(invocation.config.targets) > 1:
            raise ConfigError("--restore and --accept are for one target; name it")
    if adopt:
        invocation.require_one_engine("--adopt")
    state = invocation.with_spool(spool).state_folder
    if adopt and state is None:
        raise ConfigError("--adopt changes the publisher's ledger; give its --spool DIR, or its -c FILE")
    work = partial(
        reconcile_target,
        state=state,
        rezone=rezone,
        adopt=adopt,
        dry_run=dry_run,
        restore=restore,
        accept=accept,
        reason=reason,
    )
    return show_passes(invocation, _on_each(invocation.config, target, work), dry_run=dry_run)


@click.command()
@click.argument("target", required=False)
@spool_option
@dry_run_option
@shared_options
def purge(invocation: Invocation, target: str | None, spool: str | None, dry_run: bool) -> int:
    """Update the reports, then remove expired meta files.

    A meta file stays while any of its MEFs is not accounted for. Reports are never removed.
    """
    work = partial(purge_target, state=invocation.with_spool(spool).state_folder, dry_run=dry_run)
    return show_passes(invocation, _on_each(invocation.config, target, work), dry_run=dry_run)


def _on_each(
    config: Config, wanted: str | None, work: Callable[[Target], TargetResult]
) -> list[TargetResult]:
    def run(target: Target) -> TargetResult:
        try:
            with target:
                return work(target)
        except MefpubError as error:
            return TargetResult(target=target.name, error=error)

    return side_by_side(run, configured_targets(config, [] if wanted is None else [wanted]))
