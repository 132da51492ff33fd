"""The tasks on the `stream_events` tree: fill, archive, expire and generate."""

import math
import os
import threading
from collections.abc import Iterable, Sequence

from mefpub.errors import BusyError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.formats.wording import counted
from mefpub.generate.api import generate_mefs
from mefpub.generate.recut import recut_mefs
from mefpub.ledger.state import StateFolder
from mefpub.publish.repeats import generates
from mefpub.service.election import LeaseState, Role
from mefpub.service.log import FindingLog, log_event
from mefpub.service.publish_task import PublishTask
from mefpub.service.tasks import Context, Task
from mefpub.spool.mount import require_spool
from mefpub.status.backlog import read_ledger
from mefpub.stream.archive import archive_stream
from mefpub.stream.expire import expire_stream
from mefpub.stream.fill import fill_stream
from mefpub.system import disk
from mefpub.tree.record_layout import layouts_of
from mefpub.tree.store import open_archive, stream_path

_TREE_POLL = 0.5
_LEAST_PAUSE = 0.01
# An operator may be running the same command. A lock that stays taken for longer counts as a failure.
_LONGEST_LOCK = 10.0
_LOCK_ADVICE = (
    "its lock stays taken, so this task does nothing; if the lock's owner is paused or hangs, find it with "
    "`lslocks` on each machine that uses the tree, and end it"
)


def stream_tasks(context: Context, publishers: Sequence[PublishTask]) -> list[Task]:
    config = context.config
    if not config.stream.path:
        return []
    layouts_of(config, context.plugins)
    tasks: list[Task] = [FillTask("fill", context)]
    if config.stream.archive:
        lock = threading.Lock()
        tasks += [ArchiveTask(context, lock), ExpireTask(context, lock)]
    return [*tasks, GenerateTask(context, publishers)] if generates(config) else tasks


class StreamTask(Task):
    """Runs every `period`, and sooner when the tree changes, though not within `spacing` of its last run."""

    roles: tuple[Role, ...] = (Role.ACTIVE, Role.CUT_OFF)
    spacing = 0.0

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        config, clock, self.plugins = self.config, self.clock, context.plugins
        self.period = config.service.rescan
        self.archive = (
            open_archive(config, plugins=self.plugins, clock=clock) if config.stream.archive else None
        )
        self._findings = FindingLog(self.plugins, clock)
        self._last_inputs: object = None
        self._last_run = -math.inf
        self._busy_since = math.inf
        self.election.subscribers.append(self.woken)

    def work(self) -> None:
        raise NotImplementedError

    def inputs(self) -> object:
        """Changes whenever an event file is closed, and costs one small listing."""
        root = stream_path(self.config)
        if not root.is_dir():
            return None
        with disk.disk_errors(root), os.scandir(root) as entries:
            return {(entry.name, _mtime(entry)) for entry in entries if not entry.name.startswith(".")}

    def note_result(self, findings: Iterable[Finding], unreachable: Sequence[str] = ()) -> None:
        self._findings.update(findings)
        self.note_partial_failure("; ".join(unreachable) or None)

    def step(self) -> float:
        if self.election.role not in self.roles:
            self._last_run, self._busy_since = -math.inf, math.inf
            self.note_partial_failure(None)
            return self.period
        idle = self.clock.monotonic() - self._last_run
        if idle < min(self.spacing, self.period):
            return _TREE_POLL
        if (inputs := self.inputs()) != self._last_inputs or idle >= self.period:
            busy_since, self._busy_since = self._busy_since, math.inf
            try:
                self.work()
            except BusyError as error:
                self._busy_since = min(busy_since, now := self.clock.monotonic())
                if now - self._busy_since >= min(_LONGEST_LOCK, self.config.service.rescan):
                    self.note_partial_failure(f"{error}; {_LOCK_ADVICE}")
                return 1.0
            self._last_inputs, self._last_run = inputs, self.clock.monotonic()
        return _TREE_POLL

    def close(self) -> None:
        if self.archive:
            self.archive.close()


def _mtime(entry: os.DirEntry[str]) -> int:
    try:
        return 0 if entry.name.startswith("sef_") else entry.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


class FillTask(StreamTask):
    # It changes only this instance's own tree, and keeps a standby ready to take over.
    roles = (Role.ACTIVE, Role.CUT_OFF, Role.STANDBY)
    spacing = 5.0

    def work(self) -> None:
        done = fill_stream(self.config, archive=self.archive, clock=self.clock, plugins=self.plugins)
        for gtcs in done.filled:
            log_event("filled", f"filled the GTCs {gtcs}", min_gtc=gtcs.min_gtc, max_gtc=gtcs.max_gtc)
        self.note_result(done.findings, done.unreachable)


class ArchiveTask(StreamTask):
    def __init__(self, context: Context, lock: threading.Lock) -> None:
        """It shares `lock` with the expire task, so that neither takes the other for an operator."""
        super().__init__("archive", context)
        self._lock = lock

    def work(self) -> None:
        with self._lock:
            done = archive_stream(self.config, archive=self.archive, clock=self.clock, plugins=self.plugins)
        for name in done.directories:
            log_event("archived", f"archived {name}", directory=name)
        self.note_result(done.findings)


class ExpireTask(StreamTask):
    spacing = math.inf

    def __init__(self, context: Context, lock: threading.Lock) -> None:
        super().__init__("expire", context)
        self.period = min(max(self.config.stream.retention / 20, 1.0), 600.0)
        self._lock = lock

    def work(self) -> None:
        with self._lock:
            done = expire_stream(self.config, archive=self.archive, clock=self.clock, plugins=self.plugins)
        if count := len(done.removed):
            log_event("expired", f"expired {counted(count, 'event file')}", files=count)
        self.note_result(done.findings)


class GenerateTask(StreamTask):
    roles = (Role.ACTIVE,)

    def __init__(self, context: Context, publishers: Sequence[PublishTask]) -> None:
        super().__init__("generate", context)
        self._publishers = publishers
        self._term = -1
        self._due_at = math.inf

    def step(self) -> float:
        if self.clock.time() >= self._due_at:
            self._last_inputs, self._due_at = None, math.inf
        return min(super().step(), max(self._due_at - self.clock.time(), _LEAST_PAUSE))

    def inputs(self) -> object:
        return super().inputs(), [publisher.recuts for publisher in self._publishers]

    def work(self) -> None:
        config, archive, term = self.config, self.archive, self.election.term
        require_spool(config)
        billed = self._billed() if term != self._term else ()
        done = generate_mefs(config, billed=billed, archive=archive, clock=self.clock, plugins=self.plugins)
        self._term = term
        self._due_at = math.inf if done.due is None else done.due
        if count := len(done.mefs):
            last = done.mefs[-1].mef
            message = f"generated {last}" if count == 1 else f"generated {count:,} MEFs, up to {last}"
            log_event("generated", message, files=count, max_gtc=last.gtcs.max_gtc)
        recut = recut_mefs(config, archive=archive, clock=self.clock, plugins=self.plugins)
        for entry in recut.mefs:
            message = f"generated {entry.mef}, which a target lacks of a held MEF"
            log_event("generated", message, files=1, max_gtc=entry.mef.gtcs.max_gtc)
        self.note_result([*done.findings, *recut.findings], [*done.unreachable, *recut.unreachable])

    def _billed(self) -> list[GtcRange]:
        """What a predecessor has sent to every target whose lease we own, by their rebuilt ledgers."""
        billed, lacking = GtcSet(), GtcSet()
        for target in self.context.targets:
            if self.election.leases[target.name] is LeaseState.OURS:
                with read_ledger(StateFolder.of(self.config), target) as ledger:
                    runs = ledger.coverage(GtcRange(0, MAX_GTC))
                for gtcs in runs:
                    billed.add(gtcs)
                for gtcs in GtcSet(runs).missing(GtcRange(target.settings.start_gtc or 0, MAX_GTC)):
                    lacking.add(gtcs)
        return [part for gtcs in billed for part in lacking.missing(gtcs)]
