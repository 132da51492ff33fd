"""Shows what `publish`, `report` and `purge` did."""

import logging
import sys
from collections.abc import Iterator, Sequence

from mefpub.cli.invocation import Invocation, exit_code, worst
from mefpub.cli.output import by_target, print_findings, print_json, print_table, say
from mefpub.formats.wording import counted
from mefpub.publish.summary import TargetResult

log = logging.getLogger(__name__)


def show_passes(
    invocation: Invocation, results: Sequence[TargetResult], *, dry_run: bool, **more: int
) -> int:
    """Print the results, with `more` fields in the JSON, and return the exit code."""
    for result in results:
        if result.error:
            log.error("%s", result.error)
    if invocation.as_json:
        print_json({**by_target(results), **more, "dry_run": dry_run})
    elif sys.stdout.isatty() and len(results) > 1 and not dry_run:
        print_table(("Target", "MEFs", "Events", "Lines", "Closed", "Purged", "Outcome"), map(_row, results))
    else:
        for result in results:
            for line in _plan(result) if dry_run else _summary(result):
                say(f"{result.target}: {line}")
    if not invocation.as_json:
        print_findings(finding for result in results for finding in result.findings)
    return worst(exit_code(result.error, result.findings) for result in results)


def _row(result: TargetResult) -> list[str]:
    numbers = (result.published, result.events, result.reported, len(result.closed), len(result.purged))
    outcome = counted(len(result.findings), "finding") if result.findings else "done"
    return [result.target, *(f"{n:,}" for n in numbers), "not finished" if result.error else outcome]


def _summary(result: TargetResult) -> Iterator[str]:
    if result.published:
        yield f"published {counted(result.published, 'MEF')} with {counted(result.events, 'event')}"
    if result.trimmed:
        yield f"dropped {_repeats(result)}"
    if result.reports:
        yield f"added {counted(result.reported, 'line')} to {_some(result.reports)}"
    if result.closed:
        yield f"closed {_some(result.closed)}"
    if result.sealed:
        yield f"wrote {_some(result.sealed, 'seal')}"
    if result.purged:
        yield f"purged {counted(len(result.purged), 'meta file')}"
    if not (
        result.published
        or result.reports
        or result.closed
        or result.sealed
        or result.purged
        or result.trimmed
        or result.error
    ):
        yield "nothing new"


def _repeats(result: TargetResult) -> str:
    mefs = result.trimmed[0] if len(result.trimmed) == 1 else counted(len(result.trimmed), "MEF")
    return f"{counted(result.dropped, 'repeated event')} from {mefs}"


def _some(files: Sequence[str], noun: str = "report") -> str:
    return ", ".join(files) if len(files) <= 3 else counted(len(files), noun)


def _plan(result: TargetResult) -> Iterator[str]:
    steps = [
        *(f"would write {name}" for name in result.meta_files),
        *(f"would publish {name}" for name in result.planned),
        *([f"would drop {_repeats(result)}"] if result.trimmed else []),
        *(f"would update {name}" for name in result.reports),
        *(f"would close {name}" for name in result.closed),
        *(f"would purge {name}" for name in result.purged),
    ]
    yield from steps or ([] if result.error else ["nothing to do"])
