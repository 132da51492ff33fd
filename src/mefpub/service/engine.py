"""The tasks that a configuration calls for, and what they say of themselves."""

import logging
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric

from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.events.counter import EventCounter
from mefpub.publish.repeats import generates
from mefpub.service.election import Election, Role
from mefpub.service.metrics import as_text, gauge, status_metrics, write_text_file
from mefpub.service.monitor_tasks import WaitLogTask
from mefpub.service.publish_task import PublishTask
from mefpub.service.spool_tasks import RescanTask, Spool, WatchTask
from mefpub.service.standby import StandbyTask
from mefpub.service.stream_tasks import AuditTask, stream_tasks
from mefpub.service.tasks import QuietRegistry, Task, log_event
from mefpub.spool.mount import require_state
from mefpub.spool.scanner import Scanner
from mefpub.status.api import Status, TargetStatus, status_of, with_tree
from mefpub.storage.open import make_target
from mefpub.storage.target import Target
from mefpub.system.clock import Clock
from mefpub.tree.record_layout import layouts_of

# One crash may be bad luck. After this many in a row, a restart is the better bet.
_MOST_CRASHES = 3
_TEXT_FILE_EVERY = 15.0


class Engine:
    """Making it checks the settings, and neither connects nor writes."""

    def __init__(
        self, config: Config, stop: threading.Event, clock: Clock, plugins: Sequence[object]
    ) -> None:
        self._config, self._clock = config, clock
        self.is_at_work = False
        registry = QuietRegistry(plugins)
        self._targets = _targets(config, registry, clock)
        self._roles = Election(
            (t.name for t in self._targets), all_or_none=generates(config), on_change=self.wake
        )
        self._scanner = Scanner(EventCounter(config.events, registry))
        self._spool: Spool | None = None
        self._auditors: list[AuditTask] = []
        self._publishers: dict[str, PublishTask] = {}
        self.tasks: list[Task] = []
        self.standby = StandbyTask(config, self._targets, clock)
        if config.stream.path:
            layouts_of(config, registry)
        if self._targets:
            publishers = [
                PublishTask(config, target, self._scanner, self._roles, stop) for target in self._targets
            ]
            for publisher in publishers:
                self._publishers[publisher.target.name] = publisher
                publisher.target.on_timeout(publisher.note_timeout)
            self._spool = Spool(config, publishers)
            self.tasks += [
                *publishers,
                WatchTask(config, self._spool, clock, stop),
                RescanTask(config, self._spool, publishers, self._scanner),
            ]
        if period := config.service.audit_every:
            self._auditors = [AuditTask(target, self._roles, period) for target in self._targets]
        self.tasks += [*self._auditors, *stream_tasks(config, self._roles, registry, clock, self._targets)]
        if not self.tasks:
            raise ConfigError(
                "there is nothing to run; set a spool and a target, or a stream, in mefpub.toml"
            )
        if self._targets or generates(config):
            self.tasks.append(WaitLogTask(config, self._status, registry, clock))
        if config.service.metrics_file:
            self.tasks.append(_TextFile(config.service.metrics_file, self, clock))

    @property
    def role(self) -> Role:
        return self._roles.role if self.is_at_work else Role.STANDBY

    @property
    def _running(self) -> Sequence[Task]:
        return self.tasks if self.is_at_work else [self.standby]

    def wake(self) -> None:
        for task in self.tasks:
            task.wake()

    def close(self) -> None:
        self._scanner.close()

    def health(self) -> dict[str, object]:
        """A target that is down leaves the service healthy, since a restart would not mend it."""
        return {
            "healthy": all(task.crashes < _MOST_CRASHES for task in self.tasks),
            "role": self.role.value,
            "failing": {task.name: problem for task in self._running if (problem := task.problem)},
        }

    def metrics(self) -> bytes:
        return as_text(self._metrics())

    def _metrics(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("mefpub_active", "1 on the active instance.", self.role is Role.ACTIVE)
        failing = ((task.name, task.problem is not None) for task in self._running)
        yield gauge("task_failing", "1 if the task's last round failed.", "task", failing)
        if not (self.is_at_work and (self._spool or generates(self._config))):
            return
        yield from status_metrics(self._status())
        audits = [auditor for auditor in self._auditors if auditor.target in self._ours()]
        gaps = ((audit.target.name, audit.gaps) for audit in audits)
        yield gauge("audit_gaps", "Gaps in the reports at the last audit.", "target", gaps)
        overlaps = ((audit.target.name, audit.overlaps) for audit in audits)
        yield gauge("audit_overlaps", "Overlaps in the reports at the last audit.", "target", overlaps)

    def _ours(self) -> list[Target]:
        """A standby's ledger is behind by design, as is its tree, and must raise no alert."""
        return [target for target in self._targets if self._roles.hold(target.name) is not LeaseState.THEIRS]

    def _status(self) -> Status | None:
        """None if the spool cannot be read."""
        ours = self._ours()
        try:
            require_state(self._config)
            status = status_of(self._config, ours, self._spool.open_names() if self._spool and ours else ())
        except MefpubError:
            return None
        status = Status(tuple(map(self._with_memory, status.targets)))
        return status if self.role is Role.STANDBY else with_tree(status, self._config, self._clock.time())

    def _with_memory(self, status: TargetStatus) -> TargetStatus:
        """Add what no ledger has: a pass that hangs or could not be recorded, and the rescan's counts."""
        status = replace(status, error=status.error or self._publishers[status.target].problem)
        if self._spool and (counts := self._spool.unproved.get(status.target)) is not None:
            return replace(status, inferred=counts["inferred"], unconfirmed=counts["unconfirmed"])
        return status


def _targets(config: Config, plugins: QuietRegistry, clock: Clock) -> list[Target]:
    if config.targets and not config.spool.path:
        if not config.stream.path:
            raise ConfigError("no spool is set; set path under [spool] in mefpub.toml")
        log_event(logging.WARNING, "no-spool", "no spool is set, so nothing is published to the targets")
        return []
    targets: dict[str, Target] = {}
    for name, settings in config.targets.items():
        target = make_target(
            settings, name=name, timezone=config.timezone, folder=config.folder, plugins=plugins, clock=clock
        )
        if (other := targets.setdefault(target.url, target)) is not target:
            raise ConfigError(f"the targets {other.name} and {name} are the same place; remove one")
    return list(targets.values())


class _TextFile(Task):
    def __init__(self, path: Path, engine: Engine, clock: Clock) -> None:
        super().__init__("write the metrics", clock)
        self._path, self._engine = path, engine

    def step(self) -> float:
        write_text_file(self._path, self._engine.metrics())
        return _TEXT_FILE_EVERY
