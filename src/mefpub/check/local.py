"""What `check` tries on this machine: the spool and the state directory. It writes nothing."""

import os

from mefpub.check.api import Check
from mefpub.check.verdict import failure
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.generate import consumption
from mefpub.ledger.owner import require_own_state
from mefpub.ledger.state import StateFolder
from mefpub.publish.repeats import generates
from mefpub.spool.folder import mef_names, require_folder


def spool_is_new(config: Config) -> bool:
    """Whether `generate` is to make the spool. Any other that is missing is not mounted."""
    return generates(config) and not any(file.exists() for file in consumption.state_files(config))


def local_checks(config: Config, owner: Config) -> list[Check]:
    """`owner` is as for `publish_for`."""
    spool = _spool(config)
    if spool.outcome == "failed":
        return [spool, Check("state", "skipped", "needs spool")]
    return [spool, _state(StateFolder.of(config), owner)]


def _spool(config: Config) -> Check:
    try:
        folder = config.require_spool()
        if not os.path.lexists(folder) and spool_is_new(config):
            return Check("spool", "ok", f"{folder}, which `generate` will make")
        next(mef_names(require_folder(folder)), None)
    except MefpubError as error:
        return Check("spool", *failure(error, "let this account list it"))
    if config.spool.keep is not None and not os.access(folder, os.W_OK):
        hint = "let this account write to it, or remove spool.keep"
        return Check("spool", "failed", f"spool.keep cannot remove files from {folder}", hint)
    return Check("spool", "ok", str(folder))


def _state(state: StateFolder, owner: Config) -> Check:
    try:
        require_own_state(owner)
    except ConfigError as error:
        return Check("state", *failure(error, ""))
    nearest = next(folder for folder in (state.path, *state.path.parents) if os.path.lexists(folder))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        hint = "let this account write to it, or set `state` to another folder"
        return Check("state", "failed", f"{nearest} is no folder that can be written", hint)
    if state.is_full():
        return Check("state", "failed", f"the disk of {state.path} is full", "make room on it")
    return Check("state", "ok", str(state.path))
