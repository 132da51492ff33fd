"""`mefpub publish`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from mefpub.cli.engines import with_targets
from mefpub.cli.invocation import (
    Invocation,
    dry_run_option,
    on_each_engine,
    site_options,
    spool_option,
    worst,
)
from mefpub.cli.output import say
from mefpub.cli.passes import show_passes
from mefpub.cli.progress import progress_bars
from mefpub.config.settings import Config
from mefpub.errors import MefpubError
from mefpub.formats.wording import counted
from mefpub.ledger.owner import state_owner
from mefpub.publish.api import PublishResult, publish_for
from mefpub.publish.engines import engine_progress, for_engines
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.system.processes import ProcessPool

log = logging.getLogger(__name__)

Outcome = PublishResult | MefpubError


@click.command()
@spool_option
@click.option("--to", metavar="TARGET", multiple=True, help="A configured name, a URL or a path. Repeatable.")
@click.option("--metrics-file", metavar="FILE", help="Write Prometheus metrics to this file afterwards.")
@dry_run_option
@site_options
def publish(
    invocation: Invocation, spool: str | None, to: tuple[str, ...], metrics_file: str | None, dry_run: bool
) -> int:
    """Deliver every pending MEF, and report it.

    Without --to, to every configured target. Running it again sends nothing twice.
    """
    chosen = with_targets(invocation, to)
    configs, words = [config for config, _ in chosen], {config.engine: own for config, own in chosen}
    for config in configs:
        config.require_one_engine()
    if spool is not None:
        invocation._replace(engines=tuple(configs)).require_one_engine("--spool")
    opened: dict[str | None, tuple[Config, list[Target]]] = {}

    def work(configured: Config, processes: ProcessPool) -> PublishResult:
        config = invocation._replace(config=configured).with_spool(spool)
        config.require_spool()
        with ExitStack() as stack:
            targets = [stack.enter_context(each) for each in configured_targets(config, words[config.engine])]
            opened[config.engine] = config, targets
            owner, own = state_owner(configured, config), engine_progress(progress, config)
            return publish_for(owner, config, targets, dry_run=dry_run, progress=own, processes=processes)

    metrics = (
        None if dry_run else Path(metrics_file) if metrics_file else invocation.config.service.metrics_file
    )
    outcomes: dict[str | None, Outcome] = {}
    try:
        with progress_bars() as progress:
            outcomes.update(zip(words, for_engines(configs, work), strict=True))
    finally:
        unwritten = _write_metrics(metrics, list(opened.values()), outcomes) if metrics and opened else 0
    calls = [(config, partial(_show, invocation, outcomes[config.engine], dry_run)) for config in configs]
    return worst([on_each_engine(invocation, calls), unwritten])


def _show(invocation: Invocation, result: Outcome, dry_run: bool) -> int:
    if isinstance(result, MefpubError):
        raise result
    code = show_passes(invocation, result.targets, dry_run=dry_run, removed=result.removed)
    if result.removed and not invocation.as_json:
        say(f"spool: {'would remove' if dry_run else 'removed'} {counted(result.removed, 'delivered MEF')}")
    return code


def _write_metrics(
    path: Path, engines: Sequence[tuple[Config, Sequence[Target]]], outcomes: Mapping[str | None, Outcome]
) -> int:
    from mefpub.service.engine_metrics import merged
    from mefpub.service.metrics import pass_metrics, write_text_file

    metrics = {}
    for config, targets in engines:
        outcome = outcomes.get(config.engine)
        results = outcome.targets if isinstance(outcome, PublishResult) else ()
        metrics[config.engine_label] = pass_metrics(config, targets, results)
    try:
        write_text_file(path, merged(metrics))
    except MefpubError as error:
        log.error("%s", error)
        return error.exit_code
    return 0
