"""`mefpub publish`."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from mefpub.cli.invocation import Invocation, dry_run_option, shared_options, spool_option, worst
from mefpub.cli.output import say
from mefpub.cli.passes import show_passes
from mefpub.cli.progress import progress_bars
from mefpub.config.settings import Config
from mefpub.errors import MefpubError
from mefpub.formats.wording import counted
from mefpub.ledger.owner import state_owner
from mefpub.publish.api import publish_for
from mefpub.publish.summary import TargetResult
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target

log = logging.getLogger(__name__)


@click.command()
@spool_option
@click.option("--to", metavar="TARGET", multiple=True, help="A configured name, a URL or a path. Repeatable.")
@click.option("--metrics-file", metavar="FILE", help="Write Prometheus metrics to this file afterwards.")
@dry_run_option
@shared_options
def publish(
    invocation: Invocation, spool: str | None, to: tuple[str, ...], metrics_file: str | None, dry_run: bool
) -> int:
    """Deliver every pending MEF, and report it.

    Without --to, to every configured target. Running it again sends nothing twice.
    """
    config = invocation.with_spool(spool)
    config.require_spool()
    owner = state_owner(invocation.config, config)
    metrics = None if dry_run else Path(metrics_file) if metrics_file else config.service.metrics_file
    results: Sequence[TargetResult] = ()
    with ExitStack() as stack, progress_bars() as progress:
        targets = [stack.enter_context(target) for target in configured_targets(config, to)]
        try:
            result = publish_for(owner, config, targets, dry_run=dry_run, progress=progress)
            results = result.targets
        finally:
            unwritten = _write_metrics(metrics, config, targets, results) if metrics else 0
    code = show_passes(invocation, result.targets, dry_run=dry_run, removed=result.removed)
    if result.removed and not invocation.as_json:
        say(f"spool: {'would remove' if dry_run else 'removed'} {counted(result.removed, 'delivered MEF')}")
    return worst([code, unwritten])


def _write_metrics(
    path: Path, config: Config, targets: Sequence[Target], results: Sequence[TargetResult]
) -> int:
    from mefpub.service.metrics import write_metrics

    try:
        write_metrics(path, config, targets, results)
    except MefpubError as error:
        log.error("%s", error)
        return error.exit_code
    return 0
