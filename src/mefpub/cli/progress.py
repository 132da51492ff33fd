"""Progress bars on standard error, for a terminal only."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mefpub.cli.output import printable


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None] | None]:
    """Gives a function of (label, done, total) that any thread may call, or None off a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    tasks: dict[str, bars.TaskID] = {}
    lock = threading.Lock()
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:

        def show(label: str, done: int, total: int) -> None:
            with lock:
                if label not in tasks:
                    tasks[label] = display.add_task(printable(label), total=total)
                display.update(tasks[label], completed=done, total=total)

        yield show
