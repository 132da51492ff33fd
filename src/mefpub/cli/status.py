"""`mefpub status`."""

import time

import click

from mefpub.cli.invocation import FINDINGS, Invocation, shared_options, worst
from mefpub.cli.output import counted, print_findings, print_json, print_table, say
from mefpub.service.status import Status, TargetStatus, read_status
from mefpub.target.opening import configured_targets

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
    result = read_status(config, configured_targets(config, [target] if target else []))
    if invocation.as_json:
        one = vars(result.targets[0]) if len(result.targets) == 1 else {"targets": result.targets}
        print_json({**one, "delivered": result.delivered})
    else:
        _show(result)
    is_behind = any(each.overdue or each.error for each in result.targets)
    return worst([int(is_behind), FINDINGS * bool(result.findings)])


def _show(result: Status) -> None:
    say(_headline(result))
    say()
    print_table(
        ("Target", "Backlog", "Oldest", "Delivered", "Events", "Last GTC", "Gaps", "Stuck", "Last success"),
        map(_row, result.targets),
    )
    for each in result.targets:
        if each.error or each.gaps or each.findings:
            say()
        if each.error:
            say(f"failing: {each.target}: {each.error.removeprefix(f'{each.target}: ')}")
        if each.gaps:
            more = f" and {len(each.gaps) - 5:,} more" if len(each.gaps) > 5 else ""
            gaps = ", ".join(map(str, each.gaps[:5]))
            say(f"gap: {each.target}: no MEF has the GTCs {gaps}{more}; `mefpub recover` plans the repair")
        print_findings(each.findings[:_SHOWN])
        if len(each.findings) > _SHOWN:
            say(f"{each.target}: and {len(each.findings) - _SHOWN:,} more; --json lists them all")


def _headline(result: Status) -> str:
    waiting = max(each.backlog for each in result.targets)
    if not result.delivered:
        behind = [each.target for each in result.targets if each.overdue or each.findings]
        if behind:
            return f"Not everything is delivered to {', '.join(behind)}."
        return f"The last pass failed on {', '.join(each.target for each in result.targets if each.error)}."
    rest = f", but for {counted(waiting, 'MEF')} younger than spool.delay" if waiting else ""
    gaps = " Some GTCs are missing, though." if any(each.gaps for each in result.targets) else ""
    return f"Everything in the spool is delivered{rest}.{gaps}"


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
