"""`mefpub publish`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from mefpub.cli.invocation import Invocation, dry_run_option, shared_options
from mefpub.cli.output import counted, say
from mefpub.cli.passes import show_passes
from mefpub.cli.progress import progress_bars
from mefpub.publish.publishing import publish_spool
from mefpub.target.opening import configured_targets


@click.command()
@click.option("--spool", metavar="DIR", help="The folder with the MEFs.")
@click.option("--to", metavar="TARGET", multiple=True, help="A configured name, a URL or a path. Repeatable.")
@dry_run_option
@shared_options
def publish(invocation: Invocation, spool: str | None, to: tuple[str, ...], dry_run: bool) -> int:
    """Deliver every pending MEF, and report it.

    Without --to, to every configured target. Running it again sends nothing twice.
    """
    config = invocation.config
    if spool:
        config = replace(config, spool=replace(config.spool, path=Path(spool).absolute()))
    config.require_spool()
    with ExitStack() as stack, progress_bars() as progress:
        targets = [stack.enter_context(target) for target in configured_targets(config, to)]
        result = publish_spool(config, targets, dry_run=dry_run, progress=progress)
    code = show_passes(invocation, result.targets, dry_run=dry_run, removed=result.removed)
    if result.removed and not invocation.as_json:
        say(f"spool: {'would remove' if dry_run else 'removed'} {counted(result.removed, 'delivered MEF')}")
    return code
