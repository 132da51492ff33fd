"""The service's work beside publishing: the `stream_events` lifecycle, and audits."""

import logging
import math
import os
import threading
from collections.abc import Iterable, Sequence

from mefpub.audit.api import audit_quietly
from mefpub.config.settings import Config
from mefpub.errors import BusyError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.generate.api import generate_mefs
from mefpub.generate.recut import recut_mefs
from mefpub.ledger.state import StateFolder
from mefpub.publish.repeats import generates
from mefpub.registry.plugins import Registry
from mefpub.service.election import Election, Role
from mefpub.service.tasks import FindingLog, Task, log_event
from mefpub.spool.mount import require_spool
from mefpub.status.backlog import read_ledger
from mefpub.storage.target import Target
from mefpub.stream.archive import archive_stream
from mefpub.stream.expire import expire_stream
from mefpub.stream.fill import fill_stream
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.store import open_archive, stream_path

_TREE_POLL = 0.5
# An operator may be running the same command. A lock that is held for longer counts as a failure.
_LOCK_PATIENCE = 10.0
_LOCK_ADVICE = (
    "its lock stays taken, so this task does nothing; if the holder is paused or hangs, find it with "
    "`lslocks` on each machine that uses the tree, and end it"
)


class StreamTask(Task):
    """Runs every `period`, and sooner when the tree changes, though not within `spacing` of its last run."""

    roles: tuple[Role, ...] = (Role.ACTIVE, Role.CUT_OFF)
    spacing = 0.0

    def __init__(self, name: str, config: Config, roles: Election, plugins: Registry, clock: Clock) -> None:
        super().__init__(name, clock)
        self.period = config.service.rescan
        self._config, self._roles, self._plugins = config, roles, plugins
        self._archive = open_archive(config, plugins=plugins, clock=clock) if config.stream.archive else None
        self._notices = FindingLog(plugins, clock)
        self._shape: object = None
        self._last = -math.inf
        self._busy_since: float | None = None

    def work(self) -> None:
        raise NotImplementedError

    def step(self) -> float:
        if self._roles.role not in self.roles:
            self._last, self._busy_since = -math.inf, None
            self.note_trouble(None)
            return self.period
        idle = self.clock.monotonic() - self._last
        if idle >= min(self.spacing, self.period):
            shape = self._inputs()
            if idle >= self.period or shape != self._shape:
                busy_since, self._busy_since = self._busy_since, None
                try:
                    self.work()
                except BusyError as error:
                    self._wait_for_lock(error, busy_since)
                    return 1.0
                self._shape, self._last = shape, self.clock.monotonic()
        return _TREE_POLL

    def close(self) -> None:
        if self._archive:
            self._archive.close()

    def _wait_for_lock(self, error: BusyError, since: float | None) -> None:
        now = self.clock.monotonic()
        self._busy_since = now if since is None else since
        if now - self._busy_since >= min(_LOCK_PATIENCE, self._config.service.rescan):
            self.note_trouble(f"{error}; {_LOCK_ADVICE}")

    def _conclude(self, findings: Iterable[Finding], unreachable: Sequence[str] = ()) -> None:
        self._notices.hear(findings)
        self.note_trouble("; ".join(unreachable) or None)

    def _inputs(self) -> object:
        """Changes whenever an event file is closed, and costs one small listing."""
        root = stream_path(self._config)
        if not root.is_dir():
            return None
        with disk.disk_errors(root), os.scandir(root) as entries:
            return {(entry.name, _mtime(entry)) for entry in entries if not entry.name.startswith(".")}


def _mtime(entry: os.DirEntry[str]) -> int:
    try:
        return 0 if entry.name.startswith("sef_") else entry.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


class ArchiveTask(StreamTask):
    def __init__(
        self, config: Config, roles: Election, plugins: Registry, clock: Clock, turn: threading.Lock
    ) -> None:
        super().__init__("archive", config, roles, plugins, clock)
        self._turn = turn

    def work(self) -> None:
        with self._turn:
            done = archive_stream(
                self._config, archive=self._archive, clock=self.clock, plugins=self._plugins
            )
        for name in done.directories:
            log_event(logging.INFO, "archived", f"archived {name}", directory=name)
        self._conclude(done.findings)


class ExpireTask(StreamTask):
    spacing = math.inf

    def __init__(
        self, config: Config, roles: Election, plugins: Registry, clock: Clock, turn: threading.Lock
    ) -> None:
        super().__init__("expire", config, roles, plugins, clock)
        self.period = min(max(config.stream.retention / 20, 1.0), 600.0)
        self._turn = turn

    def work(self) -> None:
        with self._turn:
            done = expire_stream(self._config, archive=self._archive, clock=self.clock, plugins=self._plugins)
        if count := len(done.removed):
            log_event(
                logging.INFO, "expired", f"expired {count:,} event file{'s' * (count > 1)}", files=count
            )
        self._conclude(done.findings)


class FillTask(StreamTask):
    # It changes only this instance's own tree, and keeps a standby ready to take over.
    roles = (Role.ACTIVE, Role.CUT_OFF, Role.STANDBY)
    spacing = 5.0

    def __init__(self, config: Config, roles: Election, plugins: Registry, clock: Clock) -> None:
        super().__init__("fill", config, roles, plugins, clock)

    def work(self) -> None:
        done = fill_stream(self._config, archive=self._archive, clock=self.clock, plugins=self._plugins)
        for gtcs in done.filled:
            log_event(
                logging.INFO, "filled", f"filled the GTCs {gtcs}", min_gtc=gtcs.min_gtc, max_gtc=gtcs.max_gtc
            )
        self._conclude(done.findings, done.unreachable)


class GenerateTask(StreamTask):
    roles = (Role.ACTIVE,)

    def __init__(
        self, config: Config, roles: Election, plugins: Registry, clock: Clock, targets: Sequence[Target]
    ) -> None:
        super().__init__("generate", config, roles, plugins, clock)
        self._targets = targets
        self._term = -1

    def work(self) -> None:
        config, term = self._config, self._roles.term
        require_spool(config)
        done = generate_mefs(
            config,
            billed=self._billed() if term != self._term else (),
            archive=self._archive,
            clock=self.clock,
            plugins=self._plugins,
        )
        self._term = term
        soon = min(max(config.generate.max_age / 10, _TREE_POLL), config.service.rescan)
        self.period = soon if done.waiting else config.service.rescan
        if count := len(done.mefs):
            last = done.mefs[-1].mef
            message = f"generated {last}" if count == 1 else f"generated {count:,} MEFs, up to {last}"
            log_event(logging.INFO, "generated", message, files=count, max_gtc=last.gtcs.max_gtc)
        recut = recut_mefs(config, archive=self._archive, clock=self.clock, plugins=self._plugins)
        for entry in recut.mefs:
            message = f"generated {entry.mef}, which a target lacks of a held MEF"
            log_event(logging.INFO, "generated", message, files=1, max_gtc=entry.mef.gtcs.max_gtc)
        self._conclude([*done.findings, *recut.findings], [*done.unreachable, *recut.unreachable])

    def _inputs(self) -> object:
        return super()._inputs(), self._roles.recuts

    def _billed(self) -> list[GtcRange]:
        """What a predecessor has sent to every target that we hold, by their rebuilt ledgers."""
        billed, lacking = GtcSet(), GtcSet()
        for target in self._targets:
            if self._roles.hold(target.name) is LeaseState.OURS:
                with read_ledger(StateFolder.of(self._config), target) as ledger:
                    runs = ledger.coverage(GtcRange(0, MAX_GTC))
                for gtcs in runs:
                    billed.add(gtcs)
                for gtcs in GtcSet(runs).missing(GtcRange(target.settings.start_gtc or 0, MAX_GTC)):
                    lacking.add(gtcs)
        return [part for gtcs in billed for part in lacking.missing(gtcs)]


def stream_tasks(
    config: Config, roles: Election, plugins: Registry, clock: Clock, targets: Sequence[Target]
) -> list[Task]:
    tasks: list[Task] = []
    if config.stream.path:
        tasks.append(FillTask(config, roles, plugins, clock))
    if config.stream.path and config.stream.archive:
        turn = threading.Lock()
        tasks += [kind(config, roles, plugins, clock, turn) for kind in (ArchiveTask, ExpireTask)]
    if generates(config):
        tasks.append(GenerateTask(config, roles, plugins, clock, targets))
    return tasks


class AuditTask(Task):
    """Audits a target's reports on a connection of its own, so that no MEF waits for it."""

    def __init__(self, target: Target, roles: Election, period: float) -> None:
        super().__init__(f"audit {target.name}", target.clock)
        self.target = target
        self.gaps: int | None = None
        self.overlaps: int | None = None
        self._roles, self._period = roles, period
        self._notices = FindingLog(target.plugins, target.clock)
        self._due = self.clock.monotonic() + min(period, 60.0)

    def step(self) -> float:
        if self._roles.hold(self.target.name) is not LeaseState.OURS:
            return self._period
        if self.clock.monotonic() >= self._due:
            with self.target.twin() as connection:
                # Not `audit_target`, to which a first batch in flight is a target without reports.
                audit = audit_quietly(connection)
            self.gaps, self.overlaps = len(audit.gaps), len(audit.overlaps)
            self._notices.hear(audit.findings)
            self._due = self.clock.monotonic() + self._period
        return self._due - self.clock.monotonic()
