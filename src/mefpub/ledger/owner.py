"""Which engine a state directory belongs to. Two that shared one would mix their GTCs, or wait for ever."""

import json
import os
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from mefpub.config.settings import Config
from mefpub.errors import ConfigError

_FILE = "engine.json"


@dataclass(frozen=True)
class _Folder:
    path: str
    from_state: str
    """The relative path, which stays the same when the two are moved or mounted together."""
    inode: int | None
    configured: str
    """The path with its symbolic links, which stays the same when one of them is pointed elsewhere."""

    @classmethod
    def at(cls, path: Path, state: Path) -> Self:
        real = os.path.realpath(path)
        status = _stat(real)
        from_state = os.path.relpath(real, os.path.realpath(state))
        return cls(real, from_state, status.st_ino if status else None, str(path.absolute()))

    def is_recorded_as(self, recorded: Self) -> bool:
        if self.path == recorded.path or self.configured == recorded.configured:
            return True
        if self.from_state == recorded.from_state:
            return True
        here, there = _stat(self.path), _stat(recorded.path)
        if here and there and (here.st_ino == there.st_ino or there.st_ino == recorded.inode):
            return os.path.samestat(here, there)
        # It was renamed, or this machine mounts it elsewhere. A bare mount point may have its old path.
        return here is not None and here.st_ino == recorded.inode


@dataclass(frozen=True)
class _Owner:
    engine: str | None
    folders: dict[str, _Folder]
    """Its spool and its tree, as far as it has them."""

    def is_recorded_as(self, recorded: Self) -> bool:
        if self.engine and recorded.engine:
            return self.engine == recorded.engine
        if not (self.folders and recorded.folders):
            return True
        both = self.folders.keys() & recorded.folders.keys()
        return any(self.folders[kind].is_recorded_as(recorded.folders[kind]) for kind in both)

    def __str__(self) -> str:
        folders = " and ".join(f"the {kind} {folder.path}" for kind, folder in self.folders.items())
        name = f'the engine "{self.engine}"' if self.engine else "the engine"
        return f"{name} with {folders}" if folders else name


def require_own_state(config: Config, *, claim: bool = False) -> None:
    """Raise `ConfigError` if the state directory is another engine's. With `claim`, take one that is free."""
    state = config.state_folder
    paths = {"spool": config.spool.path, "tree": config.stream.path}
    if state is None or not (config.engine or any(paths.values())):
        return
    file = state / _FILE
    ours = _Owner(config.engine, {kind: _Folder.at(path, state) for kind, path in paths.items() if path})
    recorded = _read(file)
    if recorded and not ours.is_recorded_as(recorded):
        raise ConfigError(
            f"{state}: this state directory belongs to {recorded}, and not to {ours}; give each engine a "
            "`state` of its own, or a standby and its active instance the same `engine` name. If it is the "
            f"same engine, moved or renamed, stop mefpub and run `rm {shlex.quote(str(file))}`"
        )
    # The folders are recorded as they are now, so that the next move is judged from there.
    owner = _Owner(ours.engine or recorded.engine, recorded.folders | ours.folders) if recorded else ours
    if claim and owner != recorded:
        # A full disk must not stop the pass that frees it. The next one writes the file.
        with suppress(OSError):
            file.write_text(json.dumps(asdict(owner)) + "\n")


def state_owner(configured: Config, with_spool: Config) -> Config:
    """`--spool` beside a configured state names a folder of the same engine."""
    return configured if configured.state else with_spool


def _read(file: Path) -> _Owner | None:
    """None also for a file that was cut short, which the next claim replaces."""
    try:
        found = json.loads(file.read_bytes())
        folders = {
            kind: _Folder(os.fspath(each["path"]), each["from_state"], each["inode"], each["configured"])
            for kind, each in found["folders"].items()
        }
        return _Owner(found["engine"], folders)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None
