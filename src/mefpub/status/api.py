"""`read_status`, and what it returns."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise

from mefpub.config.settings import Config
from mefpub.errors import MefpubError, StateError
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.ledger.database import ledger_errors
from mefpub.ledger.findings import finding_for, header_findings
from mefpub.ledger.rows import State
from mefpub.ledger.state import StateFolder
from mefpub.publish.repeats import awaits_cut, waiting_finding
from mefpub.spool.folder import list_spool, require_folder
from mefpub.status.backlog import Backlog, read_ledger
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.system.clock import Clock

LATE_AFTER = 300.0
"""Seconds for which something may be due before it counts as not moving. Cron takes a minute or two."""


@dataclass(frozen=True, kw_only=True)
class TargetStatus:
    """The state of one target, by its ledger."""

    target: str
    backlog: int = 0
    """Spool files that are not in the target's report yet, and that need no decision."""
    backlog_bytes: int = 0
    overdue: int = 0
    """Those of the backlog that are older than `spool.delay`."""
    oldest_pending_age: float | None = None
    """Seconds since the oldest file of the backlog was written."""
    files: int = 0
    events: int = 0
    last_gtc: int | None = None
    gaps: tuple[GtcRange, ...] = ()
    """GTCs below `last_gtc` that were not delivered, are not accepted, and are in no file of the backlog."""
    held: int = 0
    in_doubt: int = 0
    conflicts: int = 0
    damaged: int = 0
    skew: float | None = None
    last_success: float | None = None
    """When a pass last finished, in seconds since the epoch."""
    error: str | None = None
    """Why the last pass did not finish, or why the ledger cannot be read."""
    findings: tuple[Finding, ...] = ()
    committing: int = 0
    """MEFs whose commit has started and whose outcome the ledger does not have yet."""
    oldest_commit_age: float | None = None
    inferred: int = 0
    """Spool files whose delivery is inferred from a vanished staged copy. `spool.keep` leaves them."""
    unconfirmed: int = 0
    """Spool files that it leaves because only a report or an earlier publisher says that they arrived."""
    awaiting_done: int = 0
    """MEFs on the target whose done files have not shown. They are not finished."""
    oldest_done_age: float | None = None


@dataclass(frozen=True)
class Status:
    targets: tuple[TargetStatus, ...]
    tree_gtcs: int = 0
    """GTCs in closed event files that `generate` has not put into a MEF yet."""
    oldest_tree_age: float | None = None
    tree_overdue: bool = False
    """The oldest of those files is more than five minutes past `generate.max_age`."""
    tree_error: str | None = None
    tree_findings: tuple[Finding, ...] = ()
    """What the last run of `generate` found."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*self.tree_findings, *(finding for each in self.targets for finding in each.findings))

    @property
    def delivered(self) -> bool:
        """Everything that is due is in every target's report, and no last pass failed."""
        return not (is_behind(self) or self.findings)


def is_behind(status: Status) -> bool:
    return any(
        (
            status.tree_overdue,
            status.tree_error,
            *(t.overdue or t.awaiting_done or t.error for t in status.targets),
        )
    )


def read_status(config: Config, targets: Sequence[Target] | None = None) -> Status:
    """The state of each target, by default of each configured one.

    It connects to nothing and takes no lease, so it also works while a publisher runs.
    """
    targets = configured_targets(config) if targets is None else targets
    now = (targets[0].clock if targets else Clock()).time()
    return with_tree(spool_status(config, targets, None), config, now)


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
                backlogs[target] = Backlog(target, ledger, config.spool.delay)
        for files in in_groups(list_spool(spool, only=only, unusable=unusable.__setitem__)):
            for target in list(backlogs):
                with ledger_of(target):
                    backlogs[target].add(files)
        # A wrong name in `only` is judged without a look, and its file may be gone by now.
        present = sorted(each for each in unusable.items() if os.path.lexists(spool / each[0]))
        for target in list(backlogs):
            with ledger_of(target):
                statuses[target] = _target_status(backlogs[target], state, present)
    return Status(tuple(statuses[target] for target in targets))


def _target_status(backlog: Backlog, state: StateFolder, unusable: list[tuple[str, str]]) -> TargetStatus:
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
    files, events = ledger.totals()
    done_ages = [max(backlog.now - (record.time or backlog.now), 0.0) for record in ledger.awaiting_done()]
    return TargetStatus(
        target=name,
        backlog=backlog.files,
        backlog_bytes=backlog.bytes,
        overdue=backlog.overdue,
        oldest_pending_age=round(backlog.oldest_age, 3) if backlog.files else None,
        files=files,
        events=events,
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
        ),
        committing=len(committing),
        oldest_commit_age=round(max(ages), 3) if ages else None,
        inferred=backlog.unproved["inferred"],
        unconfirmed=backlog.unproved["unconfirmed"],
        awaiting_done=len(done_ages),
        oldest_done_age=round(max(done_ages), 3) if done_ages else None,
    )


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
