"""What every command shares: its options, its logs, and the way from an error to an exit code."""

import functools
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import click

from mefpub.cli.logs import start_logging
from mefpub.cli.output import print_json
from mefpub.config.load import load_config
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.formats.days import zone_named

log = logging.getLogger(__name__)

FINDINGS = 3
_PRECEDENCE = (2, 4, 1, FINDINGS)
_LOG_FORMATS = click.Choice(["text", "json"])


class Invocation(NamedTuple):
    config: Config
    as_json: bool

    def with_spool(self, spool: str | None) -> Config:
        """The configuration, with the folder of `--spool` if that was given."""
        if spool is None:
            return self.config
        if not spool:
            raise ConfigError("--spool needs a folder")
        path = Path(os.path.expanduser(spool)).absolute()
        return replace(self.config, spool=replace(self.config.spool, path=path))


def worst(codes: Iterable[int]) -> int:
    seen = set(codes)
    return next((code for code in _PRECEDENCE if code in seen), 0)


def exit_code(error: MefpubError | None, findings: Collection[object]) -> int:
    return error.exit_code if error else FINDINGS if findings else 0


def _nowhere() -> TextIO:
    return open(os.devnull, "w")


def _drop_output() -> None:
    """Otherwise Python tries again to write it when it exits, and complains."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


spool_option = click.option("--spool", metavar="DIR", help="The MEFs' folder, in place of spool.path.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would be done, and change nothing.")


def shared_options(function: Callable[..., int]) -> Callable[..., None]:
    """Add the options of every command. `function` takes an `Invocation` and returns the exit code."""

    @functools.wraps(function)
    def run(
        config_file: str | None, tz: str | None, as_json: bool, verbose: bool, log_format: str, **given: Any
    ) -> None:
        # Python makes a stream None if the caller closed it.
        sys.stdout, sys.stderr = sys.stdout or _nowhere(), sys.stderr or _nowhere()
        start_logging(verbose=verbose, as_json=log_format == "json")
        try:
            config = load_config(config_file)
            config = replace(config, timezone=zone_named(tz)) if tz is not None else config
            code = function(Invocation(config, as_json), **given)
            sys.stdout.flush()
        except BrokenPipeError:
            _drop_output()
            code = 1
        except (MefpubError, OSError) as error:
            log.error("%s", _cause(error))
            code = error.exit_code if isinstance(error, MefpubError) else 1
            try:
                if as_json:
                    print_json({"error": _cause(error)})
                sys.stdout.flush()
            except OSError:
                _drop_output()
        sys.exit(code)

    for option in (
        click.option("--log-format", type=_LOG_FORMATS, default="text", help="The form of log lines."),
        click.option("-v", "--verbose", is_flag=True, help="Log each step and retry."),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON document."),
        click.option("--tz", metavar="ZONE", help="The time zone of report days."),
        click.option("-c", "--config", "config_file", metavar="FILE", help="The configuration file."),
    ):
        run = option(run)
    return run
