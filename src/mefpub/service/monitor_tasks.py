"""The tasks that only look: the audit, the log of what waits, and a standby's look at the active instance."""

import logging
from collections.abc import Callable, Iterator, Sequence

from mefpub.audit.api import audit_quietly
from mefpub.config.settings import Config
from mefpub.formats.findings import Finding
from mefpub.ledger.rows import State
from mefpub.ledger.state import StateFolder
from mefpub.service.election import LeaseState
from mefpub.service.log import FindingLog, log_event
from mefpub.service.pace import Pace, StoppedError
from mefpub.service.tasks import Context, Task
from mefpub.status.api import LATE_AFTER, Status, TargetStatus, read_status
from mefpub.storage.target import Target

_REMIND_EVERY = 900.0
_ONLY_IN_STATUS = (State.COMMITTING, "silence", "disk-space", "key-expiry")


class AuditTask(Task):
    """Audits a target's reports on a connection of its own, so that no MEF waits for it."""

    def __init__(self, context: Context, target: Target) -> None:
        self._delay = min(context.config.service.audit_every, 60.0)
        super().__init__(f"audit {target.name}", context, self._delay)
        self.target = target
        self.gaps: int | None = None
        self.overlaps: int | None = None
        self.findings: Sequence[Finding] = ()
        self.ended: float | None = None
        self._findings = FindingLog(context.plugins, self.clock)

    def step(self) -> float:
        if self.election.leases[self.target.name] is not LeaseState.OURS:
            return self._delay
        pace = Pace(self.context.stop)
        try:
            with self.target.clone() as connection:
                # Not `audit_target`, to which a first batch in flight is a target without reports.
                audit = audit_quietly(connection, cache=self.config.state_folder, pause=pace.pause)
        except StoppedError:
            return self._delay
        self.gaps, self.overlaps = len(audit.gaps), len(audit.overlaps)
        self.ended, self.findings = self.clock.time(), audit.findings
        self._findings.update(self.findings)
        return self.config.service.audit_every


class WaitLogTask(Task):
    """Logs what is late, with its age. The task that should do the work may be the one that hangs."""

    def __init__(self, context: Context, read: Callable[[], Status | None]) -> None:
        super().__init__("log what waits", context, context.config.service.rescan)
        self._read = read
        self._findings = FindingLog(context.plugins, self.clock)
        self._last = Status(())
        self._logged: dict[tuple[str, str | None], float] = {}

    def step(self) -> float:
        start = self.clock.monotonic()
        if status := self._read():
            logged = {}
            for place, target, age, what in self._waits(status):
                at = self._logged.get((place, target))
                if at is None or start - at >= _REMIND_EVERY:
                    at = start
                    message = f"{what} for {age:,.0f} s; `mefpub status` says more"
                    log_event(
                        "waiting", message, logging.WARNING, place=place, target=target, seconds=round(age)
                    )
                logged[place, target] = at
            self._last, self._logged = status, logged
            # Passes log the other kinds. One that cannot finish a commit logs only its error.
            self._findings.update(each for each in status.findings if each.kind in _ONLY_IN_STATUS)
        return max(self.config.service.rescan, min(20 * (self.clock.monotonic() - start), LATE_AFTER))

    def _waits(self, status: Status) -> Iterator[tuple[str, str | None, float, str]]:
        if status.tree_overdue:
            yield "tree", None, status.oldest_tree_age or 0, "an event file has waited for generate"
        for name, each in _stalled(self.config, self._last, status).items():
            yield "spool", name, each.oldest_pending_age or 0, f"{name}: a MEF has waited in the spool"
        for each in status.targets:
            if (age := each.oldest_commit_age or 0) > LATE_AFTER:
                yield "commit", each.target, age, f"{each.target}: a MEF has been committing"
            if (age := each.oldest_done_age or 0) > LATE_AFTER:
                yield "done", each.target, age, f"{each.target}: a MEF has waited for its done file"


class StandbyTask(Task):
    """Fails if the instance that has the state directory leaves this one's work undone."""

    def __init__(self, context: Context) -> None:
        super().__init__("stand by", context, context.config.service.rescan)
        self._last = Status(())

    def step(self) -> float:
        if targets := self.context.targets:
            state, before = StateFolder.of(self.config), self._last
            self._last = read_status(self.config, targets)
            stalled = _stalled(self.config, before, self._last)
            names = ", ".join(t.name for t in targets if t.name in stalled or not state.ledger(t).exists())
            cause = (
                f"the publisher that has the state directory {state.path} does not deliver this one's MEFs "
                f"to {names}; see `mefpub status`, and give each its own `state` if their settings differ"
            )
            self.note_partial_failure(cause if names else None)
        return self.config.service.rescan


def _stalled(config: Config, before: Status, now: Status) -> dict[str, TargetStatus]:
    """The targets with a late backlog that have got nothing in between."""
    files = {each.target: each.files for each in before.targets}
    late = (each for each in now.targets if (each.oldest_pending_age or 0) > config.spool.delay + LATE_AFTER)
    return {each.target: each for each in late if files.get(each.target) == each.files}
