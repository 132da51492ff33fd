"""One engine's part of the service: the tasks that its configuration calls for, and how they fare."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from prometheus_client.core import GaugeMetricFamily, Metric

from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.events.counter import EventCounter
from mefpub.publish.repeats import generates
from mefpub.service.election import Election, Role
from mefpub.service.log import QuietRegistry, log_event
from mefpub.service.metrics import gauge, status_metrics
from mefpub.service.monitor_tasks import AuditTask, StandbyTask, WaitLogTask
from mefpub.service.publish_task import PublishTask
from mefpub.service.spool_tasks import RescanTask, WatchTask
from mefpub.service.stream_tasks import stream_tasks
from mefpub.service.tasks import Context, Shared, Task
from mefpub.spool.mount import require_state
from mefpub.spool.scanner import Scanner
from mefpub.status.alarms import with_alarms
from mefpub.status.api import Status, TargetStatus, spool_status, with_tree
from mefpub.storage.open import make_target
from mefpub.storage.target import Target
from mefpub.system.clock import Clock

# One crash may be bad luck. After this many in a row, a restart is more likely to help.
_MOST_CRASHES = 3


class Engine:
    """Making it checks the settings, and neither connects nor writes."""

    def __init__(
        self, config: Config, stop: threading.Event, clock: Clock, plugins: Sequence[object], shared: Shared
    ) -> None:
        registry = QuietRegistry(plugins)
        targets = _targets(config, registry, clock)
        election = Election(t.name for t in targets)
        scanner = Scanner(EventCounter(config.events, registry), len(targets), shared.processes)
        self.context = context = Context(config, clock, registry, stop, targets, election, scanner, shared)
        self.standby = StandbyTask(context)
        self._threads: list[threading.Thread] = []
        publishers = [PublishTask(context, target) for target in targets]
        self._publishers = {task.target.name: task for task in publishers}
        self._rescan = RescanTask(context, publishers)
        self._audits = [AuditTask(context, target) for target in targets if config.service.audit_every]
        self.tasks: list[Task] = (
            [*publishers, WatchTask(context, self._rescan), self._rescan] if targets else []
        )
        self.tasks += [*self._audits, *stream_tasks(context, publishers)]
        if receiving := [task for task in publishers if task.target.settings.expects_receipts]:
            from mefpub.service.receipt_task import ReceiptTask

            self.tasks += (ReceiptTask(context, task) for task in receiving)
        if not self.tasks:
            raise ConfigError(
                "there is nothing to run; set a spool and a target, or a stream, in mefpub.toml"
            )
        if targets or generates(config):
            self.tasks.append(WaitLogTask(context, self.status))

    def start(self) -> None:
        self._threads = [threading.Thread(target=t.run, name=t.name, daemon=True) for t in self.tasks]
        for thread in self._threads:
            thread.start()

    def join(self, seconds: float | None = None) -> tuple[str, ...]:
        """Wait for the tasks, once `stop` is set. Returns the names of those that have not ended."""
        for task in self.tasks:
            task.woken.set()
        start = time.monotonic()
        for thread in self._threads:
            thread.join(None if seconds is None else max(start + seconds - time.monotonic(), 0))
        unfinished = tuple(thread.name for thread in self._threads if thread.is_alive())
        if not unfinished:
            self.context.scanner.close()
        return unfinished

    @property
    def role(self) -> Role:
        return self.context.election.role if self._threads else Role.STANDBY

    def problems(self) -> dict[str, str | None]:
        return {task.name: task.problem for task in (self.tasks if self._threads else [self.standby])}

    def health(self) -> dict[str, object]:
        """A target that is down leaves the service healthy, since a restart would not fix it."""
        return {
            "healthy": all(task.crashes < _MOST_CRASHES for task in self.tasks),
            "role": self.role.value,
            "failing": {name: problem for name, problem in self.problems().items() if problem},
        }

    def metrics(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("mefpub_active", "1 on the active instance.", self.role is Role.ACTIVE)
        failing = ((name, problem is not None) for name, problem in self.problems().items())
        yield gauge("task_failing", "1 if the task's last round failed.", "task", failing)
        if not (self._threads and (self._publishers or generates(self.context.config))):
            return
        yield from status_metrics(self.status())
        audits = [audit for audit in self._audits if not self._publishers[audit.target.name].is_standby]
        gaps = ((audit.target.name, audit.gaps) for audit in audits)
        yield gauge("audit_gaps", "Gaps in the reports at the last audit.", "target", gaps)
        overlaps = ((audit.target.name, audit.overlaps) for audit in audits)
        yield gauge("audit_overlaps", "Overlaps in the reports at the last audit.", "target", overlaps)

    def status(self) -> Status | None:
        """None if the spool cannot be read. A standby's ledgers and tree lag by design, and are left out."""
        config = self.context.config
        targets = [task.target for task in self._publishers.values() if not task.is_standby]
        try:
            require_state(config)
            status = spool_status(config, targets, self._rescan.open_names() if targets else ())
        except MefpubError:
            return None
        status = replace(status, targets=tuple(map(self._with_tasks, status.targets)))
        now = self.context.clock.time()
        status = with_alarms(status, config, self.context.targets, now)
        return status if self.role is Role.STANDBY else with_tree(status, config, now)

    def _with_tasks(self, status: TargetStatus) -> TargetStatus:
        """Add what no ledger has: a pass that hangs or could not be recorded, and the rescan's counts."""
        status = replace(status, error=status.error or self._publishers[status.target].problem)
        if (counts := self._rescan.unproved.get(status.target)) is not None:
            return replace(status, inferred=counts["inferred"], unconfirmed=counts["unconfirmed"])
        return status


def _targets(config: Config, plugins: QuietRegistry, clock: Clock) -> list[Target]:
    if config.targets and not config.spool.path:
        if not config.stream.path:
            raise ConfigError("no spool is set; set path under [spool] in mefpub.toml")
        log_event("no-spool", "no spool is set, so nothing is published to the targets", logging.WARNING)
        return []
    targets: dict[str, Target] = {}
    for name, settings in config.targets.items():
        target = make_target(
            settings, name=name, timezone=config.timezone, folder=config.folder, plugins=plugins, clock=clock
        )
        if (other := targets.setdefault(target.url, target)) is not target:
            raise ConfigError(f"the targets {other.name} and {name} are the same place; remove one")
    places = set(targets)
    for target in (each for each in targets.values() if each.control is not each):
        if (url := target.control.url) in places:
            raise ConfigError(f"{target.name}: control: {url} is in use already; give it a place of its own")
        places.add(url)
    return list(targets.values())
