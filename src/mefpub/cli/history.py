"""`mefpub history`."""

import click

from mefpub.cli.invocation import Invocation, shared_options
from mefpub.cli.output import counted, print_findings, print_table, say
from mefpub.cli.per_target import conclude
from mefpub.cli.selectors import print_notes, selectors, time_text, window_text
from mefpub.history.api import History, PastDecision, PastDelivery, read_history
from mefpub.storage.open import configured_targets


@click.command()
@selectors
@shared_options
def history(
    invocation: Invocation,
    target: str,
    names: tuple[str, ...],
    gtc: str | None,
    since: str | None,
    until: str | None,
) -> int:
    """Show deliveries, and operators' decisions.

    Each delivery has its time, digest, evidence and receipt, and each decision who made it and why.
    A MEF must meet all the selectors. Times are in the report zone, unless they have an offset.
    """
    if names or gtc is not None:
        invocation.require_one_engine("a MEF's name" if names else "--gtc")
    [chosen] = configured_targets(invocation.config, [target])
    with chosen:
        found = read_history(invocation.config, chosen, names, gtcs=gtc, since=since, until=until)
    return conclude(invocation, [found], _print_history)


def _print_history(found: History) -> None:
    count, times = len(found.deliveries), window_text(found.since, found.until)
    say(f"{found.target}: {count:,} {'delivery' if count == 1 else 'deliveries'}{times} ({found.zone})")
    reasons = {each.id: each.reason or each.action for each in found.decisions}
    if found.deliveries:
        print_table(
            ("Delivered", "MEF", "Events", "Evidence", "Receipt", "SHA-256", "Sent by decision"),
            (
                (
                    _when(e),
                    e.name,
                    e.events,
                    e.evidence,
                    e.receipt,
                    e.sha256 or "unknown",
                    reasons.get(e.decision or ""),
                )
                for e in found.deliveries
            ),
        )
    if found.undelivered:
        say()
        print_table(("MEF", "State now"), ((each.name, each.state) for each in found.undelivered))
    if found.decisions:
        say()
        print_table(
            ("Decided", "By", "Command", "MEFs", "Reason"),
            (
                (time_text(e.time), e.who, e.action, _about(e), e.reason or "none given")
                for e in found.decisions
            ),
        )
    print_notes(found.notes)
    print_findings(found.findings)


def _when(delivery: PastDelivery) -> str:
    if delivery.time is None:
        return f"{delivery.day}, time unknown" if delivery.day and delivery.number == 1 else "unknown"
    return time_text(delivery.time) + ("" if delivery.time_from == "commit" else " or later")


def _about(decision: PastDecision) -> str:
    mefs = decision.mefs[0] if len(decision.mefs) == 1 else counted(len(decision.mefs), "MEF")
    is_short = decision.action == "resend" and len(decision.sent) < len(decision.mefs)
    return f"{mefs}, {len(decision.sent):,} known as sent" if is_short else mefs
