"""What `mefpub init` asks on a terminal. A wrong answer is asked again, and costs none of the others."""

import sys
import textwrap
from collections.abc import Callable, Collection
from dataclasses import replace

import click

from mefpub.cli.output import printable
from mefpub.config.schema import suggestion
from mefpub.errors import ConfigError, MefpubError
from mefpub.init.answers import Answers
from mefpub.init.api import log_in, make_folder, missing_folders
from mefpub.init.text import DRAINED

Change = Callable[[Answers, str], Answers]

_TARGET = (
    "The target is a local folder or a URL, such as sftp://user@host/srv/incoming or s3://bucket/prefix. "
    "sftp://user@host/~/incoming starts at the login directory."
)
_OPTIONAL = {
    "engine": (
        "A target records the engine's name, and then refuses another engine's MEFs.",
        "The engine's name, such as east (Enter for none)",
    ),
    "keep": (
        "mefpub can remove a MEF from the spool once the target is proved to have it.",
        "Remove it after, such as 24h or 7d (Enter for never)",
    ),
    "overlaps": (
        "After an engine's failover, a MEF can repeat events. trim drops those that were delivered, and is "
        "recommended. hold leaves the MEF for an operator. send delivers it as it is.",
        "trim, hold or send",
    ),
    "event_id": (
        "Trimming knows a repeated event by a field that identifies it, or else byte for byte.",
        "That field, usually EventId (Enter for byte for byte)",
    ),
}


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _tell(text: object) -> None:
    lines = textwrap.wrap(printable(text), 79, break_long_words=False, break_on_hyphens=False)
    click.echo("\n".join(["", *lines]), err=True)


def _ask(answers: Answers, question: str, change: Change, default: str | None = None) -> Answers:
    while True:
        text = click.prompt(question, default=default, show_default=bool(default), err=True)
        try:
            changed = change(answers, _unquoted(text))
            changed.config()
        except ConfigError as error:
            click.echo(printable(error), err=True)
        else:
            return changed


def _unquoted(text: str) -> str:
    """People type quotes as they would for a shell."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _with_folders(answers: Answers, before: Answers) -> Answers:
    for folder in missing_folders(answers):
        is_new = folder not in missing_folders(before)
        if is_new and click.confirm(f"{printable(folder)} does not exist. Make it?", default=True, err=True):
            make_folder(folder)
    return answers


def _change_url(answers: Answers, text: str) -> Answers:
    changed = answers.with_url(text)
    known = changed.option_types()
    kept = {name: value for name, value in changed.options.items() if name.partition(".")[0] in known}
    return _with_folders(replace(changed, options=kept), answers)


def ask_places(answers: Answers) -> Answers:
    _with_folders(answers, Answers(name=answers.name))
    if not answers.spool:
        _tell("The spool is the local folder in which MEFs wait to be delivered.")
        answers = _ask(answers, "Spool", lambda old, text: _with_folders(old.with_spool(text), old))
    if not answers.url:
        _tell(_TARGET)
        answers = _ask(answers, "Target", _change_url)
    return answers


def ask_drained() -> bool:
    _tell(f"{DRAINED} If you do not know, say yes.")
    return click.confirm("Does a consumer move or delete the MEFs on the target?", default=None, err=True)


def ask_optional(answers: Answers) -> Answers:
    for name, (explanation, question) in _OPTIONAL.items():

        def change(old: Answers, text: str, name: str = name) -> Answers:
            is_unset = not text or (name, text.lower()) in (("keep", "never"), ("engine", "none"))
            return replace(old, **{name: None if is_unset else text})  # type: ignore[arg-type]

        if getattr(answers, name) is None and (name != "event_id" or answers.overlaps == "trim"):
            _tell(explanation)
            answers = _ask(answers, question, change, "trim" if name == "overlaps" else "")
    return answers


def ask_trust(host: str, fingerprint: str) -> bool:
    _tell(f"The server {host} is not known. Its key has the fingerprint")
    click.echo(f"\n    {fingerprint}", err=True)
    _tell("Have the server's operator confirm it. With another key, somebody may be posing as the server.")
    while True:
        answer = click.prompt("Trust it? Type yes, no, or paste the operator's fingerprint", err=True).strip()
        if answer.lower() in ("yes", "no", "n"):
            return answer.lower() == "yes"
        if is_among(fingerprint, answer.split()):
            return True
        is_pasted = len(answer) > len("yes")
        click.echo("That is not this key's fingerprint." if is_pasted else "Type yes in full.", err=True)


def is_among(fingerprint: str, given: Collection[str]) -> bool:
    """Some tools leave out the name of the hash, or pad its base64."""
    return any(each.strip().rstrip("=") in (fingerprint, fingerprint.partition(":")[2]) for each in given)


def ask_until_reached(answers: Answers, confirm: Callable[[str, str], bool]) -> Answers:
    """Lets the user correct the target until it answers, or go on without."""
    while True:
        try:
            log_in(answers, confirm)
        except MefpubError as error:
            # Not wrapped, since it may end in a command.
            click.echo(f"\n{printable(error)}", err=True)
        else:
            return answers
        choices = ["url", *answers.option_types(), "retry", "skip"]
        _tell(f"Type url or one of these options to change it: {', '.join(choices[1:-2])}.")
        while (name := click.prompt("Change, retry or skip", "retry", err=True).strip()) not in choices:
            click.echo(suggestion(name, choices), err=True)
        if name == "skip":
            return answers
        if name == "url":
            answers = _ask(answers, "Target", _change_url)
        elif name != "retry":
            answers = _ask_option(answers, name)


def _ask_option(answers: Answers, name: str) -> Answers:
    """It is not checked here, since some options are valid only in pairs."""
    is_secret = answers.is_secret(name)
    question = f"{name} ({'not shown, and not written to the file; ' if is_secret else ''}Enter for none)"
    while True:
        text = click.prompt(question, "", hide_input=is_secret, show_default=False, err=True)
        if not text:
            return replace(answers, options={key: v for key, v in answers.options.items() if key != name})
        try:
            return answers.with_option(name, text if is_secret else _unquoted(text))
        except ConfigError as error:
            click.echo(printable(error), err=True)
