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


def require_own_state(config: Config) -> None:
    """Raise `ConfigError` if the state directory is another engine's."""
    _owners(config)


def claim_state(config: Config) -> None:
    """`require_own_state`, and take one that is free."""
    ours, recorded = _owners(config)
    if not (ours and config.state_folder):
        return
    # The folders are recorded as they are now, so that the next move is judged from there.
    owner = _Owner(ours.engine or recorded.engine, recorded.folders | ours.folders) if recorded else ours
    if owner != recorded:
        # A full disk must not stop the pass that frees it. The next one writes the file.
        with suppress(OSError):
            (config.state_folder / _FILE).write_text(json.dumps(asdict(owner)) + "\n")


def _owners(config: Config) -> tuple[_Owner | None, _Owner | None]:
    """This engine and the recorded one, if they are the same."""
    state = config.state_folder
    if state is None or not (config.engine or config.spool.path or config.stream.path):
        return None, None
    file, ours = state / _FILE, _owner_of(config, state)
    recorded = _read(file)
    if recorded and not ours.is_recorded_as(recorded):
        raise ConfigError(
            f"{state}: this state directory belongs to {recorded}, and not to {ours}; give each engine a "
            "`state` of its own, or a standby and its active instance the same `engine` name. If it is the "
            f"same engine, moved or renamed, stop mefpub and run `rm {shlex.quote(str(file))}`"
        )
    if config.is_of_site and not recorded:
        _require_no_earlier_state(config, state)
    return ours, recorded


def _owner_of(config: Config, state: Path) -> _Owner:
    paths = {"spool": config.spool.path, "tree": config.stream.path}
    return _Owner(config.engine, {kind: _Folder.at(path, state) for kind, path in paths.items() if path})


def _require_no_earlier_state(config: Config, state: Path) -> None:
    """Under `[engines]` the state is elsewhere by default, and a new one would lack the ledgers."""
    for earlier in (state.parent, config.spool.path and config.spool.path / ".mefpub"):
        recorded = earlier and earlier != state and _read(earlier / _FILE)
        if earlier and recorded and recorded.folders and _owner_of(config, earlier).is_recorded_as(recorded):
            raise ConfigError(
                f"{earlier}: this is the engine's state directory so far; to go on with it, set "
                f"state = {json.dumps(str(earlier), ensure_ascii=False)} under [engines.{config.engine}]"
            )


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
