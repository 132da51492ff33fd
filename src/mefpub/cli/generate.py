"""`mefpub generate`."""

from dataclasses import asdict, replace

import click

from mefpub.cli.invocation import Invocation, dry_run_option, shared_options
from mefpub.cli.output import counted
from mefpub.cli.stream_options import conclude
from mefpub.generate.api import generate_mefs
from mefpub.generate.recut import recut_mefs
from mefpub.registry.plugins import installed


@click.command()
@click.option("--flush", is_flag=True, help="Close the last MEF now, however small and young it is.")
@dry_run_option
@shared_options
def generate(invocation: Invocation, flush: bool, dry_run: bool) -> int:
    """Make MEFs from the event files, into the spool."""
    result = generate_mefs(invocation.config, flush=flush, dry_run=dry_run)
    if not dry_run:
        recut = recut_mefs(invocation.config)
        installed().announce(recut.findings)
        result = replace(
            result,
            mefs=(*result.mefs, *recut.mefs),
            findings=(*result.findings, *recut.findings),
            unreachable=(*result.unreachable, *recut.unreachable),
        )
    events = sum(entry.events or 0 for entry in result.mefs)
    mefs = [{"name": each.mef, **asdict(each.mef.gtcs), "events": each.events} for each in result.mefs]
    lines = [f"{entry.mef}  {counted(entry.events or 0, 'event')}" for entry in result.mefs]
    verb = "would make" if dry_run else "made"
    lines.append(f"{verb} {counted(len(result.mefs), 'MEF')} with {counted(events, 'event')}")
    if waiting := result.waiting:
        lines.append(f"the GTCs {waiting} wait for more events or for max_age; --flush closes their MEF now")
    document = {**vars(result), "mefs": mefs, "events": events}
    return conclude(invocation, document, lines, result.findings, result.unreachable)
