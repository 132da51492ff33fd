"""One engine from its start to its end, in a thread of its own: its checks, its lock, and then its tasks."""

import enum
import logging
import threading
from collections.abc import Sequence

from mefpub.check.local import spool_is_new
from mefpub.config.settings import Config
from mefpub.errors import MefpubError
from mefpub.ledger.owner import claim_state, require_own_state
from mefpub.service.engine import Engine
from mefpub.service.log import describe_crash, log_event
from mefpub.service.state_lock import StateLock, lock_folder
from mefpub.spool.folder import require_folder
from mefpub.spool.mount import state_is_unmounted
from mefpub.system import disk
from mefpub.system.engine_scope import working_for
from mefpub.tree.store import require_tree, stream_path

# Container runtimes kill a process ten seconds after SIGTERM.
GRACE = 8.0
_LOCK_POLL = 0.25
_START_AGAIN = 5.0


class Phase(enum.Enum):
    STARTING = enum.auto()
    FAILED = enum.auto()
    STANDBY = enum.auto()
    """Another instance has the lock."""
    LOCKED = enum.auto()
    RUNNING = enum.auto()


def require_startable(config: Config) -> None:
    """It writes nothing."""
    require_own_state(config)
    if config.spool.path and not spool_is_new(config):
        require_folder(config.spool.path)
    if config.state_folder is None:
        # The lock is then in the tree, and taking it would make one that is not mounted.
        require_tree(config)


class Runner:
    def __init__(self, engine: Engine, may_start: threading.Event, before: Sequence["Runner"] = ()) -> None:
        """`before` are those that it replaces. No task starts before their end and `may_start`."""
        self.engine, self.config = engine, engine.context.config
        self.phase = Phase.STARTING
        self.has_tried = threading.Event()
        self.error: BaseException | None = None
        """Why it cannot start."""
        self.cause: str | None = None
        self._stop, self._may_start, self._before = engine.context.stop, may_start, before
        same = next((each for each in before if lock_folder(each.config) == lock_folder(self.config)), None)
        self._lock: StateLock = same._lock.share() if same else StateLock(self.config)
        self._thread = threading.Thread(target=self._run, name="mefpub-engine", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()

    def join(self, seconds: float) -> bool:
        """Whether it has ended."""
        self._thread.join(max(seconds, 0))
        return not self._thread.is_alive()

    def _run(self) -> None:
        with working_for(self.config.engine_label):
            try:
                # One that waits for a server goes on beside us. The ledgers' locks keep the two apart.
                for each in self._before:
                    each.join(GRACE)
                self._before = ()
                if self._get_ready():
                    self._work()
            finally:
                self.has_tried.set()
                self._lock.release()

    def _get_ready(self) -> bool:
        while not self._stop.is_set():
            try:
                self._take_lock()
                break
            except Exception as error:
                self._fail(error)
            self._stop.wait(min(_START_AGAIN, self.config.service.rescan))
        while not (self._stop.is_set() or self._may_start.wait(_LOCK_POLL)):
            pass
        return not self._stop.is_set()

    def _take_lock(self) -> None:
        """Wait until `stop`, or until this instance has the lock."""
        config = self.config
        require_startable(config)
        if config.spool.path and spool_is_new(config):
            with disk.disk_errors(config.spool.path):
                disk.make_folder(config.spool.path)
        while not ((self.phase is not Phase.STANDBY or self._is_mounted()) and self._lock.take()):
            # The lock's owner may have claimed the state only just now.
            require_own_state(config)
            if self.phase is not Phase.STANDBY:
                log_event("role", "another publisher has the state; waiting as the standby", role="standby")
                self._enter(Phase.STANDBY)
            self.engine.standby.step_if_due()
            self.engine.context.clock.wait(self._stop, _LOCK_POLL)
            if self._stop.is_set():
                return
        try:
            claim_state(config)
        except MefpubError:
            # The state's own engine must be able to have it.
            self._lock.release()
            self._lock = StateLock(config)
            raise
        self._enter(Phase.LOCKED)

    def _is_mounted(self) -> bool:
        config = self.config
        return not state_is_unmounted(config) if config.state_folder else stream_path(config).is_dir()

    def _enter(self, phase: Phase) -> None:
        self.phase, self.error, self.cause = phase, None, None
        self.has_tried.set()

    def _fail(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, MefpubError) else describe_crash(error)
        # The only engine's error ends the service, which then tells it.
        if cause != self.cause and (self.config.is_of_site or self._may_start.is_set()):
            log_event("failed", f"start: {cause}", logging.ERROR, task="start")
        self.error, self.cause, self.phase = error, cause, Phase.FAILED
        self.has_tried.set()

    def _work(self) -> None:
        log_event("started", f"started: {', '.join(task.name for task in self.engine.tasks)}")
        self.engine.start()
        self.phase = Phase.RUNNING
        self._stop.wait()
        # The lock stays ours for as long as one of our threads may write.
        self.engine.join()
