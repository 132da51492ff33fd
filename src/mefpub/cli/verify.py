"""`mefpub verify`."""

import functools
import importlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import click

from mefpub.cli.invocation import Invocation, shared_options
from mefpub.cli.output import counted, print_findings, say
from mefpub.cli.per_target import conclude, on_each
from mefpub.cli.progress import progress_bars
from mefpub.errors import ConfigError
from mefpub.formats.findings import Finding
from mefpub.storage.open import configured_targets
from mefpub.storage.sharing import sharing
from mefpub.storage.target import Target
from mefpub.verify.api import Verification, verify_target
from mefpub.verify.checkpoint import default_checkpoint
from mefpub.verify.cluster import require_dask
from mefpub.verify.findings import MOST_FINDINGS

_CHECKS = {
    "ledger": "by the ledger's SHA-256",
    "seal": "by the seal's SHA-256",
    "done_file": "by the done file's SHA-256",
    "framing": "only for being whole",
}


@click.command()
@click.argument("places", nargs=-1, metavar="[TARGET]...")
@click.option("--deep", is_flag=True, help="Also read every MEF, and check its gzip, count and checksum.")
@click.option(
    "--checkpoint",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where --deep keeps its progress. Default: in the state directory, if there is one.",
)
@click.option("--workers", type=click.IntRange(1, 1024), metavar="N", help="Processes. Default: one a core.")
@click.option("--scheduler", metavar="ADDRESS", help="Count on this Dask cluster, such as tcp://host:8786.")
@click.option("--seals", is_flag=True, help="Check the seals' signatures and chain, and the files by them.")
@click.option("--key", "keys", multiple=True, metavar="FILE", help="A public key for --seals. Repeatable.")
@click.option("--from", "first", metavar="DAY", help="With --seals: earlier days may have been archived.")
@click.option("--to", "last", metavar="DAY", help="With --seals: every day up to this one must be sealed.")
@click.option("--mefs", metavar="PLACE", help="With --seals: the MEFs' place, if TARGET is a control place.")
@shared_options
def verify(
    invocation: Invocation,
    places: tuple[str, ...],
    deep: bool,
    checkpoint: Path | None,
    workers: int | None,
    scheduler: str | None,
    seals: bool,
    keys: tuple[str, ...],
    first: str | None,
    last: str | None,
    mefs: str | None,
) -> int:
    """Compare reports, meta files and MEFs with each other, the ledger and the seals.

    Writes nothing to the target. Without a TARGET, verifies every configured one. With --seals and
    --key it needs no configuration or ledger.
    """
    if seals:
        if (checkpoint, workers, scheduler) != (None, None, None):
            raise ConfigError("--checkpoint, --workers and --scheduler do not go with --seals")
        from mefpub.cli.verify_seals import check_seals

        return check_seals(invocation, places, keys, first, last, mefs)
    if keys or (first, last, mefs) != (None, None, None):
        raise ConfigError("--key, --from, --to and --mefs go with --seals; add it")
    if not deep and (checkpoint, workers, scheduler) != (None, None, None):
        raise ConfigError("--checkpoint, --workers and --scheduler go with --deep; add it")
    if workers and scheduler is not None:
        raise ConfigError("give either --workers or --scheduler")
    if checkpoint:
        invocation.require_one_engine("--checkpoint")
    if scheduler is not None:
        _quieten_dask()
    config = invocation.config
    state = config.state_folder

    with progress_bars() as show:

        def of_target(target: Target) -> Verification:
            return verify_target(
                target,
                deep=deep,
                events=config.events,
                checkpoint=checkpoint or (default_checkpoint(state, target.url) if deep and state else None),
                workers=workers,
                scheduler=scheduler,
                progress=functools.partial(show, target.name) if show else None,
                state=state,
            )

        # The workers of --deep each keep a connection for as long as a download takes.
        with sharing(None) if deep else nullcontext():
            outcomes = on_each(configured_targets(config, places), of_target)
    return conclude(invocation, outcomes, _print)


def _quieten_dask() -> None:
    """Importing Dask gives its loggers handlers, and standard error is for our own lines."""
    require_dask()
    importlib.import_module("distributed")
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("distributed", "tornado"):
            logging.getLogger(name).handlers.clear()


def _print(result: Verification) -> None:
    contents = [
        counted(result.reports, "report"),
        counted(result.meta_files, "meta file"),
        counted(result.mefs, "MEF"),
    ]
    if result.seals:
        contents.append(counted(result.seals, "seal"))
    if result.in_flight:
        contents.append(f"{result.in_flight:,} in flight")
    say(f"{result.target}: {', '.join(contents)}; {counted(sum(result.finding_counts.values()), 'finding')}")
    if result.unchecked:
        say(f"not checked: {result.unchecked}")
    if result.pruned_until:
        say(f"not held against the ledger, which is pruned: the days up to {result.pruned_until}")
    encrypted = sum(result.encrypted.values())
    if result.events is not None and (result.recounted or not (encrypted or result.unchecked)):
        resumed = (
            f", {result.resumed:,} of them in an earlier run" if result.resumed and not encrypted else ""
        )
        say(f"counted {counted(result.events, 'event')} in {counted(result.recounted, 'MEF')}{resumed}")
    if encrypted:
        ways = (f"{result.encrypted[key]:,} {way}" for key, way in _CHECKS.items() if key in result.encrypted)
        files = counted(encrypted, "encrypted MEF")
        say(f"checked {files}, whose events cannot be counted: {', '.join(ways)}")
    print_counted(result.findings, result.finding_counts)


def print_counted(findings: Sequence[Finding], counts: Mapping[str, int]) -> None:
    print_findings(findings)
    for kind, number in counts.items():
        if number > MOST_FINDINGS:
            say(f"{kind}: {number - MOST_FINDINGS:,} more are not shown")
