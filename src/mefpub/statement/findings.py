"""The wording of the findings that only a statement makes."""

from collections.abc import Iterator, Sequence
from datetime import date

from mefpub.audit.findings import accept_text, these
from mefpub.errors import MefpubError
from mefpub.formats.findings import Finding, command
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.wording import counted
from mefpub.statement.day_list import Line, gtcs_of
from mefpub.statement.results import StatementFinding


def dated(
    finding: Finding, day: date | None, events: int | None = None, other_events: int | None = None
) -> StatementFinding:
    return StatementFinding(
        finding.kind, finding.message, finding.file, finding.target, None, day, events, other_events
    )


def missing_findings(lines: Sequence[Line], target: str, owners: Sequence[str]) -> Iterator[StatementFinding]:
    """`lines` are in GTC order. Those of one run share their advice, which one accepted range then ends."""
    runs = iter(GtcSet(gtcs_of(line.name) for line in lines))
    run, message = None, ""
    for line in lines:
        if run is None or gtcs_of(line.name).min_gtc > run.max_gtc:
            run = next(runs)
            message = (
                f"it is on {' and '.join(owners)} only; {command('publish', '--to', target)} sends it if it "
                f"is in the spool, or says why not, and {command('recover', target, '--apply')} fetches one "
                f"that left a gap; if this target is not meant to have it, {accept_text(run)}, "
                "or set its start_gtc"
            )
        yield StatementFinding(
            "one-target-only", message, line.name, target, None, line.day, None, line.events
        )


def count_finding(line: Line, target: str, events: int, other: str, other_events: int) -> StatementFinding:
    """`events` are of the MEF, or of all that stand for it under other names."""
    checks = f"{command('verify', target, '--deep')} and {command('verify', other, '--deep')}"
    message = (
        f"its GTCs have {counted(events, 'event')} here, and {other_events:,} on {other}; {checks} show "
        f"whether a report is wrong; if both are right, {accept_text(gtcs_of(line.name))}"
    )
    return dated(Finding("targets-differ", message, line.name, target), line.day, events, other_events)


def gap_finding(gtcs: GtcRange, day: date, target: str) -> StatementFinding:
    advice = f"{command('recover', target, '--apply')} repairs it, or says what is needed"
    return dated(Finding("gap", f"{these(gtcs)} in no file; {advice}", None, target), day)


def unavailable_finding(error: MefpubError, target: str) -> StatementFinding:
    cause = str(error).removeprefix(f"{target}: ")
    message = f"it could not be read: {cause}; once it can, run this again"
    return dated(Finding("unavailable", message, None, target), None)
