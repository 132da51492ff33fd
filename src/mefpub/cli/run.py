"""`mefpub run`."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from mefpub.cli.invocation import Invocation, dry_run_option, shared_options
from mefpub.cli.logs import log_as_a_service
from mefpub.cli.output import print_json, say


@click.command()
@dry_run_option
@shared_options
def run(invocation: Invocation, dry_run: bool) -> int:
    """Do everything that is configured, continuously.

    It publishes each MEF as it appears, closes days, purges and audits. With a [stream] it also fills,
    archives, expires and generates. A second instance waits as the standby. SIGTERM or SIGINT ends it.
    """
    with _stopped_by_signals() as stop:
        # After the handlers, so that a signal during the imports ends it cleanly too.
        from mefpub.service.running import run_service

        log_as_a_service()
        result = run_service(invocation.config, stop=stop, dry_run=dry_run)
    if invocation.as_json:
        print_json({**vars(result), "dry_run": dry_run})
    elif dry_run:
        for task in result.tasks:
            say(f"would {task}")
    if result.unfinished:
        # Python's own exit would wait for the thread pools under those tasks.
        sys.stdout.flush()
        os._exit(0)
    return 0


@contextmanager
def _stopped_by_signals() -> Iterator[threading.Event]:
    stop = threading.Event()

    def handle(*_: object) -> None:
        # From another thread, since the interrupted one may be holding the event's lock.
        threading.Thread(target=stop.set, daemon=True).start()

    before = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        # Once it is ending, a second signal must not change the exit code.
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if stop.is_set() else handler)
