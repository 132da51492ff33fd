"""The wording of the findings of audit and verify."""

from collections.abc import Sequence
from datetime import date

from mefpub.audit.results import DatedGap
from mefpub.formats.coverage import Overlap
from mefpub.formats.findings import Finding, command
from mefpub.formats.ranges import GtcRange

_NAMED = 5


def some_of(items: Sequence[object]) -> str:
    """The first few, so that a message stays one line however many there are."""
    text = ", ".join(map(str, items[:_NAMED]))
    return text if len(items) <= _NAMED else f"{text} and {len(items) - _NAMED:,} more"


def run_text(gtcs: GtcRange) -> str:
    return str(gtcs.min_gtc) if gtcs.width == 1 else str(gtcs)


def loss_text(runs: Sequence[GtcRange]) -> str:
    """What deleting an overlapping file would lose."""
    text = some_of([run_text(run) for run in runs[:_NAMED]]) or "nothing"
    return text if len(runs) <= _NAMED else f"{text} and {len(runs) - _NAMED:,} more ranges"


def period_text(first: date | None, last: date | None) -> str:
    if first and last:
        return str(first) if first == last else f"{first} to {last}"
    return f"from {first}" if first else f"up to {last}" if last else "all days"


def these(gtcs: GtcRange) -> str:
    return f"GTC {gtcs.min_gtc} is" if gtcs.width == 1 else f"{gtcs.width:,} GTCs, {gtcs}, are"


def accept_text(gtcs: GtcRange) -> str:
    return f"add {{min_gtc = {gtcs.min_gtc}, max_gtc = {gtcs.max_gtc}}} to the target's accepted ranges"


def resend_text(name: str, target: str) -> str:
    return f"with a good copy in the spool, run {command('recover', target, '--resend', name)}"


def damaged_finding(name: str, cause: object, target: str, *, drained: bool) -> Finding:
    """For a MEF on a target. Where a consumer takes MEFs, no command sends a delivered one again."""
    replace = (
        "copy a good one there under a name that does not begin with mef_, and give it this name"
        if drained
        else resend_text(name, target)
    )
    return Finding(
        "damaged", f"{cause}; move it out of the target and keep it; then, {replace}", name, target
    )


def gap_finding(gap: DatedGap, target: str | None, *, may_be_archived: bool) -> Finding:
    place = f"between {gap.before or 'start_gtc'} and {gap.after}"
    doubt = ", unless an old report that was archived lists that" if may_be_archived else ""
    advice = f"{command('recover', target, '--apply')} repairs it, or says what is needed"
    return Finding("gap", f"{these(gap.gtcs)} in no file, {place}{doubt}; {advice}", None, target)


def overlap_finding(overlap: Overlap, target: str | None) -> Finding:
    message = (
        f"{these(overlap.gtcs)} in more than one of {some_of(overlap.files)}; their events may differ, as "
        "another engine's or a new sequence's do, so keep the files, and have the consumer compare by "
        f"EventId and drop only what it has twice; then {accept_text(overlap.gtcs)}"
    )
    return Finding("overlap", message, None, target)


def no_report_finding(first: date, last: date, target: str | None) -> Finding:
    days = str(first) if first == last else f"any day from {first} to {last}"
    advice = f"if MEFs were published then, {_write_again(target)}" if target else "name that day's file too"
    return Finding("no-report", f"there is no report for {days}; {advice}", None, target)


def nothing_audited_finding(sign: str, target: str) -> Finding:
    message = (
        f"{sign} but no report, so nothing was audited; if it has a `control` place, audit that; "
        f"otherwise {_write_again(target)}"
    )
    return Finding("no-report", message, None, target)


def empty_report_finding(name: str, target: str | None) -> Finding:
    advice = (
        f"{_write_again(target)}, or remove it if nothing was published that day"
        if target
        else "copy it from the target again, or leave it out"
    )
    return Finding("empty-report", f"it lists no MEF; {advice}", name, target)


def _write_again(target: str) -> str:
    return (
        f"run {command('report', target)}, which lists what the meta files and the ledger still show; "
        "put an older report back from its archive or backup"
    )
