"""`mefpub run`."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import click

from mefpub.cli.invocation import Invocation, dry_run_option, site_options
from mefpub.cli.logs import log_as_a_service
from mefpub.cli.output import print_json, say
from mefpub.config.settings import Config
from mefpub.system.memory import share_one_heap

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@click.command()
@dry_run_option
@site_options
def run(invocation: Invocation, dry_run: bool) -> int:
    """Do everything that is configured, continuously.

    It publishes each MEF as it appears, closes days, purges and audits. With a [stream] it also fills,
    archives, expires and generates. A second instance waits as the standby. SIGHUP makes it read the
    configuration again, and SIGTERM or SIGINT ends it.
    """
    share_one_heap()
    hung_up = threading.Event()

    def reload() -> Config | None:
        if not hung_up.is_set():
            return None
        hung_up.clear()
        return _settings(invocation.load_again())

    with _stopped_by_signals(hung_up) as stop:
        # After the handlers, so that a signal during the imports ends it cleanly too.
        from mefpub.service.run import run_service

        log_as_a_service()
        result = run_service(_settings(invocation), stop=stop, dry_run=dry_run, reload=reload)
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


def _settings(invocation: Invocation) -> Config:
    """With only the engines of `--engine`."""
    site, chosen = invocation.config, {each.engine for each in invocation.engines}
    return replace(site, engines={name: each for name, each in site.engines.items() if name in chosen})


@contextmanager
def _stopped_by_signals(hung_up: threading.Event) -> Iterator[threading.Event]:
    stop = threading.Event()

    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def watch() -> None:
        # The kernel may give a signal to any thread, and Python's handlers wait for the main one to wake.
        with open(reader, "rb", buffering=0) as numbers:
            while number := numbers.read(1):
                if number[0] in _SIGNALS:
                    (hung_up if number[0] == signal.SIGHUP else stop).set()

    threading.Thread(target=watch, daemon=True).start()
    wakeup_before = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    before = {number: signal.signal(number, lambda *_: None) for number in _SIGNALS}
    try:
        yield stop
    finally:
        # Once it is ending, a second signal must not change the exit code.
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if stop.is_set() else handler)
        signal.set_wakeup_fd(wakeup_before)
        os.close(writer)
