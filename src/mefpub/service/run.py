"""The service, from its start to its end: the engines, the port, and each reload."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.service.engine import Engine
from mefpub.service.http import Listener
from mefpub.service.log import describe_crash, log_event
from mefpub.service.metrics_file import MetricsFile
from mefpub.service.runner import GRACE, Phase, require_startable
from mefpub.service.site import Plan, Site, task_name
from mefpub.system.clock import Clock
from mefpub.system.memory import release_unused

_POLL = 0.25
_PORT_TRIES = 20
_RELEASE_EVERY = 60.0
# The others wait this long for an engine whose mount hangs.
_WAIT_FOR_START = 2.0


@dataclass(frozen=True)
class ServiceResult:
    tasks: tuple[str, ...]
    unfinished: tuple[str, ...] = ()
    """Tasks that were still waiting for a server at the end. It is safe to end the process under them."""


def run_service(
    config: Config,
    *,
    stop: threading.Event,
    dry_run: bool = False,
    clock: Clock | None = None,
    plugins: Sequence[object] = (),
    reload: Callable[[], Config | None] | None = None,
) -> ServiceResult:
    """Do everything that is configured until `stop` is set. While another instance does, wait for its turn.

    It raises only for what keeps every engine from starting. Other failures are logged and tried again. A dry
    run checks the settings and names the tasks. `plugins` are used beside the installed ones. `reload` is
    called several times a second, and returns None or the configuration to go on with.
    """
    site = Site(config, clock or Clock(), plugins)
    plan = site.plan(config)
    names = _task_names(config, plan)
    if dry_run:
        for each in config.each_engine():
            require_startable(each)
        return ServiceResult(names)
    service = _Service(site)
    try:
        site.apply(config, plan)
        service.start(stop)
        while not stop.wait(_POLL):
            if reload:
                service.reload(reload)
            service.look_after()
    except BaseException:
        service.stop()
        raise
    unfinished = service.stop()
    if service.has_worked:
        message = f"stopped without waiting for: {', '.join(unfinished)}" if unfinished else "stopped"
        log_event("stopped", message, logging.WARNING if unfinished else logging.INFO, unfinished=unfinished)
    return ServiceResult(names, unfinished)


class _Service:
    def __init__(self, site: Site) -> None:
        self.has_worked = False
        self._site = site
        self._listener = Listener(site.config.service.listen, site)
        self._port_tries = 0
        self._released = time.monotonic()

    def start(self, stop: threading.Event) -> None:
        runners, end = self._site.runners.values(), time.monotonic() + _WAIT_FOR_START
        for runner in runners:
            while not (runner.has_tried.wait(_POLL) or stop.is_set()):
                if time.monotonic() > end and self._phases() & {Phase.LOCKED, Phase.STANDBY}:
                    break
        if stop.is_set():
            return
        self._require_an_engine()
        if Phase.STANDBY not in self._phases():
            self._listener.open()
        self._site.may_start.set()
        self.look_after()

    def look_after(self) -> None:
        self._require_an_engine()
        self.has_worked |= Phase.RUNNING in self._phases()
        try:
            self._listener.open()
        except ConfigError:
            # On the same machine the other instance has the port as well, and closes it after the lock.
            self._port_tries = 0 if Phase.STANDBY in self._phases() else self._port_tries + 1
            if self._port_tries > _PORT_TRIES:
                raise
        self._site.look_after()
        if time.monotonic() - self._released >= _RELEASE_EVERY:
            release_unused()
            self._released = time.monotonic()

    def reload(self, load: Callable[[], Config | None]) -> None:
        """All of a new configuration takes effect, or none of it."""
        site = self._site
        try:
            if (config := load()) is None:
                return
            plan = site.plan(config)
            self._listen_on(config.service.listen)
        except Exception as error:
            cause = str(error) if isinstance(error, MefpubError) else describe_crash(error)
            site.reload_error, site.has_tried_reload = cause, True
            log_event("reload-failed", f"not reloaded, so nothing has changed: {cause}", logging.ERROR)
        else:
            changes = _changes(site, plan)
            site.apply(config, plan)
            site.reload_error, site.has_tried_reload = None, True
            log_event("reloaded", f"reloaded the configuration: {changes}")
        site.metrics_file.woken.set()

    def stop(self) -> tuple[str, ...]:
        self.has_worked |= Phase.RUNNING in self._phases()
        try:
            return self._site.stop(GRACE)
        finally:
            self._listener.close()

    def _listen_on(self, address: str | None) -> None:
        if address != self._site.config.service.listen:
            listener = Listener(address, self._site)
            try:
                listener.open()
            except ConfigError:
                if Phase.STANDBY not in self._phases():
                    raise
            self._listener.close()
            self._listener, self._port_tries = listener, 0

    def _phases(self) -> set[Phase]:
        return {runner.phase for runner in self._site.runners.values()}

    def _require_an_engine(self) -> None:
        """A service that has never worked, and cannot, ends, so that whoever started it learns why."""
        errors = [runner.error for runner in self._site.runners.values()]
        if not self.has_worked and all(errors) and errors[0]:
            raise errors[0]


def _task_names(config: Config, plan: Plan) -> tuple[str, ...]:
    engines = {name: each for name, each in plan.items() if isinstance(each, Engine)}
    names = [task_name(task.name, name) for name, engine in engines.items() for task in engine.tasks]
    return (*names, MetricsFile.NAME) if config.service.metrics_file else tuple(names)


def _changes(site: Site, plan: Plan) -> str:
    new = [name for name, each in plan.items() if isinstance(each, Engine)]
    groups = {
        "added": [name for name in new if name not in site.runners],
        "changed": [name for name in new if name in site.runners],
        "removed": [name for name in site.runners if name not in plan],
    }
    parts = [
        f"{verb} {', '.join(name or 'the engine' for name in names)}"
        for verb, names in groups.items()
        if names
    ]
    return "; ".join(parts) or "no engine has changed"
