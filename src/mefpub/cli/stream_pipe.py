"""`stream write` and `stream read`, which work on a pipe until it ends or a signal comes."""

import json
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import click

from mefpub.backend import Transaction
from mefpub.cli.invocation import FINDINGS, Invocation, dry_run_option, one_engine_options
from mefpub.cli.output import counted, print_findings, print_json, say
from mefpub.cli.stream_options import from_option, gtc_range, to_option
from mefpub.errors import ConfigError, MefpubError
from mefpub.stream.read import read_stream
from mefpub.stream.write import write_stream

log = logging.getLogger(__name__)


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


@click.command()
@click.option("--ack", is_flag=True, help="Print `stored MIN-MAX` for GTCs as soon as they are on the disk.")
@dry_run_option
@one_engine_options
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
        say(
            f"{'would write' if dry_run else 'wrote'} {counted(result.stored, 'transaction')} in "
            f"{counted(result.files, 'file')}; skipped {result.skipped:,} already there; "
            f"rejected {counted(result.rejected, 'line')}"
        )
        for gtcs in result.corrected:
            say(f"{'would correct' if dry_run else 'corrected'} {gtcs}")
        # The log has named each bad line as it came.
        print_findings(finding for finding in result.findings if finding.kind != "unreadable-line")
    return FINDINGS if result.findings else 0


@click.command()
@from_option
@to_option
@click.option("-f", "--follow", is_flag=True, help="Go on printing as the tree grows.")
@one_engine_options
def read(invocation: Invocation, low: int | None, high: int | None, follow: bool) -> int:
    """Print stored transactions as JSON Lines."""

    def flushed() -> bool:
        sys.stdout.flush()
        return stop()

    if follow and invocation.as_json:
        raise ConfigError("--follow prints lines and --json one document; give only one of them")
    with _until_signalled() as stop:
        transactions = read_stream(invocation.config, gtc_range(low, high), follow=follow, stop=flushed)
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
