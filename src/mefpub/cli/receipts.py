"""`mefpub receipts`."""

import click

from mefpub.cli.invocation import Invocation, shared_options
from mefpub.cli.output import counted, print_findings, say
from mefpub.cli.per_target import conclude, on_each
from mefpub.config.receipts import Repeats
from mefpub.errors import ConfigError, UnsetError
from mefpub.ledger.owner import require_own_state
from mefpub.receipts.api import ReceiptResult, take_receipts
from mefpub.storage.open import configured_targets


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("--target", metavar="NAME", help="The target whose consumer answered.")
@click.option(
    "--repeats",
    type=click.Choice(["same", "new"]),
    help="A MEF that an earlier CSV file listed too is the same load, or a new one.",
)
@click.option("--accept", metavar="NAME", multiple=True, help="Take this MEF as loaded once. Repeatable.")
@click.option("--reason", metavar="TEXT", help="Why, for the record of --accept.")
@shared_options
def receipts(
    invocation: Invocation,
    files: tuple[str, ...],
    target: str | None,
    repeats: Repeats | None,
    accept: tuple[str, ...],
    reason: str | None,
) -> int:
    """Take in what a consumer has loaded or rejected.

    A FILE is NAME.ack, NAME.nak, or a CSV with the column `file` and perhaps `events` and `status`. Without
    one, it reads each target's `receipts` folder. Taking the same file in again changes nothing.
    """
    config = invocation.config
    if accept:
        invocation.require_one_engine("--accept")
    require_own_state(config)
    targets = configured_targets(config, [] if target is None else [target])
    if len(targets) > 1 and (files or accept):
        names = ", ".join(each.name for each in targets)
        raise ConfigError(f"name the target whose consumer this is about: --target with one of {names}")
    has_choice = len(targets) > 1 or (len(invocation.engines) > 1 and not files)
    if has_choice and not (targets := [each for each in targets if each.settings.receipts]):
        raise UnsetError("give the files to take in, or set a target's receipts to a folder")
    outcomes = on_each(
        targets,
        lambda each: take_receipts(config, each, files, repeats=repeats, accept=accept, reason=reason),
    )
    return conclude(invocation, outcomes, _print_result)


def _print_result(result: ReceiptResult) -> None:
    taken = [f"took in {counted(result.new, 'receipt')}"]
    taken += [f"{result.repeated:,} on record already"] if result.repeated else []
    taken += [f"{counted(result.skipped, 'row')} skipped"] if result.skipped else []
    say(f"{result.target}: {', '.join(taken)}")
    if result.resolved:
        say(f"{result.target}: receipts proved the delivery of {counted(len(result.resolved), 'MEF')}")
    for name in result.waiting:
        say(f"{result.target}: {name} may be half-written, and is left for the next time")
    others = {"overdue": result.overdue, "rejected": result.rejected, "differing": result.differing}
    rest = "".join(f", {count:,} {word}" for word, count in others.items() if count)
    say(f"{result.target}: {counted(result.receipted, 'MEF')} receipted, {result.awaiting:,} awaiting{rest}")
    print_findings(result.findings)
