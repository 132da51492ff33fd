"""`mefpub status`."""

import time
from collections.abc import Sequence

import click

from mefpub.cli.invocation import FINDINGS, Invocation, shared_options, worst
from mefpub.cli.output import counted, print_findings, print_json, print_table, say
from mefpub.formats.findings import Finding
from mefpub.ledger.findings import unproved_advice
from mefpub.ledger.owner import require_own_state
from mefpub.status.api import Status, TargetStatus, read_status
from mefpub.storage.open import configured_targets

_SHOWN = 20


@click.command()
@click.argument("target", required=False)
@shared_options
def status(invocation: Invocation, target: str | None) -> int:
    """Say whether everything is delivered.

    It reads the spool and the ledgers and connects to nothing, so it also works beside a running
    publisher. It exits 1 if MEFs are due or the last pass failed, and 3 if a file needs an operator.
    """
    config = invocation.config
    require_own_state(config)
    result = read_status(config, configured_targets(config, [target] if target else []))
    if invocation.as_json:
        one = vars(result.targets[0]) if len(result.targets) == 1 else {"targets": result.targets}
        tree = {key: value for key, value in vars(result).items() if key != "targets"}
        print_json({**one, **tree, "delivered": result.delivered})
    else:
        _show(result, keeps=config.spool.keep is not None)
    is_behind = result.tree_overdue or result.tree_error or any(t.overdue or t.error for t in result.targets)
    return worst([int(bool(is_behind)), FINDINGS * bool(result.findings)])


def _show(result: Status, *, keeps: bool) -> None:
    say(_headline(result))
    say()
    print_table(
        ("Target", "Backlog", "Oldest", "Delivered", "Events", "Last GTC", "Gaps", "Stuck", "Last success"),
        map(_row, result.targets),
    )
    _show_tree(result)
    for each in result.targets:
        # Without spool.keep, nothing waits for a delivery that a report lists to be confirmed.
        is_unproved = each.inferred or (keeps and each.unconfirmed)
        if each.error or each.gaps or each.findings or each.committing or is_unproved:
            say()
        if each.error:
            say(f"failing: {each.target}: {each.error.removeprefix(f'{each.target}: ')}")
        if each.gaps:
            more = f" and {len(each.gaps) - 5:,} more" if len(each.gaps) > 5 else ""
            gaps = ", ".join(map(str, each.gaps[:5]))
            say(f"gap: {each.target}: no MEF has the GTCs {gaps}{more}; `mefpub recover` plans the repair")
        if each.committing:
            age = _span(each.oldest_commit_age or 0)
            say(f"waiting: {each.target}: {counted(each.committing, 'MEF')} in a commit that began {age} ago")
        if is_unproved:
            say(_unproved(each, keeps=keeps))
        _show_findings(each.target, each.findings)


def _show_tree(result: Status) -> None:
    if result.tree_gtcs or result.tree_error or result.tree_findings:
        say()
    if result.tree_error:
        say(f"failing: the tree: {result.tree_error}")
    if result.tree_gtcs:
        age = _span(result.oldest_tree_age or 0)
        advice = "; run `mefpub generate`, or set generate.enabled = false if the engine makes the MEFs"
        line = f"waiting: the tree: {counted(result.tree_gtcs, 'GTC')} in no MEF yet, the oldest for {age}"
        say(line + advice * result.tree_overdue)
    _show_findings("the tree", result.tree_findings)


def _show_findings(place: str, findings: Sequence[Finding]) -> None:
    print_findings(findings[:_SHOWN])
    if len(findings) > _SHOWN:
        say(f"{place}: and {len(findings) - _SHOWN:,} more; --json lists them all")


def _unproved(each: TargetStatus, *, keeps: bool) -> str:
    line = f"unproved: {each.target}: {each.inferred:,} inferred, {each.unconfirmed:,} unconfirmed"
    return f"{line}: {unproved_advice(each.inferred + each.unconfirmed, each.target)}" if keeps else line


def _headline(result: Status) -> str:
    waiting = max(each.backlog for each in result.targets)
    if not result.delivered:
        if behind := [each.target for each in result.targets if _is_behind(each)]:
            return f"Not everything is delivered to {', '.join(behind)}."
        if failing := [each.target for each in result.targets if each.error]:
            return f"Publishing is failing on {', '.join(failing)}."
        named = [each.target for each in result.targets if each.findings] or ["the tree"]
        verb = "needs" if len(named) == 1 else "need"
        return f"Everything in the spool is delivered, but {', '.join(named)} {verb} attention."
    rest = f", but for {counted(waiting, 'MEF')} younger than spool.delay" if waiting else ""
    gaps = " Some GTCs are missing, though." if any(each.gaps for each in result.targets) else ""
    return f"Everything in the spool is delivered{rest}.{gaps}"


def _is_behind(each: TargetStatus) -> bool:
    """A finding that names no file is about the target itself."""
    return bool(each.overdue) or any(finding.file for finding in each.findings)


def _row(each: TargetStatus) -> tuple[object, ...]:
    return (
        each.target,
        f"{each.backlog:,}",
        "-" if each.oldest_pending_age is None else _span(each.oldest_pending_age),
        f"{each.files:,}",
        f"{each.events:,}",
        "-" if each.last_gtc is None else each.last_gtc,
        f"{len(each.gaps):,}",
        f"{len(each.findings):,}",
        "never" if each.last_success is None else f"{_span(time.time() - each.last_success)} ago",
    )


def _span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
