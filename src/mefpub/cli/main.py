"""The `mefpub` command."""

import atexit
import functools
import gc
import importlib

import click

# A pass may run every 30 seconds, so only the command that is asked for is imported.
_MODULES = {
    "demo": "demo",
    "publish": "publish",
    "report": "report",
    "purge": "report",
    "audit": "audit",
    "verify": "verify",
    "count": "count",
    "recover": "recover",
    "trace": "trace",
    "stream": "stream",
    "generate": "generate",
    "run": "run",
    "status": "status",
    "check": "check",
    "backends": "backends",
}


@functools.cache
def _collect_less() -> None:
    # Imports and batches make many objects and few cycles. At the default of 700, a tenth of the time goes
    # to collecting, and more at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        _collect_less()
        command: click.Command = getattr(
            importlib.import_module(f"mefpub.cli.{_MODULES[cmd_name]}"), cmd_name
        )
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
      4  another publisher holds the target or the state directory
    """
