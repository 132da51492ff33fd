"""The `mefpub` command."""

import atexit
import copy
import functools
import gc
import importlib

import click

# A pass may run every 30 seconds, so only the command that is asked for is imported.
_COMMANDS = (
    "demo init publish report purge audit verify statement count recover trace receipts history resend "
    "stream generate run status check backends completion"
)
_MODULES = {name: name for name in _COMMANDS.split()} | {"purge": "report"}


@functools.cache
def _collect_less() -> None:
    # Imports and batches make many objects and few cycles. At the default of 700, a tenth of the time goes
    # to collecting, and more at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _reject_repeats(parent: click.Context, command: click.Command, name: str, arguments: list[str]) -> None:
    """click keeps only the last value of an option. So parse once more, as if each could be repeated."""
    single = [each for each in command.params if isinstance(each, click.Option) and not each.multiple]
    trial = copy.copy(command)
    trial.params = [copy.copy(each) for each in command.params]
    for each in trial.params:
        each.multiple = isinstance(each, click.Option) and not each.is_flag
    # Any other mistake is left to the real parse.
    context = click.Context(command, parent, name, resilient_parsing=True)
    given, rest, _ = trial.make_parser(context).parse_args(list(arguments))
    for option in single:
        values = given.get(option.name or "")
        if isinstance(values, list) and len(set(values)) > 1:
            message = f"{'/'.join(option.opts)} takes one value, and was given {len(values)}"
            raise click.UsageError(f"{message}; run the command once for each", context)
    if isinstance(command, click.Group) and rest and (inner := command.get_command(context, rest[0])):
        _reject_repeats(context, inner, rest[0], rest[1:])


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            _reject_repeats(ctx, command, name, arguments)
        elif command:
            from mefpub.cli.completion import with_completions

            command = with_completions(command)
        return name, command, arguments

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        _collect_less()
        module = importlib.import_module(f"mefpub.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="mefpub")
def main() -> None:
    """Deliver MEFs exactly once, and prove that no transaction is missing or doubled.

    \b
    Exit codes:
      0  done, nothing to look at
      1  not finished; running again is safe
      2  wrong usage or configuration
      3  finished, with findings
      4  another publisher has the target's lease or the state directory
    """
