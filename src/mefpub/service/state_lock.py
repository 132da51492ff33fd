"""The lock that makes an instance the one that works for an engine."""

import threading
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from mefpub.config.settings import Config
from mefpub.errors import BusyError
from mefpub.ledger.state import StateFolder
from mefpub.system import disk
from mefpub.tree.locks import command_lock
from mefpub.tree.store import stream_path


def lock_folder(config: Config) -> Path:
    return config.state_folder or stream_path(config)


class StateLock:
    """At a reload an engine's successor shares it, so that no standby gets in between."""

    def __init__(self, config: Config) -> None:
        self.is_ours = False
        self._config = config
        self._users = 1
        self._guard = threading.Lock()
        self._stack = ExitStack()

    def take(self) -> bool:
        if not self.is_ours:
            try:
                self._stack.enter_context(self._lock())
            except BusyError:
                return False
            self.is_ours = True
        return True

    def share(self) -> "StateLock":
        with self._guard:
            self._users += 1
        return self

    def release(self) -> None:
        with self._guard:
            self._users -= 1
            if not self._users:
                self.is_ours = False
                self._stack.close()

    def _lock(self) -> AbstractContextManager[None]:
        if state := self._config.state_folder:
            return StateFolder(state).as_publisher()
        with disk.disk_errors(tree := stream_path(self._config)):
            return command_lock(tree, "run", "another service is running")
