"""`mefpub stream` and its commands."""

from pathlib import Path
from typing import BinaryIO

import click

from mefpub.cli.invocation import Invocation, dry_run_option, one_engine_options, shared_options
from mefpub.cli.output import counted, print_json, print_table, say
from mefpub.cli.stream_options import GTC, conclude, from_option, gtc_range, to_option
from mefpub.cli.stream_pipe import read, write
from mefpub.errors import ConfigError
from mefpub.stream.archive import archive_stream
from mefpub.stream.check import check_stream, list_stream
from mefpub.stream.expire import expire_stream
from mefpub.stream.fill import fill_stream
from mefpub.stream.sequences import SequenceResult, begin_sequence, continue_sequence


@click.group(commands=[write, read])
def stream() -> None:
    """Write, read, check, archive, fill and expire the stream_events tree."""


@stream.command()
@click.argument("tree", required=False)
@shared_options
def ls(invocation: Invocation, tree: str | None) -> int:
    """List the event files, each with its state.

    TREE is a path, a URL or the word `archive`. Left out, it is the configured tree.
    """
    _require_one_for(invocation, tree)
    result = list_stream(invocation.config, tree)
    if invocation.as_json:
        print_json(result)
        return 0
    rows = ((file.state, file.min_gtc, file.max_gtc, f"{file.size:,}", file.path) for file in result.files)
    print_table(("State", "Min GTC", "Max GTC", "Bytes", "File"), rows)
    for gtcs in result.expired:
        say(f"expired: {gtcs}")
    return 0


@stream.command()
@click.argument("tree", required=False)
@shared_options
def check(invocation: Invocation, tree: str | None) -> int:
    """Find gaps, overlaps, names that disagree and a GTC reset.

    TREE is a path, a URL or the word `archive`. Left out, it is the configured tree.
    """
    _require_one_for(invocation, tree)
    result = check_stream(invocation.config, tree)
    gtcs = f", GTCs {result.min_gtc}-{result.max_gtc}" if result.files else ""
    verdict = f"{counted(len(result.gaps), 'gap')}, {counted(len(result.overlaps), 'overlap')}"
    lines = [f"{result.tree}: {counted(result.files, 'file')}{gtcs}, {verdict}"]
    return conclude(invocation, result, lines, result.findings)


@stream.command()
@dry_run_option
@shared_options
def archive(invocation: Invocation, dry_run: bool) -> int:
    """Copy the sealed directories to shared storage."""
    result = archive_stream(invocation.config, dry_run=dry_run)
    verb = "would archive" if dry_run else "archived"
    lines = [f"{verb} {what}" for what in (*result.directories, counted(result.files, "file"))]
    return conclude(invocation, result, lines, result.findings)


@stream.command()
@from_option
@to_option
@click.option(
    "--log",
    "transaction_log",
    type=click.File("rb"),
    help="Fill every gap from this transaction log, in the format of `stream write`; - is standard input.",
)
@dry_run_option
@shared_options
def fill(
    invocation: Invocation, low: int | None, high: int | None, transaction_log: BinaryIO | None, dry_run: bool
) -> int:
    """Fill gaps from the archive and other trees.

    Unasked, only gaps within retention and max_fill are filled. With --from and --to, whatever the
    tree lacks of that range is, even if it has expired. A log also corrects invalid transactions.
    """
    if (low is None) != (high is None):
        raise ConfigError("give both --from and --to, or neither")
    if low is not None or transaction_log:
        invocation.require_one_engine("--log" if transaction_log else "a range of GTCs")
    gtcs = None if low is None else gtc_range(low, high)
    result = fill_stream(invocation.config, gtcs, transaction_log=transaction_log, dry_run=dry_run)
    lines = [f"{'would fill' if dry_run else 'filled'} {each}" for each in result.filled]
    lines += [f"{'would correct' if dry_run else 'corrected'} {each}" for each in result.corrected]
    lines.append(f"{counted(len(result.gaps), 'gap')} left")
    return conclude(invocation, result, lines, result.findings, result.unreachable)


@stream.command()
@dry_run_option
@shared_options
def expire(invocation: Invocation, dry_run: bool) -> int:
    """Remove archived files past retention, and their local copies."""
    result = expire_stream(invocation.config, dry_run=dry_run)
    verb = "would remove" if dry_run else "removed"
    total = f"{counted(len(result.removed), 'archived file')} and {len(result.removed_local):,} local"
    lines = [f"{verb} {what}" for what in dict.fromkeys((*result.removed, *result.removed_local, total))]
    return conclude(invocation, result, lines, result.findings)


@stream.command("new-sequence")
@click.argument("next_file", metavar="FILE", type=click.Path(path_type=Path))
@click.option(
    "--from", "first", type=GTC, metavar="GTC", help="The first GTC, if the engine went back to a checkpoint."
)
@dry_run_option
@one_engine_options
def new_sequence(invocation: Invocation, next_file: Path, first: int | None, dry_run: bool) -> int:
    """After a GTC reset, move the kept events to a new tree.

    FILE is the new sequence's configuration, with a new engine name and new folders.
    """
    result = begin_sequence(invocation.config, next_file, first=first, dry_run=dry_run)
    lines = _sequence_lines(result, "would move" if dry_run else "moved")
    if not dry_run:
        lines.append(
            "to finish the old sequence, run `mefpub generate --flush` and `mefpub publish` once more"
        )
        lines.append(
            f"then add the settings of {next_file} as an engine, and run the writer with that --engine"
            if invocation.config.is_of_site
            else f"from now on, run the writer and every other command with -c {next_file}"
        )
    return conclude(invocation, result, lines, result.findings)


@stream.command("same-sequence")
@dry_run_option
@one_engine_options
def same_sequence(invocation: Invocation, dry_run: bool) -> int:
    """Declare that a GTC reset was none.

    The other events under known GTCs are taken for repeats, and are never sent.
    """
    result = continue_sequence(invocation.config, dry_run=dry_run)
    lines = _sequence_lines(result, "would store" if dry_run else "stored")
    return conclude(invocation, result, lines, result.findings)


def _require_one_for(invocation: Invocation, tree: str | None) -> None:
    if tree not in (None, "archive"):
        invocation.require_one_engine("a tree's path or URL")


def _sequence_lines(result: SequenceResult, verb: str) -> list[str]:
    lines = [f"{verb} {counted(sum(gtcs.width for gtcs in result.gtcs), 'transaction')}"]
    lines += [f"  GTCs {gtcs}" for gtcs in result.gtcs]
    if originals := result.originals:
        lines.append(f"the files that they came from are in {originals}; remove it once they are delivered")
    return lines
