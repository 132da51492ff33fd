"""`read_status`: one engine's spool, tree and ledgers."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from itertools import pairwise
from typing import TypeVar

from mefpub.config.settings import Config
from mefpub.errors import MefpubError, StateError
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.ledger.database import ledger_errors
from mefpub.ledger.findings import finding_for, header_findings, is_further_try, no_copy, resend_findings
from mefpub.ledger.receipts import ReceiptTables
from mefpub.ledger.rows import State
from mefpub.ledger.state import StateFolder
from mefpub.ledger.tally import Tally
from mefpub.ledger.trims import trim_totals
from mefpub.publish.repeats import awaits_cut, waiting_finding
from mefpub.spool.folder import list_spool, require_folder, written_at
from mefpub.status.alarms import target_disk, with_alarms
from mefpub.status.backlog import Backlog, read_ledger
from mefpub.status.results import Receipts, Seals, Status as Status, TargetStatus as TargetStatus
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.system.clock import Clock

LATE_AFTER = 300.0
"""Seconds for which something may be due before it counts as not moving. Cron takes a minute or two."""
DAY = 86400

Figures = TypeVar("Figures", Receipts, Seals)


def read_status(config: Config, targets: Sequence[Target] | None = None) -> Status:
    """The state of each target, by default of each configured one.

    It connects to nothing and takes no lease, so it also works while a publisher runs.
    """
    targets = configured_targets(config) if targets is None else targets
    now = (targets[0].clock if targets else Clock()).time()
    return with_tree(with_alarms(spool_status(config, targets, None), config, targets, now), config, now)


def with_tree(status: Status, config: Config, now: float) -> Status:
    if config.stream.path is None:
        return status
    # Late, so that a plain `publish` with a metrics file does not load the stream.
    from mefpub.generate.backlog import waiting_in_tree

    try:
        waiting = waiting_in_tree(config, now)
    except MefpubError as error:
        return replace(status, tree_error=str(error))
    age = waiting.oldest_age
    return replace(
        status,
        tree_gtcs=waiting.gtcs,
        oldest_tree_age=None if age is None else round(age, 3),
        tree_overdue=age is not None and age > config.generate.max_age + LATE_AFTER,
        tree_findings=waiting.findings,
    )


def spool_status(config: Config, targets: Sequence[Target], only: Iterable[str] | None) -> Status:
    """From one listing of the spool. With `only`, every other spool file is taken as delivered."""
    spool, state = require_folder(config.require_spool()), StateFolder.of(config)
    unusable: dict[str, str] = {}
    backlogs: dict[Target, Backlog] = {}
    statuses: dict[Target, TargetStatus] = {}
    now, newest = (targets[0].clock if targets else Clock()).time(), 0.0

    @contextmanager
    def ledger_of(target: Target) -> Iterator[None]:
        """A ledger that fails becomes its target's error, and stops no other."""
        try:
            with ledger_errors(state.ledger(target)):
                yield
        except StateError as error:
            backlogs.pop(target, None)
            statuses[target] = TargetStatus(target=target.name, error=_with_full_disk(state, str(error)))

    with ExitStack() as stack:
        for target in targets:
            with ledger_of(target):
                ledger = stack.enter_context(read_ledger(state, target))
                backlogs[target] = Backlog(target, ledger, state, config.spool.delay)
        for files in in_groups(list_spool(spool, only=only, unusable=unusable.__setitem__)):
            newest = max(newest, *(written_at(file, now) for file in files))
            for target in list(backlogs):
                with ledger_of(target):
                    backlogs[target].add(files)
        # A wrong name in `only` is judged without a look, and its file may be gone by now.
        present = sorted(each for each in unusable.items() if os.path.lexists(spool / each[0]))
        for target in list(backlogs):
            with ledger_of(target):
                tally = backlogs[target].ledger.tally(now - DAY)
                newest = max(newest, tally.newest_written or 0)
                status = _target_status(backlogs[target], tally, state, present)
                statuses[target] = _with_records(status, config, backlogs[target])
    return Status(tuple(statuses[target] for target in targets), last_arrival=newest or None)


def _target_status(
    backlog: Backlog, tally: Tally, state: StateFolder, unusable: list[tuple[str, str]]
) -> TargetStatus:
    target, ledger, name, summary = (
        backlog.target,
        backlog.ledger,
        backlog.target.name,
        backlog.ledger.header,
    )
    committing = list(ledger.unreported(State.COMMITTING))
    ages = [max(backlog.now - (record.time or backlog.now), 0.0) for record in committing]
    late = [record for record, age in zip(committing, ages, strict=True) if age > LATE_AFTER]
    if late and not summary.last_error and state.is_in_pass(target):
        # Their age includes their staging, which is long on a slow link.
        late = []
    stuck = sorted([*backlog.stuck, *late, *ledger.unreported(State.IN_DOUBT)], key=lambda r: r.mef)
    states = Counter(record.state for record in stuck)
    coverage = sorted(ledger.coverage(GtcRange(0, MAX_GTC)))
    done_ages = [max(backlog.now - (record.time or backlog.now), 0.0) for record in ledger.awaiting_done()]
    return TargetStatus(
        target=name,
        backlog=backlog.files,
        backlog_bytes=backlog.bytes,
        overdue=backlog.overdue,
        oldest_pending_age=round(backlog.oldest_age, 3) if backlog.files else None,
        files=tally.files,
        events=tally.events,
        last_gtc=coverage[-1].max_gtc if coverage else None,
        gaps=_gaps(coverage, target.settings.start_gtc, backlog.no_gap),
        held=states[State.HELD],
        in_doubt=states[State.IN_DOUBT],
        conflicts=states[State.CONFLICT],
        damaged=states[State.DAMAGED] + len(unusable),
        skew=summary.skew,
        last_success=summary.last_success,
        error=_with_full_disk(state, summary.last_error),
        findings=(
            *((waiting_finding if awaits_cut(each) else finding_for)(each, name) for each in stuck),
            *(Finding("unreadable-file", cause, file, name) for file, cause in unusable),
            *backlog.future,
            *header_findings(target, summary),
            *resend_findings(target.name, summary),
        ),
        committing=len(committing),
        oldest_commit_age=round(max(ages), 3) if ages else None,
        inferred=backlog.unproved["inferred"],
        unconfirmed=backlog.unproved["unconfirmed"],
        awaiting_done=len(done_ages),
        oldest_done_age=round(max(done_ages), 3) if done_ages else None,
        last_day=tally.slots,
        standby=summary.is_standby,
    )


def _with_records(status: TargetStatus, config: Config, backlog: Backlog) -> TargetStatus:
    """Add what passes and other commands have recorded: the disk, receipts, seals, trims and resends."""
    target, ledger, header = backlog.target, backlog.ledger, backlog.ledger.header
    disk, findings = target_disk(target, header)
    receipts = seal = None
    # Late, so that a target that has neither loads nothing for them.
    if target.settings.expects_receipts or ReceiptTables(ledger).totals.last_time:
        from mefpub.receipts.standing import receipt_status

        receipts = receipt_status(target, ledger, backlog.now)
    if config.seal.key:
        from mefpub.seal.status import seal_status

        seal = seal_status(config, target)
    findings += (finding for part in (receipts, seal) if part for finding in part.findings)
    # A resend that has not ended has a finding of its own, and may have copies outside the spool.
    for record in ledger.unreported(State.RESEND):
        needs_spool = not header.resending if record.resend else is_further_try(record)
        if needs_spool and not os.path.lexists(config.require_spool() / record.name):
            findings.append(no_copy(record, target.name))
    trimmed, dropped = trim_totals(ledger)
    return replace(
        status,
        findings=(*status.findings, *findings),
        disk=disk,
        receipts=_figures(receipts, Receipts),
        seal=_figures(seal, Seals),
        trimmed=trimmed,
        dropped=dropped,
        resent=header.resent,
        decisions=header.decisions,
        resending=header.resending is not None,
    )


def _figures(source: object, kind: type[Figures]) -> Figures | None:
    return kind(**{each.name: getattr(source, each.name) for each in fields(kind)}) if source else None


def _gaps(coverage: Sequence[GtcRange], start: int | None, no_gap: GtcSet) -> tuple[GtcRange, ...]:
    holes = [GtcRange(low.max_gtc + 1, high.min_gtc - 1) for low, high in pairwise(coverage)]
    if coverage and start is not None and start < coverage[0].min_gtc:
        holes.insert(0, GtcRange(start, coverage[0].min_gtc - 1))
    return tuple(part for hole in holes for part in no_gap.missing(hole))


def _with_full_disk(state: StateFolder, error: str | None) -> str | None:
    """A ledger on a full disk may have been unable to record that its last pass failed."""
    if not state.is_full():
        return error
    cause = f"the disk of the state directory {state.path} is full; make room on it"
    return f"{error}; {cause}" if error else cause
