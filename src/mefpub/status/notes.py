"""The lines under the table, in a terminal and on the page: what is wrong, and what else is known."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mefpub.config.settings import SpoolSettings
from mefpub.formats.findings import Finding, command
from mefpub.formats.wording import counted
from mefpub.ledger.findings import unproved_advice
from mefpub.status.results import Disk, Status, TargetStatus
from mefpub.status.wording import ago, listed, moment, size, span

_SHOWN = 20


class Level(enum.IntEnum):
    GOOD = 0
    WARNING = 1
    BAD = 2


@dataclass(frozen=True)
class Note:
    kind: str
    text: str
    level: Level


# Everything still goes out, for now.
_WARNINGS = ("disk-space", "key-expiry")


def finding_notes(place: str, findings: Sequence[Finding]) -> Iterator[Note]:
    """The first few of each kind, so that a thousand of one kind hide no other."""
    by_kind: dict[str, list[Finding]] = {}
    for finding in findings:
        by_kind.setdefault(finding.kind, []).append(finding)
    for kind, some in by_kind.items():
        level = Level.WARNING if kind in _WARNINGS else Level.BAD
        yield from (Note(kind, str(finding), level) for finding in some[:_SHOWN])
        if len(some) > _SHOWN:
            more = f"{place}: and {len(some) - _SHOWN:,} more; {command('status', '--json')} lists them all"
            yield Note(kind, more, level)


def engine_notes(status: Status) -> Iterator[Note]:
    yield from finding_notes("the spool", status.alarms)
    if status.tree_error:
        yield Note("failing", f"the tree: {status.tree_error}", Level.BAD)
    if status.tree_gtcs:
        age = span(status.oldest_tree_age or 0)
        text = f"the tree: {counted(status.tree_gtcs, 'GTC')} in no MEF yet, the oldest for {age}"
        if status.tree_overdue:
            text += "; run `mefpub generate`, or set generate.enabled = false if the engine makes the MEFs"
        yield Note("waiting", text, Level.BAD if status.tree_overdue else Level.GOOD)
    yield from finding_notes("the tree", status.tree_findings)


def target_notes(each: TargetStatus, spool: SpoolSettings, patience: float) -> Iterator[Note]:
    name, publish = each.target, command("publish", "--to", each.target)
    cause = (each.error or "").removeprefix(f"{name}: ")
    if each.standby:
        yield Note("standby", f"{name}: {cause}", Level.GOOD)
        yield from finding_notes(name, each.findings)
        return
    if each.error:
        advice = "" if "`mefpub " in cause else f"; {command('check', name)} tests each step"
        yield Note("failing", f"{name}: {cause}{advice}", Level.BAD)
    if has_late_backlog(each, spool, patience):
        text = (
            f"{name}: {counted(each.overdue, 'MEF')} in the spool, the oldest for "
            f"{span(each.oldest_pending_age or 0)}; the service sends what is due, as does {publish}"
        )
        yield Note("backlog", text, Level.BAD)
    if each.gaps:
        gaps = listed(list(map(str, each.gaps)))
        text = f"{name}: no MEF has the GTCs {gaps}; {command('recover', name)} plans the repair"
        yield Note("gap", text, Level.WARNING)
    if each.committing and (age := each.oldest_commit_age or 0) >= patience:
        text = f"{name}: {counted(each.committing, 'MEF')} in a commit that began {span(age)} ago"
        yield Note("waiting", text, Level.GOOD)
    if has_late_done_files(each, patience):
        text = (
            f"{name}: {counted(each.awaiting_done, 'MEF')} without a done file, the oldest for "
            f"{span(each.oldest_done_age or 0)}; the service's next pass writes what is missing, as does "
            f"{publish}"
        )
        yield Note("waiting", text, Level.BAD)
    unproved = f"{name}: {each.inferred:,} inferred, {each.unconfirmed:,} unconfirmed"
    if spool.keep is not None and (count := each.inferred + each.unconfirmed):
        yield Note("unproved", f"{unproved}: {unproved_advice(count, name)}", Level.GOOD)
    elif each.inferred:
        # Without spool.keep, nothing waits for a delivery that a report lists to be confirmed.
        yield Note("unproved", unproved, Level.GOOD)
    yield from finding_notes(name, each.findings)


def has_late_backlog(each: TargetStatus, spool: SpoolSettings, patience: float) -> bool:
    return bool(each.overdue) and (not patience or (each.oldest_pending_age or 0) > spool.delay + patience)


def has_late_done_files(each: TargetStatus, patience: float) -> bool:
    return bool(each.awaiting_done) and (each.oldest_done_age or 0) >= patience


def engine_facts(status: Status, now: float) -> Iterator[str]:
    if status.last_arrival is not None:
        has_mefs = any(each.files or each.backlog or each.findings for each in status.targets)
        what = "newest MEF" if has_mefs else "spool last changed"
        expected = f", expected every {span(status.expect_every)}" if status.expect_every else ""
        yield f"{what} {ago(status.last_arrival, now)}{expected}"
    spool, state = status.spool_disk, status.state_disk
    if spool:
        yield f"spool {_disk_text(spool)}"
    if state and not (spool and spool.used_percent == state.used_percent):
        yield f"state {_disk_text(state)}"
    if status.keys:
        yield f"first key to expire: {moment(status.keys[0].expires)[:10]}"


def target_facts(each: TargetStatus) -> Iterator[str]:
    if each.disk:
        yield _disk_text(each.disk)
    if seal := each.seal:
        behind = f", {counted(seal.unsealed_days, 'day')} unsealed" if seal.unsealed_days else ""
        yield (f"sealed through {seal.last_sealed}" if seal.last_sealed else "no seal yet") + behind
    if each.trimmed:
        yield f"{counted(each.trimmed, 'MEF')} trimmed of {counted(each.dropped, 'repeated event')}"
    if each.resent:
        yield f"{counted(each.resent, 'MEF')} sent again on purpose"


def receipts_text(each: TargetStatus) -> str:
    if (receipts := each.receipts) is None:
        return "-"
    counts = {
        "awaited": receipts.awaiting - receipts.overdue,
        "overdue": receipts.overdue,
        "rejected": receipts.rejected,
        "differing": receipts.differing,
    }
    open_ones = (f"{count:,} {word}" for word, count in counts.items() if count)
    return ", ".join([f"{receipts.receipted:,} loaded", *open_ones])


def _disk_text(disk: Disk) -> str:
    return f"disk {disk.used_percent}% full, {size(disk.free_bytes)} free"
