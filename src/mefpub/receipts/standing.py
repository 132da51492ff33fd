"""How a target's receipts stand, by its ledger alone."""

import math
from collections import Counter
from dataclasses import dataclass

from mefpub.formats.findings import Finding, command
from mefpub.formats.wording import counted
from mefpub.ledger.database import Ledger
from mefpub.ledger.receipts import ReceiptTables, Unmatched
from mefpub.ledger.rows import State
from mefpub.receipts.findings import difference, receipt_finding, refusal_finding, unknown_finding
from mefpub.storage.target import Target

# Of each kind. A consumer that is down for a day leaves thousands, all for one cause.
_MOST_NAMED = 20
_NEVER_SENT = (None, State.PENDING, State.HELD, State.WAIVED, State.DAMAGED)


@dataclass(frozen=True, kw_only=True)
class ReceiptStatus:
    receipted: int
    """MEFs that the consumer has ever loaded."""
    awaiting: int
    """Delivered MEFs without a receipt, the overdue ones included."""
    overdue: int
    rejected: int
    differing: int
    """Loaded twice, counted differently, or unknown."""
    oldest_awaiting: float | None
    """Seconds since its delivery."""
    last_receipt: float | None
    """When the latest answer was taken in."""
    findings: tuple[Finding, ...]


def receipt_status(target: Target, ledger: Ledger, now: float) -> ReceiptStatus | None:
    """None for a target that takes no receipts. Its cost follows the open MEFs, and not the history."""
    settings, tables = target.settings, ReceiptTables(ledger)
    totals = tables.totals
    if not (settings.expects_receipts or totals.last_time):
        return None
    due_by = now - (settings.receipt_within or math.inf)
    awaiting, overdue, first = tables.awaiting(settings.receipts_since, due_by)
    counts, findings = Counter({"no-receipt": overdue}), []
    for name in tables.overdue(settings.receipts_since, due_by, _MOST_NAMED) if overdue else ():
        findings.append(receipt_finding("no-receipt", "no receipt came in receipt_within", name, target.name))
    for each in tables.unmatched():
        if finding := _finding(each, target):
            counts[finding.kind] += 1
            if counts[finding.kind] <= _MOST_NAMED:
                findings.append(finding)
    findings += (_more(kind, n - _MOST_NAMED, target.name) for kind, n in counts.items() if n > _MOST_NAMED)
    for name, polled in tables.polled().items() if settings.receipts else ():
        if polled.refusal:
            findings.append(refusal_finding(name, polled.refusal, target.name))
    return ReceiptStatus(
        receipted=totals.loaded,
        awaiting=awaiting,
        overdue=overdue,
        rejected=counts["rejected"],
        differing=counts["loaded-twice"] + counts["count-differs"] + counts["unknown-file"],
        oldest_awaiting=None if first is None else max(now - first, 0.0),
        last_receipt=totals.last_time or None,
        findings=tuple(findings),
    )


def _finding(each: Unmatched, target: Target) -> Finding | None:
    if each.state not in _NEVER_SENT:
        return difference(each.receipt, each.events, target.name, is_resent=each.is_resent)
    return None if target.settings.receipts_shared else unknown_finding(each.receipt, target.name)


def _more(kind: str, count: int, target: str) -> Finding:
    message = f"so it is with {counted(count, 'more MEF')}; {command('statement', target)} names them"
    if kind == "no-receipt":
        message += "; if they are from before the consumer sent receipts, set the target's receipts_since"
    return Finding(kind, message, None, target)
