"""The state directory: a ledger for each target, and the locks on which commands take turns."""

import hashlib
import os
import re
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mefpub.config.settings import Config
from mefpub.errors import BusyError, ConfigError, StateError
from mefpub.storage.target import Target
from mefpub.system.locks import local_lock

# Long enough for a running publisher's full reconcile.
_WAIT_FOR_TURN = 300.0
# With fewer bytes free, SQLite may be unable to record even that a pass failed.
_LEAST_ROOM = 64 * 1024
_PUBLISHER_LOCK = "publisher.lock"


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @classmethod
    def of(cls, config: Config) -> Self:
        config.require_one_engine()
        if config.state_folder is None:
            raise ConfigError(
                "there is no state directory; set `state`, or path under [spool], in mefpub.toml"
            )
        return cls(config.state_folder)

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StateError(
                f"{self.path}: cannot make the state directory: {error.strerror}; set `state` to another"
            ) from None

    def ledger(self, target: Target) -> Path:
        return self._file(target, ".ledger.sqlite")

    def ledgers(self) -> list[Path]:
        return list(self.path.glob("*.ledger.sqlite"))

    def index(self, target: Target) -> Path:
        return self._file(target, ".cache")

    def ciphertexts(self, target: Target) -> Path:
        """A folder for encrypted MEFs that are not delivered yet."""
        return self._file(target, ".encrypted")

    def scratch(self, target: Target) -> Path:
        """A folder for MEFs that `recover` fetches or rebuilds."""
        return self._file(target, ".recovering")

    def trimming(self, target: Target) -> Path:
        """A folder for trimmed MEFs that are being delivered."""
        return self._file(target, ".trimming")

    def is_full(self) -> bool:
        """Whether its disk is out of space or of inodes. Some file systems count neither, and give 0."""
        try:
            disk = os.statvfs(self.path if self.path.exists() else self.path.parent)
        except OSError:
            return False
        has_no_space = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_ROOM
        return has_no_space or (disk.f_files > 0 and disk.f_favail == 0)

    def as_publisher(self, *, shared: bool = False) -> AbstractContextManager[None]:
        """Locked from start to end: by `run` alone, or `shared` between runs of `publish`."""
        self.create()
        busy = f"another publisher is using the state directory {self.path}"
        return local_lock(self.path / _PUBLISHER_LOCK, busy, shared=shared)

    def reserve(self, target: Target) -> ExitStack:
        """Locked by `publish` for its pass, so that later runs skip a target that hangs and do not queue."""
        busy = (
            f"{target.name}: an earlier `mefpub publish` with the state directory {self.path} is still at it"
        )
        stack = ExitStack()
        # A full disk may have no room for the lock file. It is `turn` that keeps the ledger safe.
        with suppress(StateError):
            stack.enter_context(local_lock(self._file(target, ".publish.lock"), busy))
        return stack

    def is_in_pass(self, target: Target) -> bool:
        """Whether a command has its `turn` just now."""
        return _is_locked(self._file(target, ".lock"))

    def has_service(self) -> bool:
        """Whether `run` is alive, and is the instance that works here."""
        return _is_locked(self.path / _PUBLISHER_LOCK)

    def turn(self, target: Target) -> AbstractContextManager[None]:
        """Locked for one pass, by any command that writes to the target or to its ledger."""
        self.create()
        busy = f"{target.name}: another command is using its ledger in {self.path}"
        return local_lock(self._file(target, ".lock"), busy, wait=_WAIT_FOR_TURN)

    def _file(self, target: Target, suffix: str) -> Path:
        # By place and not by name, so that renaming a target keeps its ledger.
        hint = re.sub("[^A-Za-z0-9]+", "-", target.url)[-40:].strip("-")
        digest = hashlib.sha256(target.url.encode(errors="surrogateescape")).hexdigest()[:12]
        return self.path / f"{hint}-{digest}{suffix}"


def _is_locked(file: Path) -> bool:
    try:
        with suppress(StateError), local_lock(file, "", shared=True, create=False):
            pass
    except BusyError:
        return True
    return False
