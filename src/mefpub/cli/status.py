"""`mefpub status`."""

import time
from collections.abc import Iterator, Sequence

import click

from mefpub.cli.invocation import FINDINGS, Invocation, shared_options
from mefpub.cli.output import by_target, print_json, print_table, say
from mefpub.config.settings import SpoolSettings
from mefpub.formats.findings import Finding, command
from mefpub.formats.wording import counted
from mefpub.ledger.findings import unproved_advice
from mefpub.ledger.owner import require_own_state
from mefpub.status.api import Status, TargetStatus, is_behind, read_status
from mefpub.storage.open import configured_targets

_SHOWN = 20
_HEADINGS = (
    "Target",
    "Backlog",
    "Oldest",
    "Delivered",
    "Events",
    "Last GTC",
    "Gaps",
    "Stuck",
    "Last success",
)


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
        tree = {key: value for key, value in vars(result).items() if key != "targets"}
        print_json({**by_target(result.targets), **tree, "delivered": result.delivered})
    else:
        _show(result, config.spool)
    return 1 if is_behind(result) else FINDINGS if result.findings else 0


def _show(result: Status, spool: SpoolSettings) -> None:
    say(_headline(result))
    say()
    print_table(_HEADINGS, map(_row, result.targets))
    for lines in (_tree_lines(result), *(_target_lines(each, spool) for each in result.targets)):
        for number, line in enumerate(lines):
            if not number:
                say()
            say(line)


def _tree_lines(result: Status) -> Iterator[str]:
    if result.tree_error:
        yield f"failing: the tree: {result.tree_error}"
    if result.tree_gtcs:
        age = _span(result.oldest_tree_age or 0)
        advice = "; run `mefpub generate`, or set generate.enabled = false if the engine makes the MEFs"
        line = f"waiting: the tree: {counted(result.tree_gtcs, 'GTC')} in no MEF yet, the oldest for {age}"
        yield line + advice * result.tree_overdue
    yield from _finding_lines("the tree", result.tree_findings)


def _target_lines(each: TargetStatus, spool: SpoolSettings) -> Iterator[str]:
    name = each.target
    if each.error:
        yield f"failing: {name}: {each.error.removeprefix(f'{name}: ')}"
    if each.gaps:
        more = f" and {len(each.gaps) - 5:,} more" if len(each.gaps) > 5 else ""
        gaps = ", ".join(map(str, each.gaps[:5]))
        yield f"gap: {name}: no MEF has the GTCs {gaps}{more}; `mefpub recover` plans the repair"
    if each.committing:
        age = _span(each.oldest_commit_age or 0)
        yield f"waiting: {name}: {counted(each.committing, 'MEF')} in a commit that began {age} ago"
    if each.awaiting_done:
        age, publish = _span(each.oldest_done_age or 0), command("publish", "--to", name)
        yield (
            f"waiting: {name}: {counted(each.awaiting_done, 'MEF')} without a done file, the oldest for "
            f"{age}; the service's next pass writes what is missing, as does {publish}"
        )
    unproved = f"unproved: {name}: {each.inferred:,} inferred, {each.unconfirmed:,} unconfirmed"
    if spool.keep is not None and (count := each.inferred + each.unconfirmed):
        yield f"{unproved}: {unproved_advice(count, name)}"
    elif each.inferred:
        # Without spool.keep, nothing waits for a delivery that a report lists to be confirmed.
        yield unproved
    yield from _finding_lines(name, each.findings)


def _finding_lines(place: str, findings: Sequence[Finding]) -> Iterator[str]:
    yield from (f"{finding.kind}: {finding}" for finding in findings[:_SHOWN])
    if len(findings) > _SHOWN:
        yield f"{place}: and {len(findings) - _SHOWN:,} more; --json lists them all"


def _headline(result: Status) -> str:
    waiting = max(each.backlog for each in result.targets)
    if not result.delivered:
        if behind := [each.target for each in result.targets if _lacks_files(each)]:
            return f"Not everything is delivered to {', '.join(behind)}."
        if failing := [each.target for each in result.targets if each.error]:
            return f"Publishing is failing on {', '.join(failing)}."
        named = [each.target for each in result.targets if each.findings] or ["the tree"]
        verb = "needs" if len(named) == 1 else "need"
        return f"Everything in the spool is delivered, but {', '.join(named)} {verb} attention."
    rest = f", but for {counted(waiting, 'MEF')} younger than spool.delay" if waiting else ""
    gaps = " Some GTCs are missing, though." if any(each.gaps for each in result.targets) else ""
    return f"Everything in the spool is delivered{rest}.{gaps}"


def _lacks_files(each: TargetStatus) -> bool:
    """A finding that names no file is about the target itself."""
    return bool(each.overdue or each.awaiting_done) or any(finding.file for finding in each.findings)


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
