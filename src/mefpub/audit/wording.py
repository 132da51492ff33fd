"""The audit's findings in words."""

from collections.abc import Sequence
from datetime import date

from mefpub.audit.results import Audit, DatedGap
from mefpub.formats.coverage import Overlap
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange

_NAMED = 5


def some_of(items: Sequence[object], most: int = _NAMED) -> str:
    """The first few, so that a message stays one line however many there are."""
    text = ", ".join(map(str, items[:most]))
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def run_text(gtcs: GtcRange) -> str:
    return str(gtcs.min_gtc) if gtcs.width == 1 else str(gtcs)


def loss_text(runs: Sequence[GtcRange]) -> str:
    """What deleting an overlapping file would lose."""
    text = some_of([run_text(run) for run in runs[:_NAMED]]) or "nothing"
    return text if len(runs) <= _NAMED else f"{text} and {len(runs) - _NAMED:,} more ranges"


def period_text(audit: Audit) -> str:
    first, last = audit.first_day, audit.last_day
    if first and last:
        return str(first) if first == last else f"{first} to {last}"
    return f"from {first}" if first else f"up to {last}" if last else "all days"


def _these(gtcs: GtcRange) -> str:
    return f"GTC {gtcs.min_gtc} is" if gtcs.width == 1 else f"{gtcs.width:,} GTCs, {gtcs}, are"


def gap_finding(gap: DatedGap, target: str | None) -> Finding:
    place = f"between {gap.before or 'start_gtc'} and {gap.after}"
    return Finding(
        "gap", f"{_these(gap.gtcs)} in no file, {place}; `mefpub recover` plans the repair", None, target
    )


def overlap_finding(overlap: Overlap, target: str | None) -> Finding:
    message = (
        f"{_these(overlap.gtcs)} in more than one of {some_of(overlap.files)}; "
        "have the consumer drop the doubled events"
    )
    return Finding("overlap", message, None, target)


def no_report_finding(first: date, last: date, target: str | None) -> Finding:
    days = str(first) if first == last else f"any day from {first} to {last}"
    advice = "if MEFs were published then, run `mefpub report`" if target else "name that day's file too"
    return Finding("no-report", f"there is no report for {days}; {advice}", None, target)
