"""The state directory: a ledger for each target, and the locks on which commands take turns."""

import hashlib
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mefpub.config.settings import Config
from mefpub.errors import ConfigError, StateError
from mefpub.target.connection import Target
from mefpub.target.local_lock import local_lock

# Long enough for a running publisher's full reconcile.
_WAIT_FOR_TURN = 300.0


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @classmethod
    def of(cls, config: Config) -> Self:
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

    def survey(self, target: Target) -> Path:
        return self._file(target, ".cache")

    def scratch(self, target: Target) -> Path:
        """A folder for MEFs that `recover` fetches or rebuilds."""
        return self._file(target, ".recovering")

    def as_publisher(self) -> AbstractContextManager[None]:
        """Held by `publish` and `run` from start to end."""
        self.create()
        return local_lock(
            self.path / "publisher.lock", f"another publisher is using the state directory {self.path}"
        )

    def turn(self, target: Target) -> AbstractContextManager[None]:
        """Held for one pass, by any command that writes to the target or to its ledger."""
        self.create()
        busy = f"{target.name}: another command is using its ledger in {self.path}"
        return local_lock(self._file(target, ".lock"), busy, wait=_WAIT_FOR_TURN)

    def _file(self, target: Target, suffix: str) -> Path:
        # By place and not by name, so that renaming a target keeps its ledger.
        hint = re.sub("[^A-Za-z0-9]+", "-", target.url)[-40:].strip("-")
        digest = hashlib.sha256(target.url.encode(errors="surrogateescape")).hexdigest()[:12]
        return self.path / f"{hint}-{digest}{suffix}"
