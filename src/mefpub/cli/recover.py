"""`mefpub recover`."""

from collections.abc import Sequence

import click

from mefpub.audit.findings import accept_text
from mefpub.cli.invocation import FINDINGS, Invocation, dry_run_option, shared_options, spool_option
from mefpub.cli.output import counted, print_findings, print_json, print_table, say
from mefpub.cli.passes import show_passes
from mefpub.cli.per_target import conclude, on_each
from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.formats.findings import command
from mefpub.ledger.owner import require_own_state, state_owner
from mefpub.recover.api import Recovery, recover_target
from mefpub.recover.decisions import settle_files, targets_awaiting
from mefpub.recover.done_files import restore_done_files
from mefpub.recover.plan import RepairStep
from mefpub.spool.folder import mef_names
from mefpub.spool.retention import remove_delivered
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target

_TO_DO = {
    "report": "{apply} adds the delivered MEFs to the report",
    "decide": "first resolve {file}; `mefpub status` says how",
    "archived": "nothing is sent, since an old report that is gone or unreadable may list them: put it back, "
    "or, if it does list them, {accept}; if no report was ever removed, "
    "set the target's complete_history = true and run {apply}",
    "publish": "run `mefpub publish`: {file} is waiting, and reaches past the gap",
    "send": "{apply} sends {file} from {source}",
    "generate": "{apply} generates a MEF from the event files, and sends it",
    "rebuild": "{apply} rebuilds a MEF from the event files, and sends it",
    "logs": "take them from the transaction logs with "
    "`mefpub stream fill --log FILE --from {low} --to {high}`, then run {apply}",
}
_NO_TREE = (
    "no copy was found, and stream.path is not set; have the engine make a MEF of exactly these GTCs "
    "from its transaction logs, put it in the spool, then run {apply}"
)


@click.command()
@click.argument("target", required=False)
@spool_option
@click.option("--apply", is_flag=True, help="Carry the plan out.")
@click.option(
    "--resend", metavar="NAME", multiple=True, help="Send this MEF, whatever its state. Repeatable."
)
@click.option("--delivered", metavar="NAME", multiple=True, help="Take this one as delivered. Repeatable.")
@click.option("--done", metavar="NAME", multiple=True, help="Write this MEF's done file again. Repeatable.")
@click.option("--release", is_flag=True, help="Let spool.keep remove what the consumer has confirmed.")
@click.option("--reason", metavar="TEXT", help="Why, for the record that `history` shows.")
@dry_run_option
@shared_options
def recover(
    invocation: Invocation,
    target: str | None,
    spool: str | None,
    apply: bool,
    resend: tuple[str, ...],
    delivered: tuple[str, ...],
    done: tuple[str, ...],
    release: bool,
    reason: str | None,
    dry_run: bool,
) -> int:
    """Repair gaps, or resolve a file in doubt.

    For each gap it sends a MEF that the spool or another target still has, else rebuilds the missing
    GTCs from the event files, else names the range that must come from the transaction logs. Without
    --apply it only shows the plan. --resend, --delivered, --done and --release act at once, and repair
    nothing else.
    """
    if resend or delivered or done or release:
        invocation.require_one_engine("--release" if release else "a MEF's name")
    config = invocation.with_spool(spool)
    require_own_state(state_owner(invocation.config, config))
    targets = configured_targets(config, [] if target is None else [target])
    if done:
        if apply or resend or delivered or release or dry_run:
            raise ConfigError("give --done without --apply, --resend, --delivered, --release and --dry-run")
        return _restore(invocation, config, _only_target(config, targets, done), done, reason)
    if resend or delivered or release:
        with _only_target(config, targets, [*resend, *delivered]) as chosen:
            result = settle_files(
                config,
                chosen,
                resend=resend,
                delivered=delivered,
                dry_run=dry_run,
                release=release,
                reason=reason,
            )
        removed = remove_delivered(config, [chosen]) if release and not dry_run else 0
        if invocation.as_json or result.published or result.planned:
            return show_passes(invocation, [result], dry_run=dry_run, removed=removed)
        resolved, released = ("would resolve", "would release") if dry_run else ("resolved", "released")
        if resend or delivered:
            say(
                f"{chosen.name}: {resolved} {counted(len(resend) + len(delivered), 'MEF')}, with nothing sent"
            )
        if resend and not result.findings:
            say("what the spool does not have is sent by `mefpub recover --apply`, once it is a gap")
        if release:
            for name in sorted(result.released) if dry_run else ():
                say(name)
            say(f"{chosen.name}: {released} {counted(len(result.released), 'MEF')}")
        if removed:
            say(f"spool: removed {counted(removed, 'delivered MEF')}")
        print_findings(result.findings)
        return FINDINGS if result.findings else 0
    outcomes = on_each(
        targets, lambda each: recover_target(config, each, apply=apply and not dry_run, reason=reason)
    )
    return conclude(invocation, outcomes, print_recovery)


def _restore(
    invocation: Invocation, config: Config, target: Target, names: Sequence[str], reason: str | None
) -> int:
    with target:
        written = restore_done_files(config, target, names, reason)
    if invocation.as_json:
        print_json({"target": target.name, "done_files": written})
    else:
        say(f"{target.name}: wrote {counted(len(written), 'done file')}")
    return 0


def _only_target(config: Config, targets: Sequence[Target], names: Sequence[str]) -> Target:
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
        sent = (
            f"sent {step.file} from {step.source}" if step.file else "rebuilt from the event files, and sent"
        )
        say(f"{recovery.target}: {step.gtcs}: {sent}")
    if recovery.plan:
        print_table(
            ("Target", "Missing GTCs", "Repair"),
            ((recovery.target, step.gtcs, _repair_text(step, recovery)) for step in recovery.plan),
        )
    else:
        say(f"{recovery.target}: no gaps")
    print_findings(finding for finding in recovery.findings if finding.kind != "gap")


def _repair_text(step: RepairStep, recovery: Recovery) -> str:
    phrase = _NO_TREE if step.action == "logs" and not recovery.has_tree else _TO_DO[step.action]
    return phrase.format(
        file=step.file,
        source=step.source,
        accept=accept_text(step.gtcs),
        low=step.min_gtc,
        high=step.max_gtc,
        apply=command("recover", recovery.target, "--apply"),
    )
