"""The service, from its start to its end."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass

from mefpub.check.local import spool_is_new
from mefpub.config.settings import Config
from mefpub.errors import BusyError, ConfigError
from mefpub.ledger.owner import require_own_state
from mefpub.ledger.state import StateFolder
from mefpub.service.engine import Engine
from mefpub.service.http import Listener
from mefpub.service.tasks import log_event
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
    clock = clock or Clock()
    engine = Engine(config, stop, clock, plugins)
    names = tuple(task.name for task in engine.tasks)
    require_own_state(config)
    _require_spool(config, dry_run=dry_run)
    if config.state_folder is None:
        # The lock is then in the tree, and taking it would make one that is not mounted.
        require_tree(config)
    if dry_run:
        return ServiceResult(names)
    with ExitStack() as lock, ExitStack() as listening:
        if _take(config, lock):
            _listen(config, engine, listening)
        else:
            _stand_by(config, engine, lock, listening, stop, clock)
        return ServiceResult(names, () if stop.is_set() else _work(engine, stop, lock))


def _require_spool(config: Config, *, dry_run: bool) -> None:
    if config.spool.path is None:
        return
    if not spool_is_new(config):
        require_folder(config.spool.path)
    elif not dry_run:
        with disk.disk_errors(config.spool.path):
            disk.make_folder(config.spool.path)


def _take(config: Config, stack: ExitStack) -> bool:
    lock: AbstractContextManager[None]
    if config.state_folder:
        lock = StateFolder(config.state_folder).as_publisher()
    else:
        with disk.disk_errors(stream_path(config)):
            lock = command_lock(stream_path(config), "run", "another service is running")
    try:
        stack.enter_context(lock)
    except BusyError:
        # Whoever has the lock may have claimed the state only just now.
        require_own_state(config)
        return False
    require_own_state(config, claim=True)
    return True


def _stand_by(
    config: Config, engine: Engine, lock: ExitStack, listening: ExitStack, stop: threading.Event, clock: Clock
) -> None:
    """Wait until `stop`, or until this instance has the lock and the port."""

    def got_port() -> bool:
        with suppress(ConfigError):
            _listen(config, engine, listening)
            return True
        return False

    def got_lock() -> bool:
        is_there = not state_is_unmounted(config) if config.state_folder else stream_path(config).is_dir()
        return is_there and _take(config, lock)

    log_event(logging.INFO, "role", "another publisher has the state; waiting as the standby", role="standby")
    is_listening = got_port()
    while not (stop.is_set() or got_lock()):
        engine.standby.run_once()
        clock.wait(stop, _LOCK_POLL)
    # On the same machine the last instance had the port as well, and may not have let go of it yet.
    for _ in range(_PORT_TRIES):
        if is_listening or stop.is_set() or got_port():
            return
        stop.wait(_LOCK_POLL)
    _listen(config, engine, listening)


def _listen(config: Config, engine: Engine, stack: ExitStack) -> None:
    if config.service.listen:
        stack.callback(Listener(config.service.listen, engine.metrics, engine.health).close)


def _work(engine: Engine, stop: threading.Event, lock: ExitStack) -> tuple[str, ...]:
    threads = [threading.Thread(target=t.run, args=(stop,), name=t.name, daemon=True) for t in engine.tasks]
    log_event(logging.INFO, "started", f"started: {', '.join(task.name for task in engine.tasks)}")
    engine.is_at_work = True
    for thread in threads:
        thread.start()
    try:
        stop.wait()
    finally:
        stop.set()
        engine.wake()
        deadline = time.monotonic() + _GRACE
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        late = [thread for thread in threads if thread.is_alive()]
        if late:
            threading.Thread(target=_let_go, args=(late, engine, lock.pop_all()), daemon=True).start()
        else:
            engine.close()
    unfinished = tuple(thread.name for thread in late)
    message = f"stopped without waiting for: {', '.join(unfinished)}" if late else "stopped"
    log_event(logging.WARNING if late else logging.INFO, "stopped", message, unfinished=unfinished)
    return unfinished


def _let_go(threads: Sequence[threading.Thread], engine: Engine, lock: ExitStack) -> None:
    """The lock stays ours for as long as one of our threads may write."""
    with lock:
        for thread in threads:
            thread.join()
        engine.close()
