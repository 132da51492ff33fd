"""The arguments by which `history` and `resend` select MEFs."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TypeVar

import click

from mefpub.cli.output import say

Function = TypeVar("Function", bound=Callable[..., object])


def selectors(function: Function) -> Function:
    for parameter in (
        click.option("--until", metavar="TIME", help="Delivered before this time, or up to this whole day."),
        click.option("--since", metavar="TIME", help='Delivered from then on: "yesterday 02:00", "2h ago".'),
        click.option("--gtc", metavar="A-B", help="With any of these GTCs."),
        click.argument("names", nargs=-1, metavar="[NAME]..."),
        click.argument("target"),
    ):
        function = parameter(function)
    return function


def time_text(time: datetime | None) -> str:
    """With its offset, so that it can be given to --since in any hour of the year."""
    return time.isoformat(" ") if time else ""


def window_text(since: datetime | None, until: datetime | None) -> str:
    return "".join(f" {word} {time_text(time)}" for word, time in (("from", since), ("until", until)) if time)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"note: {note}")
