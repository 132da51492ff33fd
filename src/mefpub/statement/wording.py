"""A statement in words, the same on a terminal and on its page."""

from collections import Counter
from collections.abc import Iterable, Iterator

from mefpub.audit.findings import period_text, some_of
from mefpub.audit.page import Label, Summary
from mefpub.formats.wording import counted
from mefpub.statement.results import Reason, SiteTotals, Statement, TargetStatement

_KINDS = {
    "unavailable": "Target not read",
    "no-receipt": "Not loaded",
    "rejected": "Rejected",
    "loaded-twice": "Loaded twice",
    "count-differs": "Counted differently by the consumer",
    "unknown-file": "Unknown",
    "one-target-only": "On one target only",
    "targets-differ": "Counted differently on two targets",
    "gap": "Gap in the GTCs",
    "overlap": "Overlap in the GTCs",
}
_OTHER_KIND = "Unreadable or missing record"
HEADINGS = (*_KINDS.values(), _OTHER_KIND)
REASONS: dict[Reason, str] = {
    "missing": "on one of the two only",
    "count": "counted differently",
    "other-period": "reported in another period on one of the two",
    "trimmed": "repeated events that were trimmed",
    "not-expected": "before start_gtc or accepted",
    "other-names": "the same GTCs under other names",
}


def heading_of(kind: str) -> str:
    return _KINDS.get(kind, _OTHER_KIND)


def place(each: TargetStatement) -> str:
    return f"{each.target} of {each.engine}" if each.engine else each.target


def label(totals: TargetStatement | SiteTotals) -> Label:
    return {
        "agreed": Label("good", "No difference"),
        "awaiting": Label("open", "Awaiting receipts"),
        "empty": Label("open", "Nothing delivered"),
        "differences": Label("bad", counted(totals.differences, "difference")),
        "incomplete": Label("bad", "Incomplete"),
    }[totals.verdict]


def summary_of(statement: Statement) -> Summary:
    zones = (statement.timezone, *(each.timezone for each in statement.targets if each.timezone))
    return Summary(
        title="MEF statement",
        subject=None,
        period=period_text(statement.first_day, statement.last_day),
        zone=", ".join(dict.fromkeys(zones)),
        made_at=statement.made_at,
        verdict=_verdict(statement),
        notes=list(_notes(statement)),
    )


def _verdict(statement: Statement) -> Label:
    unread = _places(each for each in statement.targets if each.verdict == "incomplete")
    awaiting = counted(sum(each.awaiting_files for each in statement.targets), "receipt")
    return {
        "agreed": Label("good", "No difference" if statement.is_period_over else "No difference so far"),
        "awaiting": Label("open", f"No difference so far, with {awaiting} not due yet"),
        "empty": Label("open", "Nothing was delivered in this period"),
        "differences": Label("bad", counted(len(statement.findings), "difference")),
        "incomplete": Label("bad", f"Incomplete: {unread} could not be read in full"),
    }[statement.verdict]


def _notes(statement: Statement) -> Iterator[str]:
    read = [each for each in statement.targets if not each.error]
    kinds = Counter(heading_of(each.kind) for each in statement.findings)
    if kinds:
        yield " ".join(f"{text}: {kinds[text]:,}." for text in HEADINGS if kinds[text])
    if without := some_of(list(dict.fromkeys(each.target for each in read if not each.takes_receipts))):
        yield f"No receipts are taken from {without}, so what was loaded there is not known."
    if exempt := sum(each.exempt_files for each in read if each.takes_receipts):
        yield f"{counted(exempt, 'file')} from before receipts_since had no receipt, and needed none."
    if accepted := sum(each.accepted_files for each in read):
        yield f"An operator's word stands for the receipt of {counted(accepted, 'file')}."
    if uncounted := sum(each.uncounted_files for each in read):
        yield f"The reports give no number of events for {counted(uncounted, 'file')}."
    if not statement.is_period_over:
        yield "The period is not over."


def _places(targets: Iterable[TargetStatement]) -> str:
    return some_of([place(each) for each in targets])
