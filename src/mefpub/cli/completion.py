"""`mefpub completion`, and what the shell is offered for names and paths."""

import copy
import os
import re
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from mefpub.config.toml import parse_toml
from mefpub.errors import ConfigError
from mefpub.formats.limits import MAX_CONFIG_BYTES

_Offer = Callable[[click.Context, str], list[CompletionItem]]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    \b
    bash, in ~/.bashrc:  eval "$(mefpub completion bash)"
    zsh, in ~/.zshrc:    eval "$(mefpub completion zsh)"
    fish, once:          mefpub completion fish > ~/.config/fish/completions/mefpub.fish
    """
    kind = get_completion_class(shell)
    assert kind is not None
    root = click.get_current_context().find_root().command
    click.echo(kind(root, {}, "mefpub", "_MEFPUB_COMPLETE").source())


def with_completions(command: click.Command) -> click.Command:
    """A copy whose parameters offer names and paths, going by what they are called."""
    command = copy.copy(command)
    command.params = [copy.copy(each) for each in command.params]
    for each in command.params:
        if offer := _offer_for(each):
            each.type = _Offering(offer)
    if isinstance(command, click.Group):
        command.commands = {name: with_completions(inner) for name, inner in command.commands.items()}
    return command


class _Offering(click.types.StringParamType):
    def __init__(self, offer: _Offer) -> None:
        self._offer = offer

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return self._offer(ctx, incomplete)


def _offer_for(parameter: click.Parameter) -> _Offer | None:
    word = (parameter.metavar or parameter.name or "").upper()
    if parameter.name == "engine_names":
        return _engines
    if parameter.name in ("target", "places", "to"):
        return _targets
    if parameter.type is not click.STRING:
        return None
    if "DIR" in word or "FOLDER" in word:
        return lambda context, typed: [CompletionItem(typed, type="dir")]
    if re.search("FILE|PATH|URL|TREE|PUBLIC", word):
        return lambda context, typed: [CompletionItem(typed, type="file")]
    return None


def _engines(context: click.Context, typed: str) -> list[CompletionItem]:
    settings = _settings(context)
    return _items(settings.get("engines") or {str(settings.get("engine", "")): None}, typed)


def _targets(context: click.Context, typed: str) -> list[CompletionItem]:
    """A target may be a path too."""
    return _items(_settings(context).get("targets"), typed) or [CompletionItem(typed, type="file")]


def _items(table: object, typed: str) -> list[CompletionItem]:
    # bash puts a word on the command line as it is, so none that a shell would interpret is offered.
    names = [name for name in table if re.fullmatch(r"\w[\w.@+-]*", name)] if isinstance(table, dict) else []
    return [CompletionItem(name) for name in names if name.startswith(typed)]


def _settings(context: click.Context) -> dict[str, Any]:
    """Not `load_config`, since this shell may lack the variables that the file's secrets need."""
    named = context.params.get("config_file") or os.environ.get("MEFPUB_CONFIG") or "mefpub.toml"
    path = os.path.expandvars(os.path.expanduser(str(named)))
    try:
        if not os.path.isfile(path):
            return {}
        with open(path, "rb") as file:
            return parse_toml(file.read(MAX_CONFIG_BYTES))
    except (OSError, ValueError, ConfigError):
        return {}
