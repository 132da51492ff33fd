"""`mefpub statement`."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import click

from mefpub.audit.page import signed
from mefpub.cli.engines import with_targets
from mefpub.cli.exports import check_outputs, write_output
from mefpub.cli.invocation import Invocation, exit_code, site_options, worst
from mefpub.cli.output import print_json, print_table, say
from mefpub.statement.api import statement_of
from mefpub.statement.months import check_days
from mefpub.statement.results import SiteTotals, Statement, TargetStatement, Totals
from mefpub.statement.wording import REASONS, label, place, summary_of
from mefpub.storage.open import configured_targets

log = logging.getLogger(__name__)

_FIGURES = ("Files", "Events", "Loaded files", "Loaded events", "Awaiting")
_DAYS_SHOWN = 31
_FINDINGS_SHOWN = 100


@click.command()
@click.argument("places", nargs=-1, metavar="[TARGET]...")
@click.option("--month", metavar="MONTH", help="2026-11, last, or this, which is the default.")
@click.option("--from", "first", metavar="DAY", help="In place of a month, this day and later ones.")
@click.option("--to", "last", metavar="DAY", help="In place of a month, this day and earlier ones.")
@click.option("--html", metavar="FILE", help="Also write a page to print.")
@click.option("--csv", metavar="FILE", help="Also write a table for spreadsheets.")
@click.option("--metrics-file", metavar="FILE", help="Also write the totals as Prometheus metrics.")
@site_options
def statement(
    invocation: Invocation,
    places: tuple[str, ...],
    month: str | None,
    first: str | None,
    last: str | None,
    html: str | None,
    csv: str | None,
    metrics_file: str | None,
) -> int:
    """Compare delivered with loaded, and target with target.

    Reads the targets' reports and the receipts that were taken in, and writes nothing there.
    Without a TARGET, covers every configured one, of every engine.
    """
    check_days(month, first, last)
    check_outputs({"--html": html, "--csv": csv, "--metrics-file": metrics_file})
    with ExitStack() as stack:
        chosen = [
            (config, stack.enter_context(target))
            for config, words in with_targets(invocation, places)
            for target in configured_targets(config, words)
        ]
        result = statement_of(chosen, month, first, last)
    for each in result.targets:
        if each.error:
            log.error("%s%s", f"{each.engine}: " if each.engine else "", each.error)
    _export(result, html, csv, metrics_file)
    if invocation.as_json:
        print_json(result)
    else:
        print_statement(result)
    return worst(exit_code(each.error, result.findings) for each in result.targets)


def _export(result: Statement, html: str | None, csv: str | None, metrics: str | None) -> None:
    if html is not None:
        from mefpub.statement.html_export import statement_html

        write_output(html, statement_html(result), "the statement")
    if csv is not None:
        from mefpub.statement.csv_export import csv_pieces

        write_output(csv, csv_pieces(result), "the statement")
    if metrics is not None:
        from mefpub.service.metrics import write_text_file
        from mefpub.statement.metrics import statement_metrics

        write_text_file(Path(metrics), statement_metrics(result))


def print_statement(result: Statement) -> None:
    summary = summary_of(result)
    say(f"{summary.period}, {summary.zone}: {summary.verdict.text}")
    for note in summary.notes:
        say(note)
    say()
    print_table(("Target", *_FIGURES, "Verdict"), _total_rows(result))
    for each in result.targets:
        if each.adjustments:
            say()
            steps = (
                (REASONS[step.reason], signed(step.files), signed(step.events)) for step in each.adjustments
            )
            print_table((f"{place(each)} against {each.compared_with}", "Files", "Events"), steps)
    days = sorted(((day, each) for each in result.targets for day in each.days), key=lambda pair: pair[0].day)
    if len(dates := {day.day for day, _ in days}) > _DAYS_SHOWN:
        say()
        say(f"--csv, --html and --json list the {len(dates):,} days.")
    elif days:
        say()
        rows = (
            (day.day, place(each), *_figures(day, each.takes_receipts), day.differences) for day, each in days
        )
        print_table(("Day", "Target", *_FIGURES, "Differences"), rows)
    _print_findings(result)


def _total_rows(result: Statement) -> Iterator[tuple[str, ...]]:
    for total in result.totals:
        own = [each for each in result.targets if each.target == total.target]
        yield from (_total_row(place(each), each, is_known=not each.error) for each in own)
        if len(own) > 1:
            is_known = not any(each.error for each in own)
            yield _total_row(f"{total.target}, all engines", total, is_known=is_known)


def _total_row(name: str, totals: TargetStatement | SiteTotals, *, is_known: bool) -> tuple[str, ...]:
    figures = _figures(totals, totals.takes_receipts) if is_known else ("",) * len(_FIGURES)
    return name, *figures, label(totals).text


def _figures(totals: Totals, takes_receipts: bool) -> tuple[str, ...]:
    loads = (totals.loaded_files, totals.loaded_events, totals.awaiting_files)
    rest = (f"{number:,}" for number in loads) if takes_receipts else ("no receipts", "", "")
    return f"{totals.files:,}", f"{totals.events:,}", *rest


def _print_findings(result: Statement) -> None:
    seen = Counter[str]()
    if result.findings:
        say()
    for finding in result.findings:
        seen[finding.kind] += 1
        if seen[finding.kind] <= _FINDINGS_SHOWN:
            say(": ".join(filter(None, (finding.kind, finding.engine, str(finding)))))
    for kind, number in seen.items():
        if number > _FINDINGS_SHOWN:
            say(f"{kind}: and {number - _FINDINGS_SHOWN:,} more, which --csv and --json list")
