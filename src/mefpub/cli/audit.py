"""`mefpub audit`."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from zoneinfo import ZoneInfo

import click

from mefpub.audit.api import audit_files, audit_target
from mefpub.audit.cache import cache_folder
from mefpub.audit.empty_target import require_mounted
from mefpub.audit.findings import loss_text, period_text, run_text
from mefpub.audit.parts import Part
from mefpub.audit.period import check_period, period_of
from mefpub.audit.results import Audit
from mefpub.cli.engines import with_targets
from mefpub.cli.exports import check_outputs, write_output
from mefpub.cli.invocation import Invocation, on_each_engine, site_options
from mefpub.cli.output import counted, print_findings, print_table, say
from mefpub.cli.per_target import Failure, conclude, on_each
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.formats.days import zone_named
from mefpub.formats.engine_advice import for_engine
from mefpub.formats.names import ReportName
from mefpub.storage.lease_record import read_lease
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.system.clock import Clock, machine_zone
from mefpub.system.engine_scope import working_for

_DAYS_SHOWN = 14


@click.command()
@click.argument("places", nargs=-1, metavar="[TARGET | REPORT_FILE]...")
@click.option("--date", "day", metavar="DAY", help="Show one day: 2023-04-14, 14Apr2023, today or yesterday.")
@click.option("--from", "first", metavar="DAY", help="Show this day and later ones.")
@click.option("--to", "last", metavar="DAY", help="Show this day and earlier ones.")
@click.option("--html", metavar="FILE", help="Also write a self-contained page.")
@click.option("--csv", metavar="FILE", help="Also write a table for spreadsheets.")
@site_options
def audit(
    invocation: Invocation,
    places: tuple[str, ...],
    day: str | None,
    first: str | None,
    last: str | None,
    html: str | None,
    csv: str | None,
) -> int:
    """Find the GTCs that are missing or doubled.

    Goes by all of a target's reports, and writes nothing there. Dates only select what is shown.
    Without a TARGET, audits every configured one.
    """
    if day is not None and (first, last) != (None, None):
        raise ConfigError("give either --date, or --from and --to")
    first, last = (first, last) if day is None else (day, day)
    # A mistake is told once, and before any target is reached.
    check_period(first, last)
    config = invocation.config
    files = _report_files(config, places)
    check_outputs({"--html": html, "--csv": csv}, files)
    if files:
        period = period_of(first, last, lambda: config.timezone or machine_zone(), Clock())
        result = audit_files(files, first_day=period.first, last_day=period.last)
        _export([Part(None, result)], [config.timezone] if config.timezone else [], html, csv)
        return conclude(invocation, [result], print_audit)

    zones: list[ZoneInfo] = []

    def audit_one(engine: Config, target: Target) -> Audit:
        cache = cache_folder(engine.state_folder)
        result = audit_target(target, first_day=first, last_day=last, cache=cache)
        if not (result.files or result.findings):
            require_mounted(engine, target)
        zones.extend([] if html is None else _zone_of_reports(target))
        return result

    parts: list[Part] = []
    calls: list[tuple[Config, Callable[[], int]]] = []
    for engine, words in with_targets(invocation, places):
        with working_for(label := engine.engine_label):
            outcomes = on_each(configured_targets(engine, words), partial(audit_one, engine))
        parts += (_part(for_engine(each, label), label) for each in outcomes)
        calls.append((engine, partial(conclude, invocation, outcomes, print_audit)))
    _export(parts, zones, html, csv)
    return on_each_engine(invocation, calls)


def _zone_of_reports(target: Target) -> list[ZoneInfo]:
    """If it is known. An audit does not need the lease."""
    with suppress(MefpubError):
        if (lease := read_lease(target)) and lease.record:
            return [zone_named(lease.record.zone)]
    return [target.timezone] if target.timezone else []


def _part(outcome: Audit | Failure, engine: str | None) -> Part:
    if isinstance(outcome, Failure):
        return Part(outcome.target, error=str(outcome.error), engine=engine)
    return Part(outcome.target, outcome, engine=engine)


def _report_files(config: Config, places: Sequence[str]) -> list[str]:
    """The arguments, if they are files and not targets."""

    def is_file(word: str) -> bool:
        return word not in config.targets and os.path.exists(word) and not os.path.isdir(word)

    files = [word for word in places if is_file(word)]
    for word in places:
        if not is_file(word) and (files or ReportName.parse(os.path.basename(word))):
            raise ConfigError(f"{word}: no such report file; give either files on this machine, or targets")
    return files


def _export(parts: Sequence[Part], zones: Sequence[ZoneInfo], html: str | None, csv: str | None) -> None:
    if html is not None:
        from mefpub.audit.html_export import parts_html

        write_output(html, parts_html(parts, zones), "the audit")
    if csv is not None:
        from mefpub.audit.csv_export import parts_csv

        write_output(csv, parts_csv(parts), "the audit")


def print_audit(audit: Audit) -> None:
    span = "" if audit.min_gtc is None else f", GTCs {audit.min_gtc}-{audit.max_gtc}"
    uncounted = f" (and {counted(audit.uncounted_files, 'file')} uncounted)" if audit.uncounted_files else ""
    say(
        f"{audit.target or 'report files'}, {period_text(audit.first_day, audit.last_day)}: "
        f"{counted(audit.files, 'file')}, {counted(audit.events, 'event')}{uncounted}{span}; "
        f"{counted(len(audit.gaps), 'gap')}, {counted(len(audit.overlaps), 'overlap')}"
    )
    if len(audit.days) > 1:
        say()
        _print_days(audit)
    if audit.findings or audit.accepted or audit.resolved:
        say()
    print_findings(audit.findings)
    for run in audit.accepted:
        say(f"accepted {run.kind}: {run_text(run.gtcs)}" + (f": {run.reason}" if run.reason else ""))
    for each in audit.resolved:
        say(f"resolved overlap: {run_text(each.gtcs)}: {each.reason}")
    if audit.lost_if_deleted:
        say()
        print_table(
            ("Overlapping file", "GTCs lost if it alone is deleted"),
            ((name, loss_text(runs)) for name, runs in audit.lost_if_deleted.items()),
        )
        say("This goes by GTCs alone: delete no file before its events are compared by EventId.")


def _print_days(audit: Audit) -> None:
    rows = (
        (each.day or "no date", f"{each.files:,}", f"{each.events:,}", each.min_gtc, each.max_gtc)
        for each in audit.days[-_DAYS_SHOWN:]
    )
    print_table(("Day", "Files", "Events", "Lowest GTC", "Highest GTC"), rows)
    if earlier := len(audit.days[:-_DAYS_SHOWN]):
        say(f"and {counted(earlier, 'earlier day')}, which --csv, --html and --json list")
