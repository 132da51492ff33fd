"""Publishes to one target: a pass for each new file, and enough others to keep the lease and the calendar."""

import math
import os
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from mefpub.backend import TransientError
from mefpub.errors import BusyError, MefpubError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.names import ReportName
from mefpub.ledger.database import ledger_errors
from mefpub.ledger.findings import finding_for
from mefpub.ledger.rows import State
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.backlog import send_files
from mefpub.publish.due import due_files
from mefpub.publish.meanwhile import Meanwhile
from mefpub.publish.ownership import Ownership
from mefpub.publish.pruning import prune
from mefpub.publish.repeats import awaiting_cut, generates, waiting_finding, without_repeats
from mefpub.publish.reports import report_delivered
from mefpub.publish.session import Session, observe
from mefpub.publish.summary import PassSummary, TargetResult
from mefpub.service.election import LeaseState
from mefpub.service.file_queue import FileQueue
from mefpub.service.log import FindingLog, log_event, log_pass
from mefpub.service.tasks import Context, Task
from mefpub.spool.folder import SpoolFile, due_at, future_finding, list_spool
from mefpub.spool.mount import require_state, state_is_unmounted
from mefpub.storage.lease_record import read_lease
from mefpub.storage.target import Target

# A file that is copied into the spool looks damaged until its last byte. One this fresh is not called so yet.
_STILL_WRITTEN = 3.0
# `report` and `recover` release the lease. The service sees that by its ledger and takes it back, and a
# standby waits long enough for that, so that an operator's command causes no failover.
_LEDGER_POLL = 0.5
_WAIT_AFTER_RELEASE = 2.0
_SKEWED = (
    "its clock and this machine's differ by more than max_clock_skew. MEFs are delivered and reported, but "
    "no day is closed and nothing is purged until they agree; see `mefpub check`"
)


class PublishTask(Task):
    def __init__(self, context: Context, target: Target) -> None:
        super().__init__(f"publish {target.name}", context)
        self.target = target
        self.recuts = 0
        """Rises with each pass that leaves a generated MEF to be cut again."""
        self._ownership = Ownership(target, self.config)
        self._state = StateFolder.of(self.config)
        self._queue = FileQueue(self.clock)
        # A pass sees only some files, so a finding is gone only when several looks at everything miss it.
        longest = max(target.settings.reconcile_every, target.settings.lease, self.config.service.rescan, 300)
        self._findings = FindingLog(context.plugins, self.clock, memory=3 * longest)
        self._locked_since: float | None = None
        self._ledger_file = str(self._state.ledger(target))
        self._ledger_mtime: int | None = None
        self._released_serial: int | None = None
        self._next_pass = 0.0
        self._jobs: deque[tuple[Callable[[Session], None], Future[None]]] = deque()
        for connection in {target.connection, target.control.connection}:
            connection.timeout_listeners.append(self.note_timeout)
        self.election.subscribers.append(self.woken)

    @property
    def is_standby(self) -> bool:
        return self.election.leases[self.target.name] is LeaseState.THEIRS

    def offer(self, names: Collection[str]) -> None:
        self._queue.new.add(names)
        if not self.is_standby:
            self.woken.set()

    def submit(self, job: Callable[[Session], None]) -> Future[None]:
        """Have the next pass do another task's work that needs the lease, after its MEFs."""
        self._jobs.append((job, future := Future[None]()))
        self.woken.set()
        return future

    def step(self) -> float:
        require_state(self.config)
        if self._is_locked_out():
            return _LEDGER_POLL
        if generates(self.config) and self.election.has_lost_one_before(self.target.name):
            return self._give_way()
        try:
            if self.is_standby and self._was_just_released():
                return min(_WAIT_AFTER_RELEASE, self.target.settings.lease / 2)
            self._pass_if_due()
        except BusyError as error:
            if self._is_locked_out():
                self._queue.new.add(None)
                return _LEDGER_POLL
            if not self.is_standby:
                log_event("busy", str(error), target=self.target.name)
            self.note_partial_failure(None)
            return self._stand_by()
        except BaseException as error:
            self._queue.new.add(None)
            self.election.note(self.target.name, LeaseState.UNREACHABLE)
            if not isinstance(error, MefpubError):
                self.target.close()
            raise
        # The watch calls `look_at_ledger`, since a poll in each target's own thread would cost far more.
        poll = _LEDGER_POLL if self.config.service.poll > _LEDGER_POLL else math.inf
        return min(poll, self._next_pass - self.clock.monotonic(), self._queue.seconds_until_due())

    def look_at_ledger(self) -> None:
        """Wake the task if another command has written to its ledger."""
        if not self.is_standby and self._ledger_mtime != self._read_ledger_mtime():
            self.woken.set()

    def close(self) -> None:
        # A target that cannot be reached would only delay the end. Its lease runs out by itself.
        if self.target.control.connection.is_open and not (
            state_is_unmounted(self.config) or self._is_lock_overdue()
        ):
            self._release()
        self.target.close()

    def _release(self) -> None:
        if self._ownership.has_lease and self._ownership.pace.has_waiting:
            self._report_waiting()
        if self._ownership.has_lease:
            with suppress(MefpubError), self._state.turn(self.target):
                self._ownership.release()

    def _report_waiting(self) -> None:
        """If this fails, the lease tells its next owner to reconcile."""
        with Session(self.target, self._state, self.config, self._ownership) as session:
            for attempt in session.attempts():
                with attempt:
                    resync.if_needed(session)
                    report_delivered(session)
        if session.result.error:
            self._log_failure(f"{session.result.error}; the next pass reports the last MEFs")

    def _is_locked_out(self) -> bool:
        """An operator's command has the ledger. It is no other instance, so the role stays as it is."""
        if not self._state.is_in_pass(self.target):
            if self._is_lock_overdue():
                self.note_partial_failure(None)
                self._next_pass = 0.0
            self._locked_since = None
            return False
        if self._locked_since is None:
            self._locked_since = self.clock.monotonic()
        if self._is_lock_overdue():
            self.note_partial_failure(
                f"another command keeps its ledger in {self._state.path} locked, so nothing is sent; "
                "if that command is paused or hangs, find it with `lslocks`, and end it"
            )
        return True

    def _is_lock_overdue(self) -> bool:
        since = self._locked_since
        return since is not None and self.clock.monotonic() - since >= self.target.settings.lease

    def _stand_by(self) -> float:
        self._queue.new.add(None)
        self.election.note(self.target.name, LeaseState.THEIRS)
        return min(self.target.settings.lease / 6, 10.0)

    def _give_way(self) -> float:
        """Only an owner of every lease generates, so the owner of an earlier one is left this one too."""
        self._release()
        pause = self._stand_by()
        try:
            # Without a pass, the ledger must still learn to tell this target from a mount point.
            observe(self.target, self._state)
            self.note_partial_failure(None)
        except MefpubError as error:
            # Backing off would delay a takeover.
            self.note_partial_failure(str(error))
        return pause

    def _was_just_released(self) -> bool:
        found = read_lease(self.target)
        serial = found.record.serial if found and found.record and not found.record.holder else None
        is_new, self._released_serial = serial not in (None, self._released_serial), serial
        return is_new

    def _pass_if_due(self) -> None:
        names, settings, start = self._queue.take_due(), self.target.settings, self.clock.monotonic()
        is_idle = names == set() and not self._jobs
        if is_idle and start < self._next_pass and self._ledger_mtime == self._read_ledger_mtime():
            return
        to_cut: set[Finding] = set()
        midnight, file_error = 0.0, None
        with Session(self.target, self._state, self.config, self._ownership) as session:
            for attempt in session.attempts():
                with attempt:
                    resync.purge(session, resync.if_needed(session))
                    session.lease.try_versions()
                    self.election.note(self.target.name, LeaseState.OURS)
                    midnight = self.clock.monotonic() + _until_midnight(session)
                    self._send(session, names, to_cut)
                    self._reconcile_if_due(session, to_cut)
                    prune(session, self.config.require_spool())
                    file_error = str(session.summary.result().error) if self._queue.failed else None
                    self._do_job(session)
        result, self._ledger_mtime = session.result, self._read_ledger_mtime()
        log_pass(result, self.clock.monotonic() - start)
        self._findings.update(each for each in self._for_operator(result) if each not in to_cut)
        self.recuts += not to_cut.isdisjoint(result.findings)
        if result.error and str(result.error) != file_error:
            # A target that takes some files each time, as a full one does, is no reason to back off.
            if not result.published or isinstance(result.error, BusyError):
                raise result.error
            self._queue.new.add(None)
        self.note_partial_failure(str(result.error) if result.error else file_error)
        period = min(settings.lease / 3, max(settings.reconcile_every, 1.0))
        self._next_pass = min(self.clock.monotonic() + period, midnight, session.pace.next_pass_at)

    def _reconcile_if_due(self, session: Session, to_cut: set[Finding]) -> None:
        meanwhile = Meanwhile(
            session, self._take_meanwhile, partial(self._send_named, session, to_cut=to_cut)
        )
        try:
            resync.purge(session, resync.if_due(session, meanwhile))
        except TransientError:
            # The next attempt sends only the files with which the pass began.
            self._queue.new.add(meanwhile.sent | meanwhile.left)
            raise
        for name in meanwhile.left:
            self._queue.defer(name, self.clock.time())

    def _take_meanwhile(self) -> set[str]:
        """A look at the whole spool waits for the next pass."""
        if (names := self._queue.take_due()) is None:
            self._queue.new.add(None)
        return names or set()

    def _do_job(self, session: Session) -> None:
        """Its failure is its own task's, and must not make this one back off."""
        if not self._jobs:
            return
        # A receipt for a MEF that no report lists would be a finding.
        report_delivered(session)
        job, future = self._jobs.popleft()
        try:
            with ledger_errors(self._state.ledger(self.target)):
                job(session)
        except Exception as error:
            is_unsure = isinstance(error, TransientError)
            future.set_exception(TargetError(f"{self.target.name}: {error}") if is_unsure else error)
            if not isinstance(error, TargetError):
                raise
        else:
            future.set_result(None)

    def _send(self, session: Session, names: set[str] | None, to_cut: set[Finding]) -> None:
        """Adds to `to_cut` the findings of the held MEFs that the service cuts again by itself."""
        name, ledger = self.target.name, session.ledger
        if names is not None and generates(self.config):
            # Their events may have been compared since, or a doubt about their GTCs decided.
            names = names | {record.name for record in ledger.unreported(State.HELD)}
        self._send_named(session, names, to_cut)
        session.summary.add_findings(
            finding_for(record, name) for record in ledger.unreported(State.IN_DOUBT)
        )

    def _send_named(self, session: Session, names: set[str] | None, to_cut: set[Finding]) -> None:
        config, name, ledger, summary = self.config, self.target.name, session.ledger, session.summary
        if names is None or names:
            no_delay = replace(config, spool=replace(config.spool, delay=0.0))
            due = self._old_enough(
                due_files(no_delay, summary, only=names, finished=ledger.finished), summary
            )
            files = without_repeats(config, ledger, summary, due)
            if generates(config):
                to_cut.update(waiting_finding(record, name) for record in awaiting_cut(ledger))
            send_files(session, self.context.scanner, config.require_spool(), files, stop=self.context.stop)
        self._queue.note_pass(names or (), summary.failures, summary.published)
        # No pass counts as a success while a file waits for another try.
        summary.failures.update(self._queue.failed)

    def _old_enough(self, files: Iterator[SpoolFile], summary: PassSummary) -> Iterator[SpoolFile]:
        """Unlike a single pass, the service comes back to a file when `spool.delay` is over."""
        now, delay = self.clock.time(), self.config.spool.delay
        for file in files:
            if not delay or (due := due_at(file, delay, now)) <= now:
                yield file
            elif finding := future_finding(file, delay, now, self.target.name):
                summary.add_findings([finding])
            else:
                self._queue.defer(file.name, due)

    def _for_operator(self, result: TargetResult) -> Iterator[Finding]:
        if result.skew is not None and abs(result.skew) > self.target.settings.max_clock_skew:
            yield Finding("skew", _SKEWED, None, self.target.name)
        for finding in result.findings:
            if not (finding.kind == State.DAMAGED and self._defer_if_fresh(finding.file or "")):
                yield finding

    def _defer_if_fresh(self, name: str) -> bool:
        for file in list_spool(self.config.require_spool(), only=[name]):
            if 0 <= self.clock.time() - file.mtime_ns / 1e9 < _STILL_WRITTEN:
                self._queue.defer(name, file.mtime_ns / 1e9 + _STILL_WRITTEN)
                return True
        return False

    def _read_ledger_mtime(self) -> int | None:
        try:
            return os.stat(self._ledger_file).st_mtime_ns
        except OSError:
            return None


def _until_midnight(session: Session) -> float:
    """And a second, since the target's time is known only to within its resolution."""
    calendar = session.lease.calendar
    return ReportName.of(calendar.today + timedelta(days=1), calendar.zone).epoch + 1 - calendar.now
