"""Every engine of the service: which of them run, how they fare, and what a new configuration changes."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.formats.engine_advice import for_engine
from mefpub.service.election import Role
from mefpub.service.engine import Engine
from mefpub.service.engine_metrics import merged
from mefpub.service.metrics import gauge
from mefpub.service.metrics_file import MetricsFile
from mefpub.service.runner import Phase, Runner, require_startable
from mefpub.service.state_lock import lock_folder
from mefpub.service.tasks import Shared
from mefpub.spool.notifier import Notifier
from mefpub.spool.scanner import counting_processes
from mefpub.storage.sharing import Sharing, sharing
from mefpub.system.clock import Clock
from mefpub.system.engine_scope import working_for
from mefpub.system.processes import ProcessPool, cores

# Each takes 25 MB, and twenty engines with an SFTP and an S3 target take 180 MB themselves.
_MOST_PROCESSES = 4

Plan = dict[str | None, Runner | Engine]
"""For each engine, the runner that stays or the engine that is to start."""


class Site:
    """Only one thread changes it, and any may read it."""

    def __init__(self, config: Config, clock: Clock, plugins: Sequence[object]) -> None:
        self.config = config
        self.runners: dict[str | None, Runner] = {}
        self.may_start = threading.Event()
        self.reload_error: str | None = None
        self.has_tried_reload = False
        self.metrics_file = MetricsFile(self.metrics, clock)
        self._clock, self._plugins = clock, plugins
        processes = ProcessPool(min(cores(), _MOST_PROCESSES)) if config.engines else counting_processes()
        self._shared, self._sharing = Shared(processes, Notifier()), Sharing()
        self._ending: list[Runner] = []

    @property
    def engines(self) -> tuple[Engine, ...]:
        return tuple(runner.engine for runner in self.runners.values())

    @property
    def failures(self) -> dict[str | None, str]:
        """Why an engine cannot start."""
        causes = {name: runner.cause for name, runner in self.runners.items()}
        return {name: for_engine(cause, name) for name, cause in causes.items() if cause}

    def plan(self, config: Config) -> Plan:
        """Check the settings. It changes nothing, and neither connects nor writes."""
        plan: Plan = {}
        for each in config.each_engine():
            own = replace(each, service=replace(each.service, listen=None, metrics_file=None))
            name, before = own.engine_label, self.runners.get(own.engine_label)
            if before and before.config == own:
                plan[name] = before
                continue
            try:
                with working_for(name), sharing(self._sharing if name else None):
                    plan[name] = Engine(own, threading.Event(), self._clock, self._plugins, self._shared)
                # An engine that works is not given up for settings under which it cannot.
                if any(runner.phase is not Phase.FAILED for runner in self._replaced_by(own)):
                    require_startable(own)
            except MefpubError as error:
                raise ConfigError(f"{name}: {for_engine(str(error), name)}") if name else error from None
        return plan

    def apply(self, config: Config, plan: Plan) -> None:
        runners = {
            name: each
            if isinstance(each, Runner)
            else Runner(each, self.may_start, self._replaced_by(each.context.config))
            for name, each in plan.items()
        }
        ending = [runner for runner in self.runners.values() if runner not in runners.values()]
        self._ending = [runner for runner in (*self._ending, *ending) if not runner.join(0)]
        for runner in ending:
            runner.stop()
        for name, runner in runners.items():
            if runner is not plan[name]:
                runner.engine.context.election.subscribers.append(self.metrics_file.woken)
                runner.start()
        self.config, self.runners = config, runners

    def look_after(self) -> None:
        is_working = any(runner.phase is Phase.RUNNING for runner in self.runners.values())
        # A standby on the same machine would write over the active instance's file.
        self.metrics_file.write_to(self.config.service.metrics_file if is_working else None)
        self._sharing.close_unused()

    def stop(self, seconds: float) -> tuple[str, ...]:
        """Returns the names of the tasks that have not ended by then."""
        runners, end = [*self._ending, *self.runners.values()], time.monotonic() + seconds
        for runner in runners:
            runner.stop()
        self.metrics_file.close(seconds)
        late = [runner for runner in runners if not runner.join(end - time.monotonic())]
        unfinished = (
            task_name(task, runner.config.engine_label)
            for runner in late
            for task in (runner.engine.join(0) if runner.phase is Phase.RUNNING else ["start"])
        )
        names = tuple(unfinished)
        self._shared.notifier.join(1.0)
        self._sharing.close()
        if not names:
            self._shared.processes.close()
        return names

    def health(self) -> dict[str, object]:
        """An engine that cannot start, or a refused file, leaves it healthy: a restart would fix neither."""
        each = {name: self._health_of(runner) for name, runner in self.runners.items()}
        failing = {
            task_name(task, name): problem
            for name, health in each.items()
            for task, problem in health["failing"].items()
        }
        if problem := self.metrics_file.problem:
            failing[MetricsFile.NAME] = problem
        roles = {health["role"] for health in each.values()}
        return {
            "healthy": all(health["healthy"] for health in each.values()),
            "role": roles.pop() if len(roles) == 1 else "mixed",
            "failing": failing,
            **({} if None in each else {"engines": each}),
            **({"reload_error": self.reload_error} if self.reload_error else {}),
        }

    def metrics(self) -> list[Metric]:
        each = {name: list(_metrics_of(runner)) for name, runner in self.runners.items()}
        return merged({**each, None: [*each.get(None, ()), *self._own_metrics()]})

    def _own_metrics(self) -> Iterator[Metric]:
        if self.metrics_file.path:
            yield _task_failing(MetricsFile.NAME, self.metrics_file.problem)
        if self.config.engines or self.has_tried_reload:
            text = "1 if the last reload was refused, so that an older configuration is in force."
            yield GaugeMetricFamily("mefpub_config_reload_failing", text, self.reload_error is not None)

    def _health_of(self, runner: Runner) -> dict[str, Any]:
        health = runner.engine.health()
        if cause := runner.cause:
            health |= {"role": Role.STARTING.value, "failing": {"start": cause}}
        return for_engine(health, runner.config.engine_label)

    def _replaced_by(self, config: Config) -> list[Runner]:
        return [
            runner
            for name, runner in self.runners.items()
            if name == config.engine_label
            or (
                (config.state_folder or config.stream.path)
                and lock_folder(runner.config) == lock_folder(config)
            )
        ]


def task_name(task: str, engine: str | None) -> str:
    return f"{task} for {engine}" if engine else task


def _metrics_of(runner: Runner) -> Iterator[Metric]:
    yield from runner.engine.metrics()
    if runner.config.is_of_site or runner.cause:
        yield _task_failing("start", runner.cause)


def _task_failing(task: str, problem: str | None) -> Metric:
    return gauge("task_failing", "1 if the task's last round failed.", "task", [(task, problem is not None)])
