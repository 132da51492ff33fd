"""`mefpub recover`."""

from collections.abc import Sequence

import click

from mefpub.cli.invocation import FINDINGS, Invocation, dry_run_option, shared_options, spool_option
from mefpub.cli.output import counted, print_findings, print_table, say
from mefpub.cli.passes import show_passes
from mefpub.cli.per_target import conclude, on_each
from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.ledger.owner import require_own_state, state_owner
from mefpub.publish.decisions import settle_files, targets_awaiting
from mefpub.recover.api import Recovery, recover_target
from mefpub.recover.wording import done_text, repair_text
from mefpub.spool.folder import mef_names
from mefpub.spool.retention import remove_delivered
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target


@click.command()
@click.argument("target", required=False)
@spool_option
@click.option("--apply", is_flag=True, help="Carry the plan out.")
@click.option(
    "--resend", metavar="NAME", multiple=True, help="Send this MEF, whatever its state. Repeatable."
)
@click.option("--delivered", metavar="NAME", multiple=True, help="Take this one as delivered. Repeatable.")
@click.option("--release", is_flag=True, help="Let spool.keep remove what the consumer has confirmed.")
@dry_run_option
@shared_options
def recover(
    invocation: Invocation,
    target: str | None,
    spool: str | None,
    apply: bool,
    resend: tuple[str, ...],
    delivered: tuple[str, ...],
    release: bool,
    dry_run: bool,
) -> int:
    """Repair gaps, or settle a file in doubt.

    For each gap it sends a MEF that the spool or another target still has, else rebuilds the missing
    GTCs from the event files, else names the range that must come from the transaction logs. Without
    --apply it only shows the plan. --resend, --delivered and --release act at once, and repair nothing else.
    """
    config = invocation.with_spool(spool)
    require_own_state(state_owner(invocation.config, config))
    targets = configured_targets(config, [] if target is None else [target])
    if resend or delivered or release:
        with _the_one(config, targets, [*resend, *delivered]) as chosen:
            result = settle_files(
                config, chosen, resend=resend, delivered=delivered, dry_run=dry_run, release=release
            )
        removed = remove_delivered(config, [chosen]) if release and not dry_run else 0
        if invocation.as_json or result.published or result.planned:
            return show_passes(invocation, [result], dry_run=dry_run, removed=removed)
        if resend or delivered:
            settled = counted(len(resend) + len(delivered), "MEF")
            say(f"{chosen.name}: {'would settle' if dry_run else 'settled'} {settled}, with nothing sent")
        if resend and not result.findings:
            say("what the spool does not have is sent by `mefpub recover --apply`, once it is a gap")
        if release:
            for name in sorted(result.released) if dry_run else ():
                say(name)
            released = counted(len(result.released), "MEF")
            say(f"{chosen.name}: {'would release' if dry_run else 'released'} {released}")
        if removed:
            say(f"spool: removed {counted(removed, 'delivered MEF')}")
        print_findings(result.findings)
        return FINDINGS if result.findings else 0
    outcomes = on_each(targets, lambda each: recover_target(config, each, apply=apply and not dry_run))
    return conclude(invocation, outcomes, print_recovery)


def _the_one(config: Config, targets: Sequence[Target], names: Sequence[str]) -> Target:
    """What one consumer says of a file tells nothing of another's."""
    if len(targets) == 1:
        return targets[0]
    awaiting = targets_awaiting(config, targets, names or list(mef_names(config.require_spool())))
    if len(awaiting) != 1:
        choices = ", ".join(sorted(each.name for each in awaiting or targets))
        raise ConfigError(f"name the target that this is about: one of {choices}")
    return awaiting.pop()


def print_recovery(recovery: Recovery) -> None:
    for step in recovery.done:
        say(f"{recovery.target}: {step.gtcs}: {done_text(step)}")
    if recovery.plan:
        print_table(
            ("Target", "Missing GTCs", "Repair"),
            ((recovery.target, step.gtcs, repair_text(step, recovery)) for step in recovery.plan),
        )
    else:
        say(f"{recovery.target}: no gaps")
    print_findings(finding for finding in recovery.findings if finding.kind != "gap")
