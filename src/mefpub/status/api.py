"""Whether everything is delivered, from the spool and the ledgers alone."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

from mefpub.config.settings import Config
from mefpub.errors import MefpubError, StateError
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.findings import finding_for, standing_findings
from mefpub.ledger.rows import Record, State
from mefpub.ledger.state import StateFolder
from mefpub.publish.comparison import digest_of
from mefpub.publish.repeats import awaits_cut, waiting_finding
from mefpub.spool.folder import SpoolFile, due_at, future_finding, list_spool, require_folder, written_at
from mefpub.status.backlog import as_conflict, is_about, read_ledger, unfinished_files, unproved
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.system.clock import Clock

# A spool whose files were all touched is not read here: the next pass compares the rest.
_MOST_COMPARED = 20
PATIENCE = 300.0
"""Seconds for which something may be due before it counts as not moving. Cron takes a minute or two."""


@dataclass(frozen=True, kw_only=True)
class TargetStatus:
    """Where one target stands, by its ledger."""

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
    """MEFs whose commit has begun and whose fate the ledger does not know yet."""
    oldest_commit_age: float | None = None
    inferred: int = 0
    """Spool files whose delivery is inferred from a vanished staged copy. `spool.keep` leaves them."""
    unconfirmed: int = 0
    """Spool files that it leaves because only a report or an earlier publisher says that they arrived."""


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
        is_behind = any(each.overdue or each.error for each in self.targets)
        return not (is_behind or self.tree_overdue or self.tree_error or self.findings)


def read_status(config: Config, targets: Sequence[Target] | None = None) -> Status:
    """Where each target stands, by default each configured one.

    It connects to nothing and takes no lease, so it also works while a publisher runs.
    """
    targets = configured_targets(config) if targets is None else targets
    now = (targets[0].clock if targets else Clock()).time()
    return with_tree(status_of(config, targets, None), config, now)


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
        tree_overdue=age is not None and age > config.generate.max_age + PATIENCE,
        tree_findings=waiting.findings,
    )


def status_of(config: Config, targets: Sequence[Target], only: Iterable[str] | None) -> Status:
    """With `only`, every other spool file is taken as delivered."""
    spool, state = require_folder(config.require_spool()), StateFolder.of(config)
    unusable: list[tuple[str, str]] = []
    counts = [_Count(target, state, config.spool.delay) for target in targets]
    with ExitStack() as stack:
        for count in counts:
            count.open(stack)
        files = list_spool(spool, only=only, unusable=lambda name, cause: unusable.append((name, cause)))
        for group in in_groups(files):
            for count in counts:
                count.add(group)
        # A wrong name in `only` is judged without a look, and its file may be gone by now.
        present = [(name, cause) for name, cause in unusable if os.path.lexists(spool / name)]
        return Status(tuple(count.status(present) for count in counts))


def gaps_in(coverage: Sequence[GtcRange], start: int | None, excused: GtcSet) -> tuple[GtcRange, ...]:
    holes = [GtcRange(low.max_gtc + 1, high.min_gtc - 1) for low, high in pairwise(coverage)]
    if coverage and start is not None and start < coverage[0].min_gtc:
        holes.insert(0, GtcRange(start, coverage[0].min_gtc - 1))
    return tuple(part for hole in holes for part in excused.missing(hole))


class _Count:
    """One target's share of a single listing of the spool. A ledger that fails stops no other."""

    def __init__(self, target: Target, state: StateFolder, delay: float) -> None:
        self._target, self._state, self._delay = target, state, delay
        self._now = target.clock.time()
        self._ledger: Ledger | StateError = StateError()
        self._backlog = self._bytes = self._overdue = self._compared = 0
        self._oldest = 0.0
        self._excused = target.settings.excused
        self._stuck: list[Record] = []
        self._future: list[Finding] = []
        self._unproved: Counter[str] = Counter()

    def open(self, stack: ExitStack) -> None:
        try:
            self._ledger = stack.enter_context(read_ledger(self._state, self._target))
        except StateError as error:
            self._ledger = error

    def add(self, files: Sequence[SpoolFile]) -> None:
        if isinstance(self._ledger, Ledger):
            try:
                with ledger_errors(self._state.ledger(self._target)):
                    for file, record in unfinished_files(self._ledger, self._target, files):
                        self._add(file, record)
                    self._unproved += unproved(self._ledger, files)
            except StateError as error:
                self._ledger = error

    def status(self, unusable: Sequence[tuple[str, str]]) -> TargetStatus:
        try:
            if isinstance(self._ledger, StateError):
                raise self._ledger
            with ledger_errors(self._state.ledger(self._target)):
                return self._status(self._ledger, unusable)
        except StateError as error:
            return TargetStatus(target=self._target.name, error=self._with_full_disk(str(error)))

    def _add(self, file: SpoolFile, record: Record) -> None:
        if record.state is State.IN_DOUBT:
            return
        if record.state in (State.HELD, State.CONFLICT, State.DAMAGED) and is_about(record, file):
            self._stuck.append(record)
        elif record.state is State.DELIVERED and self._differs(file, record):
            self._stuck.append(as_conflict(record))
        elif not (record.state is State.DELIVERED and record.reported):
            age = max(self._now - written_at(file, self._now), 0.0)
            self._backlog += 1
            self._bytes += file.size
            self._overdue += due_at(file, self._delay, self._now) <= self._now
            if finding := future_finding(file, self._delay, self._now, self._target.name):
                self._future.append(finding)
            self._oldest = max(self._oldest, age)
            self._excused.add(file.mef.gtcs)

    def _differs(self, file: SpoolFile, record: Record) -> bool:
        if record.digest is None or is_about(record, file):
            return False
        if record.size != file.size:
            return True
        self._compared += 1
        if self._compared > _MOST_COMPARED:
            return False
        try:
            with file.path.open("rb") as stream:
                return digest_of(stream) != record.digest
        except OSError:
            return False

    def _with_full_disk(self, error: str | None) -> str | None:
        """A ledger on a full disk may have been unable to record that its last pass failed."""
        if not self._state.is_full():
            return error
        cause = f"the disk of the state directory {self._state.path} is full; make room on it"
        return f"{error}; {cause}" if error else cause

    def _age(self, record: Record) -> float:
        return max(self._now - (record.time or self._now), 0.0)

    def _status(self, ledger: Ledger, unusable: Sequence[tuple[str, str]]) -> TargetStatus:
        name, standing = self._target.name, ledger.standing
        committing = list(ledger.unreported(State.COMMITTING))
        late = [record for record in committing if self._age(record) > PATIENCE]
        if late and not standing.last_error and self._state.is_in_pass(self._target):
            # Their age includes their staging, which is long on a slow link.
            late = []
        stuck = sorted([*self._stuck, *late, *ledger.unreported(State.IN_DOUBT)], key=lambda r: r.mef)
        states = Counter(record.state for record in stuck)
        coverage = sorted(ledger.coverage(GtcRange(0, MAX_GTC)))
        files, events = ledger.totals()
        return TargetStatus(
            target=name,
            backlog=self._backlog,
            backlog_bytes=self._bytes,
            overdue=self._overdue,
            oldest_pending_age=round(self._oldest, 3) if self._backlog else None,
            files=files,
            events=events,
            last_gtc=coverage[-1].max_gtc if coverage else None,
            gaps=gaps_in(coverage, self._target.settings.start_gtc, self._excused),
            held=states[State.HELD],
            in_doubt=states[State.IN_DOUBT],
            conflicts=states[State.CONFLICT],
            damaged=states[State.DAMAGED] + len(unusable),
            skew=standing.skew,
            last_success=standing.last_success,
            error=self._with_full_disk(standing.last_error),
            findings=(
                *((waiting_finding if awaits_cut(each) else finding_for)(each, name) for each in stuck),
                *(Finding("unreadable-file", cause, file, name) for file, cause in sorted(unusable)),
                *self._future,
                *standing_findings(self._target, standing),
            ),
            committing=len(committing),
            oldest_commit_age=round(max(map(self._age, committing)), 3) if committing else None,
            inferred=self._unproved["inferred"],
            unconfirmed=self._unproved["unconfirmed"],
        )
