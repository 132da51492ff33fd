"""The service, from its start to its end: the state's lock, the port, and then the engine's tasks."""

import logging
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass

from mefpub.check.local import spool_is_new
from mefpub.config.settings import Config
from mefpub.errors import BusyError, ConfigError
from mefpub.ledger.owner import require_own_state
from mefpub.ledger.state import StateFolder
from mefpub.service.engine import Engine
from mefpub.service.http import Listener
from mefpub.service.log import log_event
from mefpub.spool.folder import require_folder
from mefpub.spool.mount import state_is_unmounted
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.locks import command_lock
from mefpub.tree.store import require_tree, stream_path

_LOCK_POLL = 0.25
_PORT_TRIES = 20
# Container runtimes kill a process ten seconds after SIGTERM.
_GRACE = 8.0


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
) -> ServiceResult:
    """Do everything that is configured until `stop` is set. While another instance does, wait for its turn.

    It raises only for what keeps it from starting. Later failures are logged and tried again. A dry run
    checks the settings and names the tasks. `plugins` are used beside the installed ones.
    """
    engine = Engine(config, stop, clock or Clock(), plugins)
    names = tuple(task.name for task in engine.tasks)
    require_own_state(config)
    if config.spool.path and not spool_is_new(config):
        require_folder(config.spool.path)
    if config.state_folder is None:
        # The lock is then in the tree, and taking it would make one that is not mounted.
        require_tree(config)
    if dry_run:
        return ServiceResult(names)
    if config.spool.path and spool_is_new(config):
        with disk.disk_errors(config.spool.path):
            disk.make_folder(config.spool.path)
    with ExitStack() as lock, closing(Listener(config.service.listen, engine)) as listener:
        if not _take_lock(config, lock):
            _stand_by(engine, lock, listener)
        if stop.is_set():
            return ServiceResult(names)
        listener.open()
        log_event("started", f"started: {', '.join(names)}")
        engine.start()
        try:
            stop.wait()
        finally:
            stop.set()
            if unfinished := engine.join(_GRACE):
                threading.Thread(target=_unlock_after, args=(engine, lock.pop_all()), daemon=True).start()
        message = f"stopped without waiting for: {', '.join(unfinished)}" if unfinished else "stopped"
        log_event("stopped", message, logging.WARNING if unfinished else logging.INFO, unfinished=unfinished)
        return ServiceResult(names, unfinished)


def _take_lock(config: Config, stack: ExitStack) -> bool:
    lock: AbstractContextManager[None]
    if config.state_folder:
        lock = StateFolder(config.state_folder).as_publisher()
    else:
        with disk.disk_errors(stream_path(config)):
            lock = command_lock(stream_path(config), "run", "another service is running")
    try:
        stack.enter_context(lock)
    except BusyError:
        # The lock's owner may have claimed the state only just now.
        require_own_state(config)
        return False
    require_own_state(config, claim=True)
    return True


def _stand_by(engine: Engine, lock: ExitStack, listener: Listener) -> None:
    """Wait until `stop`, or until this instance has the lock."""
    config, stop = engine.context.config, engine.context.stop
    log_event("role", "another publisher has the state; waiting as the standby", role="standby")
    with suppress(ConfigError):
        listener.open()
    while not stop.is_set():
        is_mounted = not state_is_unmounted(config) if config.state_folder else stream_path(config).is_dir()
        if is_mounted and _take_lock(config, lock):
            break
        engine.standby.step_if_due()
        engine.context.clock.wait(stop, _LOCK_POLL)
    # On the same machine the last instance had the port as well, and may not have closed it yet.
    for _ in range(_PORT_TRIES):
        with suppress(ConfigError):
            return listener.open()
        stop.wait(_LOCK_POLL)


def _unlock_after(engine: Engine, lock: ExitStack) -> None:
    """The lock stays ours for as long as one of our threads may write."""
    with lock:
        engine.join()
