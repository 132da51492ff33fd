"""What every command shares: its options, its logs, and the way from an error to an exit code."""

import functools
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import click

from mefpub.cli.engines import chosen_engines, with_targets
from mefpub.cli.logs import start_logging
from mefpub.cli.output import print_json, section
from mefpub.config.load import load_config
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError, UnsetError
from mefpub.formats.days import zone_named
from mefpub.system.engine_scope import working_for

log = logging.getLogger(__name__)

FINDINGS = 3
_PRECEDENCE = (2, 4, 1, FINDINGS)
_LOG_FORMATS = click.Choice(["text", "json"])
_TARGET_PARAMETERS = ("target", "places", "to")


class EngineNeededError(ConfigError):
    """It ends the whole command, and not only one engine's part."""


class Invocation(NamedTuple):
    config: Config
    as_json: bool
    engines: tuple[Config, ...]
    """All that the command is for."""
    engine_names: tuple[str, ...]
    """As `--engine` gave them."""
    load_again: "Callable[[], Invocation]"

    def require_one_engine(self, what: str) -> None:
        if len(self.engines) > 1:
            names = ", ".join(each.engine for each in self.engines if each.engine)
            raise EngineNeededError(f"{what} is for one engine; give --engine with one of {names}")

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


def site_options(function: Callable[..., int]) -> Callable[..., None]:
    """Add the options of every command. `function` takes an `Invocation` and returns the exit code."""

    @functools.wraps(function)
    def run(
        config_file: str | None,
        engine_names: tuple[str, ...],
        tz: str | None,
        as_json: bool,
        verbose: bool,
        log_format: str,
        **given: Any,
    ) -> None:
        def load() -> Invocation:
            config = load_config(config_file)
            config = replace(config, timezone=zone_named(tz)) if tz is not None else config
            return Invocation(config, as_json, chosen_engines(config, engine_names), engine_names, load)

        # Python makes a stream None if the caller closed it.
        sys.stdout, sys.stderr = sys.stdout or _nowhere(), sys.stderr or _nowhere()
        start_logging(verbose=verbose, as_json=log_format == "json")
        try:
            with _sharing_targets(invocation := load()):
                code = function(invocation, **given)
            sys.stdout.flush()
        except BrokenPipeError:
            _drop_output()
            code = 1
        except (MefpubError, OSError) as error:
            code = _show_error(error, as_json)
        sys.exit(code)

    for option in (
        click.option("--log-format", type=_LOG_FORMATS, default="text", help="The form of log lines."),
        click.option("-v", "--verbose", is_flag=True, help="Log each step and retry."),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON document."),
        click.option("--tz", metavar="ZONE", help="The time zone of report days."),
        click.option(
            "--engine", "engine_names", metavar="NAME", multiple=True, help="Only this engine. Repeatable."
        ),
        click.option("-c", "--config", "config_file", metavar="FILE", help="The configuration file."),
    ):
        run = option(run)
    return run


def shared_options(function: Callable[..., int]) -> Callable[..., None]:
    """Like `site_options`, but `function` is called for each chosen engine in turn, with its settings."""

    @functools.wraps(function)
    def for_each(invocation: Invocation, **given: Any) -> int:
        return on_each_engine(invocation, _calls(function, invocation, given))

    return site_options(for_each)


def one_engine_options(function: Callable[..., int]) -> Callable[..., None]:
    """Like `shared_options`, for a command that cannot be meant for several engines."""

    @functools.wraps(function)
    def for_one(invocation: Invocation, **given: Any) -> int:
        calls = _calls(function, invocation, given)
        invocation._replace(engines=tuple(config for config, _ in calls)).require_one_engine("this command")
        return _in_scope(*calls[0], invocation.as_json)

    return site_options(for_one)


def on_each_engine(invocation: Invocation, calls: Sequence[tuple[Config, Callable[[], int]]]) -> int:
    """Make each call, with its output under its engine's name. One engine's failure stops no other."""
    if len(invocation.engine_names) == 1 or not calls[0][0].is_of_site:
        return _in_scope(*calls[0], invocation.as_json)
    codes: dict[str, int] = {}
    documents, unset, gap = [], [], list[str]()
    for config, call in calls:
        name = config.engine or "other places"
        heading = [*gap, f"# engine {name}" if config.engine else f"# {name}"]
        with working_for(config.engine_label), section(heading) as part:
            try:
                codes[name] = call()
            except UnsetError as error:
                unset.append(error)
                continue
            except (BrokenPipeError, EngineNeededError):
                raise
            except (MefpubError, OSError) as error:
                codes[name] = _show_error(error, invocation.as_json)
        documents.append({"engine": config.engine, **part.document})
        gap = gap if part.heading else [""]
    if not codes:
        raise unset[0]
    if invocation.as_json:
        print_json({"engines": documents})
    elif gap and any(codes.values()):
        # Otherwise one engine's failure scrolls away under the others' output.
        print(f"\n# see above: {', '.join(f'{name} (exit {code})' for name, code in codes.items() if code)}")
    return worst(codes.values())


@contextmanager
def _sharing_targets(invocation: Invocation) -> Iterator[None]:
    if len(invocation.engines) == 1:
        yield
        return
    from mefpub.storage.sharing import Sharing, sharing

    with closing(Sharing()) as shared, sharing(shared):
        yield


def _calls(
    function: Callable[..., int], invocation: Invocation, given: Mapping[str, Any]
) -> list[tuple[Config, Callable[[], int]]]:
    key = next((key for key in _TARGET_PARAMETERS if given.get(key)), None)
    is_word = key is not None and isinstance(given[key], str)
    chosen = with_targets(invocation, () if key is None else [given[key]] if is_word else given[key])
    invocation = invocation._replace(engines=tuple(config for config, _ in chosen))
    if given.get("spool") is not None:
        invocation.require_one_engine("--spool")
    calls: list[tuple[Config, Callable[[], int]]] = []
    for config, words in chosen:
        own = {**given, key: words[0] if is_word else words} if key else given
        calls.append((config, functools.partial(function, invocation._replace(config=config), **own)))
    return calls


def _in_scope(config: Config, call: Callable[[], int], as_json: bool) -> int:
    with working_for(config.engine_label):
        try:
            return call()
        except MefpubError as error:
            return _show_error(error, as_json)


def _show_error(error: MefpubError | OSError, as_json: bool) -> int:
    log.error("%s", _cause(error))
    try:
        if as_json:
            print_json({"error": _cause(error)})
        sys.stdout.flush()
    except OSError:
        _drop_output()
    return error.exit_code if isinstance(error, MefpubError) else 1
