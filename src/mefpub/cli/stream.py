"""`mefpub stream` and its commands."""

import json
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from mefpub.backend import Transaction
from mefpub.cli.invocation import FINDINGS, Invocation, dry_run_option, shared_options
from mefpub.cli.output import counted, print_findings, print_json, print_table, say
from mefpub.errors import ConfigError, MefpubError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import MAX_GTC, GtcRange
from mefpub.stream.archive import archive_stream
from mefpub.stream.check import check_stream, list_stream
from mefpub.stream.expire import expire_stream
from mefpub.stream.fill import fill_stream
from mefpub.stream.read import read_stream
from mefpub.stream.sequences import SequenceResult, begin_sequence, continue_sequence
from mefpub.stream.write import write_stream

log = logging.getLogger(__name__)

_GTC = click.IntRange(0, MAX_GTC)
_from_option = click.option("--from", "low", type=_GTC, metavar="GTC", help="The first GTC.")
_to_option = click.option("--to", "high", type=_GTC, metavar="GTC", help="The last GTC.")


def conclude(invocation: Invocation, findings: Sequence[Finding], unreachable: Sequence[str] = ()) -> int:
    """Show what is to be looked at, and give the exit code."""
    if not invocation.as_json:
        print_findings(findings)
    for cause in unreachable:
        log.error("%s", cause)
    return 1 if unreachable else FINDINGS if findings else 0


def _say_corrected(corrected: Sequence[GtcRange], dry_run: bool) -> None:
    for gtcs in corrected:
        say(f"{'would correct' if dry_run else 'corrected'} {gtcs}")


def _range(low: int | None, high: int | None) -> GtcRange:
    gtcs = GtcRange(low or 0, MAX_GTC if high is None else high)
    if gtcs.min_gtc > gtcs.max_gtc:
        raise ConfigError(f"--from {low} is above --to {high}")
    return gtcs


@contextmanager
def _until_signalled() -> Iterator[Callable[[], bool]]:
    """Turns SIGINT and SIGTERM into a request to stop cleanly. A second one has its usual effect."""
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.getsignal(number) for number in signals}
    received: list[int] = []

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        received.append(number)
        restore()

    for number in signals:
        signal.signal(number, note)
    try:
        yield lambda: bool(received)
    finally:
        restore()


@click.group()
def stream() -> None:
    """Write, read, check, archive, fill and expire the stream_events tree."""


@stream.command()
@click.option("--ack", is_flag=True, help="Print `stored MIN-MAX` for GTCs as soon as they are on the disk.")
@dry_run_option
@shared_options
def write(invocation: Invocation, ack: bool, dry_run: bool) -> int:
    """Store transactions from standard input.

    \b
    One a line, those without events included:
      {"gtc": 12001, "time": 1537400637, "events": ["<MtxEventRecordData>...</MtxEventRecordData>"]}
    """
    if ack and invocation.as_json:
        raise ConfigError("--ack prints lines and --json one document; give only one of them")
    if sys.stdin is None:
        raise ConfigError("standard input is closed; send the transactions there")
    with _until_signalled() as stop:
        on_stored = (lambda gtcs: print(f"stored {gtcs}", flush=True)) if ack else None
        result = write_stream(
            invocation.config, sys.stdin.buffer, dry_run=dry_run, on_stored=on_stored, stop=stop
        )
    if invocation.as_json:
        print_json(result)
    else:
        verb = "would write" if dry_run else "wrote"
        say(
            f"{verb} {counted(result.stored, 'transaction')} in {counted(result.files, 'file')}; "
            f"skipped {result.skipped:,} already there; refused {counted(result.rejected, 'line')}"
        )
        _say_corrected(result.corrected, dry_run)
        # The log has named each bad line as it came.
        print_findings(finding for finding in result.findings if finding.kind != "unreadable-line")
    return FINDINGS if result.findings else 0


@stream.command()
@_from_option
@_to_option
@click.option("-f", "--follow", is_flag=True, help="Go on printing as the tree grows.")
@shared_options
def read(invocation: Invocation, low: int | None, high: int | None, follow: bool) -> int:
    """Print stored transactions as JSON Lines."""

    def flushed() -> bool:
        sys.stdout.flush()
        return stop()

    if follow and invocation.as_json:
        raise ConfigError("--follow prints lines and --json one document; give only one of them")
    with _until_signalled() as stop:
        transactions = read_stream(invocation.config, _range(low, high), follow=follow, stop=flushed)
        if invocation.as_json:
            return _print_document(_lines(transactions, stop)) or int(stop())
        sys.stdout.writelines(f"{line}\n" for line in _lines(transactions, stop))
        return int(stop() and not follow)


def _lines(transactions: Iterable[Transaction], stop: Callable[[], bool]) -> Iterator[str]:
    for each in transactions:
        if stop():
            return
        yield json.dumps({"gtc": each.gtc, "time": each.time, "events": each.events})


def _print_document(lines: Iterator[str]) -> int:
    """One document of any size, which stays whole if an error ends it."""
    sys.stdout.write('{"transactions": [')
    try:
        sys.stdout.writelines(f"{',' if at else ''}\n{line}" for at, line in enumerate(lines))
    except MefpubError as error:
        log.error("%s", error)
        print(f'\n], "error": {json.dumps(str(error))}}}')
        return error.exit_code
    print("\n]}")
    return 0


@stream.command()
@click.argument("tree", required=False)
@shared_options
def ls(invocation: Invocation, tree: str | None) -> int:
    """List the event files, each with its state.

    TREE is a path, a URL or the word `archive`. Left out, it is the configured tree.
    """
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
    result = check_stream(invocation.config, tree)
    if invocation.as_json:
        print_json(result)
    else:
        held = f", GTCs {result.min_gtc}-{result.max_gtc}" if result.files else ""
        verdict = f"{counted(len(result.gaps), 'gap')}, {counted(len(result.overlaps), 'overlap')}"
        say(f"{result.tree}: {counted(result.files, 'file')}{held}, {verdict}")
    return conclude(invocation, result.findings)


@stream.command()
@dry_run_option
@shared_options
def archive(invocation: Invocation, dry_run: bool) -> int:
    """Copy the sealed directories to shared storage."""
    result = archive_stream(invocation.config, dry_run=dry_run)
    if invocation.as_json:
        print_json(result)
    else:
        verb = "would archive" if dry_run else "archived"
        for name in result.directories:
            say(f"{verb} {name}")
        say(f"{verb} {counted(result.files, 'file')}")
    return conclude(invocation, result.findings)


@stream.command()
@_from_option
@_to_option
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
    gtcs = None if low is None else _range(low, high)
    result = fill_stream(invocation.config, gtcs, transaction_log=transaction_log, dry_run=dry_run)
    if invocation.as_json:
        print_json(result)
    else:
        for filled in result.filled:
            say(f"{'would fill' if dry_run else 'filled'} {filled}")
        _say_corrected(result.corrected, dry_run)
        say(f"{counted(len(result.gaps), 'gap')} left")
    return conclude(invocation, result.findings, result.unreachable)


@stream.command()
@dry_run_option
@shared_options
def expire(invocation: Invocation, dry_run: bool) -> int:
    """Remove archived files past retention, and their local copies."""
    result = expire_stream(invocation.config, dry_run=dry_run)
    if invocation.as_json:
        print_json(result)
    else:
        verb = "would remove" if dry_run else "removed"
        for path in dict.fromkeys((*result.removed, *result.removed_local)):
            say(f"{verb} {path}")
        say(f"{verb} {counted(len(result.removed), 'archived file')} and {len(result.removed_local):,} local")
    return conclude(invocation, result.findings)


@stream.command("new-sequence")
@click.argument("next_file", metavar="FILE", type=click.Path(path_type=Path))
@click.option(
    "--from",
    "first",
    type=_GTC,
    metavar="GTC",
    help="The first GTC, if the engine went back to a checkpoint.",
)
@dry_run_option
@shared_options
def new_sequence(invocation: Invocation, next_file: Path, first: int | None, dry_run: bool) -> int:
    """After a GTC reset, move the kept events to a new tree.

    FILE is the new sequence's configuration, with a new engine name and new folders.
    """
    result = begin_sequence(invocation.config, next_file, first=first, dry_run=dry_run)
    _print_sequence(invocation, result, "would move" if dry_run else "moved")
    if not (dry_run or invocation.as_json):
        say("to finish the old sequence, run `mefpub generate --flush` and `mefpub publish` once more")
        say(f"from now on, run the writer and every other command with -c {next_file}")
    return conclude(invocation, result.findings)


@stream.command("same-sequence")
@dry_run_option
@shared_options
def same_sequence(invocation: Invocation, dry_run: bool) -> int:
    """Declare that a GTC reset was none.

    The other events under known GTCs are taken for repeats, and are never sent.
    """
    result = continue_sequence(invocation.config, dry_run=dry_run)
    _print_sequence(invocation, result, "would store" if dry_run else "stored")
    return conclude(invocation, result.findings)


def _print_sequence(invocation: Invocation, result: SequenceResult, verb: str) -> None:
    if invocation.as_json:
        print_json(result)
        return
    say(f"{verb} {counted(sum(gtcs.width for gtcs in result.gtcs), 'transaction')}")
    for gtcs in result.gtcs:
        say(f"  GTCs {gtcs}")
    if result.originals:
        say(f"the files that they came from are in {result.originals}; remove it once they are delivered")
