"""Keeps one target fed: a pass for each new file, and enough others to keep the lease and the calendar."""

import logging
import threading
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from mefpub.config.settings import Config
from mefpub.errors import BusyError, MefpubError
from mefpub.formats.findings import Finding
from mefpub.formats.names import ReportName
from mefpub.ledger.findings import finding_for
from mefpub.ledger.rows import State
from mefpub.ledger.state import StateFolder
from mefpub.publish.api import due_files
from mefpub.publish.batch import send_files
from mefpub.publish.books import Books
from mefpub.publish.repeats import awaiting_cut, generates, waiting_finding, without_repeats
from mefpub.publish.session import Publisher
from mefpub.report.tally import Tally, TargetResult
from mefpub.service.election import Election
from mefpub.service.tasks import FindingLog, Task, backoff, log_event
from mefpub.spool.folder import SpoolFile, due_at, future_finding, list_spool
from mefpub.spool.mount import require_state, state_is_unmounted
from mefpub.spool.scanner import Scanner
from mefpub.status.backlog import MOST_NAMES
from mefpub.storage.lease_record import read_lease
from mefpub.storage.target import Target

# A file that is copied into the spool looks damaged until its last byte. One this fresh is not called so yet.
_STILL_WRITTEN = 3.0
# `report` and `recover` release the lease. The service sees that by its ledger and takes it back, and a
# standby waits long enough for that, so that an operator's command causes no failover.
_LEDGER_POLL = 0.5
_RIGHT_OF_RETURN = 2.0
_SKEWED = (
    "its clock and this machine's differ by more than max_clock_skew. MEFs are delivered and reported, but "
    "no day is closed and nothing is purged until they agree; see `mefpub check`"
)


class NameSet:
    """Names of spool files, passed between threads. None stands for the whole spool."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._names: set[str] | None = set()

    def add(self, names: Collection[str] | None) -> None:
        with self._lock:
            if names is None or self._names is None or len(self._names) + len(names) > MOST_NAMES:
                self._names = None
            else:
                self._names.update(names)

    def take(self) -> set[str] | None:
        with self._lock:
            names, self._names = self._names, set()
        return names

    def peek(self) -> set[str] | None:
        with self._lock:
            return None if self._names is None else set(self._names)


class PublishTask(Task):
    def __init__(
        self, config: Config, target: Target, scanner: Scanner, roles: Election, stop: threading.Event
    ) -> None:
        super().__init__(f"publish {target.name}", target.clock)
        self.target = target
        self._delay = config.spool.delay
        self._config = replace(config, spool=replace(config.spool, delay=0.0))
        self._scanner, self._roles, self._stop = scanner, roles, stop
        self._publisher = Publisher.of(config, target, stay=True)
        self._state = StateFolder.of(config)
        self._ledger = self._state.ledger(target)
        self._locked_since: float | None = None
        """When another command was first seen to hold the ledger's lock."""
        self._ledger_stamp: int | None = None
        self._released_serial: int | None = None
        self._inbox = NameSet()
        self._inbox.add(None)
        # A pass sees only some files, so a finding is gone only when several looks at everything miss it.
        memory = 3 * max(target.settings.reconcile_every, target.settings.lease, config.service.rescan, 300)
        self._notices = FindingLog(target.plugins, self.clock, memory)
        self._later: dict[str, float] = {}
        """Files to look at again, each with when, by `Clock.time`."""
        self._refused: dict[str, tuple[str, int]] = {}
        """Files that the target did not take, each with the cause and the number of tries."""
        self._next_round = self._midnight = 0.0
        self._refusal: str | None = None
        """The error of this pass if nothing is wrong but those files."""
        self._to_cut: set[Finding] = set()
        """The findings of held MEFs that the service cuts again by itself."""

    def offer(self, names: Collection[str] | None) -> None:
        self._inbox.add(names)
        if self._roles.hold(self.target.name) is not LeaseState.THEIRS:
            self.wake()

    def step(self) -> float:
        name = self.target.name
        require_state(self._config)
        if self._is_locked_out():
            return _LEDGER_POLL
        if self._roles.must_yield(name):
            self._publisher.release()
            pause = self._stand_by()
            self._observe()
            return pause
        try:
            if self._roles.hold(name) is LeaseState.THEIRS and self._was_just_released():
                return min(_RIGHT_OF_RETURN, self.target.settings.lease / 2)
            self._pass_if_due()
        except BusyError as error:
            if self._is_locked_out():
                self._inbox.add(None)
                return _LEDGER_POLL
            if self._roles.hold(name) is not LeaseState.THEIRS:
                log_event(logging.INFO, "busy", str(error), target=name)
            self.note_trouble(None)
            return self._stand_by()
        except BaseException as error:
            self._inbox.add(None)
            self._roles.note(name, LeaseState.UNREACHABLE)
            if not isinstance(error, MefpubError):
                self.target.close()
            raise
        waits = (due - self.clock.time() for due in self._later.values())
        return min(_LEDGER_POLL, self._next_round - self.clock.monotonic(), *waits)

    def close(self) -> None:
        # A target that cannot be reached would only hold the end up. Its lease runs out by itself.
        if self.target.is_connected and not (state_is_unmounted(self._config) or self._is_lock_overdue()):
            self._publisher.release()
        self.target.close()

    def _is_locked_out(self) -> bool:
        """An operator's command has the ledger. It is no other instance, so the role stays as it is."""
        if not self._state.is_in_pass(self.target):
            if self._is_lock_overdue():
                self.note_trouble(None)
                self._next_round = 0.0
            self._locked_since = None
            return False
        if self._locked_since is None:
            self._locked_since = self.clock.monotonic()
        if self._is_lock_overdue():
            self.note_trouble(
                f"another command keeps its ledger in {self._state.path} locked, so nothing is sent; "
                "if that command is paused or hangs, find it with `lslocks`, and end it"
            )
        return True

    def _is_lock_overdue(self) -> bool:
        since = self._locked_since
        return since is not None and self.clock.monotonic() - since >= self.target.settings.lease

    def _stand_by(self) -> float:
        self._inbox.add(None)
        self._roles.note(self.target.name, LeaseState.THEIRS)
        return min(self.target.settings.lease / 6, 10.0)

    def _observe(self) -> None:
        """A standby that runs no pass on this target must still be able to tell it from a mount point."""
        try:
            self._publisher.observe()
        except MefpubError as error:
            # Backing off would delay a takeover.
            self.note_trouble(str(error))
        else:
            self.note_trouble(None)

    def _was_just_released(self) -> bool:
        found = read_lease(self.target)
        serial = found.record.serial if found and found.record and not found.record.holder else None
        is_new, self._released_serial = serial not in (None, self._released_serial), serial
        return is_new

    def _pass_if_due(self) -> None:
        names, settings = self._due_names(), self.target.settings
        is_time = self.clock.monotonic() >= self._next_round or self._ledger_stamp != _mtime(self._ledger)
        if names is None or names or is_time:
            self._pass(names)
            period = min(settings.lease / 3, max(settings.reconcile_every, 1.0))
            self._next_round = min(self.clock.monotonic() + period, self._midnight)

    def _due_names(self) -> set[str] | None:
        names, now = self._inbox.take(), self.clock.time()
        if names is None:
            self._later.clear()
            self._refused.clear()
            return None
        due = {name for name, time in self._later.items() if time <= now}
        for name in due:
            del self._later[name]
        return due | {name for name in names if name not in self._refused}

    def _pass(self, names: set[str] | None) -> None:
        began = self.clock.monotonic()
        self._refusal, self._to_cut = None, set()
        result = self._publisher.run(lambda books: self._work(books, names))
        self._ledger_stamp = _mtime(self._ledger)
        _tell_of(result, self.clock.monotonic() - began)
        self._notices.hear(self._findings(result))
        if self._to_cut.intersection(result.findings):
            self._roles.recuts += 1
        if not result.error or str(result.error) == self._refusal:
            self.note_trouble(self._refusal)
        elif result.published and not isinstance(result.error, BusyError):
            # A target that takes some files each time, as a full one does, is no reason to back off.
            self._inbox.add(None)
            self.note_trouble(str(result.error))
        else:
            raise result.error

    def _work(self, books: Books, names: set[str] | None) -> None:
        tally, calendar = books.tally, books.lease.calendar
        self._roles.note(self.target.name, LeaseState.OURS)
        # A second late, since the target's time is known only to within its resolution.
        midnight = ReportName.of(calendar.today + timedelta(days=1), calendar.zone).epoch + 1
        self._midnight = self.clock.monotonic() + midnight - calendar.now
        config, ledger = self._config, books.ledger
        if names is not None and generates(config):
            # Their events may have been compared since, or a doubt about their GTCs decided.
            names = names | {record.name for record in ledger.unreported(State.HELD)}
        if names is None or names:
            due = self._old_enough(due_files(config, tally, only=names, finished=ledger.finished), tally)
            files = without_repeats(config, ledger, tally, due)
            if generates(config):
                self._to_cut = {waiting_finding(r, self.target.name) for r in awaiting_cut(ledger)}
            send_files(books, self._scanner, config.require_spool(), files, stop=self._stop)
        self._defer(tally.failures, names or (), has_delivered=tally.published > 0)
        tally.add_findings(finding_for(r, self.target.name) for r in books.ledger.unreported(State.IN_DOUBT))
        self._refusal = str(tally.result().error) if self._refused else None

    def _old_enough(self, files: Iterator[SpoolFile], tally: Tally) -> Iterator[SpoolFile]:
        now = self.clock.time()
        for file in files:
            if not self._delay or (due := due_at(file, self._delay, now)) <= now:
                yield file
            elif finding := future_finding(file, self._delay, now, self.target.name):
                tally.add_findings([finding])
            elif len(self._later) < MOST_NAMES:
                self._later[file.name] = due

    def _defer(self, failures: dict[str, str], tried: Collection[str], *, has_delivered: bool) -> None:
        """A file that the target refuses backs off by itself, and holds up no other."""
        if len(failures) > MOST_NAMES:
            self._refused.clear()
            return
        accepted = [name for name in tried if name not in failures and name in self._refused]
        for name in accepted:
            del self._refused[name]
        if accepted and has_delivered:
            # The cause is passing, as when a consumer makes room, so all the others start their waits anew.
            for name, (cause, _) in self._refused.items():
                self._refused[name] = (cause, 1)
                self._later[name] = self.clock.time() + backoff(1)
        for name, cause in failures.items():
            if name not in self._refused or name not in self._later:
                tries = self._refused.get(name, ("", 0))[1] + 1
                self._refused[name] = (cause, tries)
                self._later[name] = self.clock.time() + backoff(tries)
        # No pass counts as a success while one of them waits.
        failures.update({name: cause for name, (cause, _) in self._refused.items()})

    def _findings(self, result: TargetResult) -> Iterator[Finding]:
        if result.skew is not None and abs(result.skew) > self.target.settings.max_clock_skew:
            yield Finding("skew", _SKEWED, None, self.target.name)
        for finding in result.findings:
            if finding in self._to_cut:
                continue
            if not (finding.kind == State.DAMAGED and finding.file and self._is_fresh(finding.file)):
                yield finding

    def _is_fresh(self, name: str) -> bool:
        now = self.clock.time()
        for file in list_spool(self._config.require_spool(), only=[name]):
            if 0 <= now - file.mtime_ns / 1e9 < _STILL_WRITTEN:
                self._later[name] = file.mtime_ns / 1e9 + _STILL_WRITTEN
                return True
        return False


def _mtime(file: Path) -> int | None:
    try:
        return file.stat().st_mtime_ns
    except OSError:
        return None


def _tell_of(result: TargetResult, seconds: float) -> None:
    name = result.target
    if result.published:
        log_event(
            logging.INFO,
            "published",
            f"{name}: published {result.published:,} MEF{'s' * (result.published > 1)} "
            f"with {result.events:,} event{'s' * (result.events != 1)} in {seconds:.2f} s",
            target=name,
            files=result.published,
            events=result.events,
            bytes=result.bytes,
            seconds=round(seconds, 3),
            reports=result.reports,
        )
    for report in result.closed:
        log_event(logging.INFO, "closed", f"{name}: closed {report}", target=name, report=report)
    if count := len(result.purged):
        message = f"{name}: purged {count:,} meta file{'s' * (count > 1)}"
        log_event(logging.INFO, "purged", message, target=name, files=count)
