"""`mefpub init`."""

import logging
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from mefpub.cli import init_questions as questions
from mefpub.cli.check import check
from mefpub.cli.logs import start_logging
from mefpub.cli.output import print_json, printable
from mefpub.errors import ConfigError, MefpubError, TargetError
from mefpub.init.answers import Answers, Secret, full_path
from mefpub.init.api import log_in, make_folder, missing_folders, require_new, write_config
from mefpub.init.text import DRAINED
from mefpub.system.clock import machine_zone

log = logging.getLogger(__name__)

_DEFAULT_FILE = "mefpub.toml"


@click.command()
@click.option("-c", "--config", "config_file", metavar="FILE", help="The file to write. It must not exist.")
@click.option("--spool", metavar="DIR", help="The folder in which MEFs wait.")
@click.option("--to", "url", metavar="URL", help="The target, as a URL or a path.")
@click.option("--drained", is_flag=True, help="A consumer takes MEFs away from the target.")
@click.option("--no-drained", is_flag=True, help="MEFs stay on the target.")
@click.option("--name", metavar="NAME", default="billing", show_default=True, help="The target's name.")
@click.option("--engine", metavar="NAME", help="Your name for this sequence of GTCs.")
@click.option("--keep", metavar="DURATION", help="Remove a MEF from the spool this long after its delivery.")
@click.option(
    "--overlaps", type=click.Choice(["trim", "hold", "send"]), help="For a MEF that repeats events."
)
@click.option("--event-id", metavar="FIELD", help="What identifies an event, for trimming.")
@click.option("--tz", metavar="ZONE", help="The time zone of report days, in place of this machine's.")
@click.option("--state", metavar="DIR", help="The state directory, in place of one in the spool.")
@click.option("-o", "--option", "options", metavar="NAME=VALUE", multiple=True, help="A backend's option.")
@click.option(
    "--host-key", "host_keys", metavar="FINGERPRINT", multiple=True, help="Trust a server that has this key."
)
@click.option("--make-folders", is_flag=True, help="Make the spool and a local target if they are missing.")
@click.option("--json", "as_json", is_flag=True, help="Print the result of `check` as one JSON document.")
def init(config_file: str | None, as_json: bool, **flags: Any) -> None:
    """Write a first configuration, and check it.

    On a terminal it asks for what the flags leave out. A script gives --spool, --to, and --drained or
    --no-drained. A secret is written as ${VAR}. It never overwrites a file, and ends as `check` does.
    """
    start_logging(verbose=False, as_json=False)
    file = Path(config_file or os.environ.get("MEFPUB_CONFIG") or _DEFAULT_FILE)
    try:
        require_new(file)
        answers = _answers(**flags)
        write_config(file, answers)
    except MefpubError as error:
        log.error("%s", error)
        if as_json:
            print_json({"error": str(error)})
        sys.exit(error.exit_code)
    click.echo(f"wrote {printable(file)}", err=as_json)
    unset = [each for each in answers.secrets if os.environ.get(each.variable) != each.value]
    code = 0
    try:
        with _exported(unset):
            click.get_current_context().invoke(check, config_file=os.fspath(file), as_json=as_json)
    except SystemExit as end:
        code = int(end.code or 0)
    for line in _next_steps(file, unset, code):
        click.echo(printable(line), err=as_json)
    sys.exit(code)


def _answers(
    spool: str | None,
    url: str | None,
    drained: bool,
    no_drained: bool,
    options: Sequence[str],
    host_keys: Sequence[str],
    make_folders: bool,
    tz: str | None,
    state: str | None,
    **named: Any,
) -> Answers:
    is_settled = drained or no_drained
    _require_enough(spool, url, drained, no_drained)
    state = None if state is None else full_path(state, "--state")
    answers = Answers(drained=drained, timezone=tz or _machine_zone(), state=state, **named)
    answers = answers if spool is None else answers.with_spool(spool)
    answers = answers if url is None else _with_options(answers.with_url(url), options)
    answers.config()
    for folder in missing_folders(answers) if make_folders else ():
        make_folder(folder)

    def confirm(host: str, fingerprint: str) -> bool:
        if not host_keys:
            return questions.ask_trust(host, fingerprint)
        if not questions.is_among(fingerprint, host_keys):
            raise ConfigError(
                f"the host key of {host} is {fingerprint}, which no --host-key gives, so it is not trusted; "
                "somebody may be posing as the server, so ask its operator"
            )
        return True

    if spool is None or url is None or not is_settled:
        answers = questions.ask_places(answers)
        answers = _with_options(answers, options) if url is None else answers
        answers = questions.ask_until_reached(answers, confirm)
        answers = answers if is_settled else replace(answers, drained=questions.ask_drained())
        answers = questions.ask_optional(answers)
        answers.config()
    elif host_keys or questions.has_terminal():
        # `check` says what else is wrong.
        with suppress(TargetError):
            log_in(answers, confirm)
    return answers


def _require_enough(spool: str | None, url: str | None, drained: bool, no_drained: bool) -> None:
    if drained and no_drained:
        raise ConfigError("give --drained or --no-drained, not both")
    flags = {
        "--spool DIR": spool,
        "--to URL": url,
        "--drained or --no-drained": drained or no_drained or None,
    }
    missing = [flag for flag, value in flags.items() if value is None]
    if missing and not questions.has_terminal():
        why = "" if drained or no_drained else f". {DRAINED}"
        raise ConfigError(f"there is no terminal to ask on, so give {', '.join(missing)}{why}")


def _with_options(answers: Answers, options: Sequence[str]) -> Answers:
    for option in options:
        name, sign, value = option.partition("=")
        answers = answers.with_option(name.strip() if sign else "", value)
    return answers


def _machine_zone() -> str | None:
    """Written down, since a target records its zone and a service may run under another."""
    try:
        return machine_zone().key
    except ConfigError:
        return None


@contextmanager
def _exported(secrets: Sequence[Secret]) -> Iterator[None]:
    before = {each.variable: os.environ.get(each.variable) for each in secrets}
    os.environ.update({each.variable: each.value for each in secrets})
    try:
        yield
    finally:
        for variable, value in before.items():
            del os.environ[variable]
            os.environ.update({} if value is None else {variable: value})


def _next_steps(file: Path, unset: Sequence[Secret], code: int) -> Iterator[str]:
    is_found = os.fspath(file) == (os.environ.get("MEFPUB_CONFIG") or _DEFAULT_FILE)
    flag = "" if is_found else f" -c {shlex.quote(os.fspath(file))}"
    yield ""
    for secret in unset:
        name = secret.variable
        yield f"{file} takes a secret from ${name}. Set that for later commands, in bash with:"
        yield f"  IFS= read -rsp '{name}: ' {name} && export {name}"
    if code:
        yield f"Fix what failed, there or in {file}, and run `mefpub check{flag}`."
    else:
        yield f"Deliver with `mefpub publish{flag}`, or keep delivering with `mefpub run{flag}`."
