"""Tells a spool that is not mounted from an empty one, so that nothing is written in its place."""

from mefpub.config.settings import Config
from mefpub.errors import StateError


def state_is_unmounted(config: Config) -> bool:
    """The state directory lies in the spool and is gone. Ask only once the service has made it."""
    state, spool = config.state_folder, config.spool.path
    return bool(state and spool and state.is_relative_to(spool) and not state.is_dir())


def require_state(config: Config) -> None:
    """Taking a lock there would make the spool anew, and an empty spool looks delivered."""
    if state_is_unmounted(config):
        raise StateError(
            f"{config.state_folder}: the state directory is gone; mount the spool again, "
            "or restart the service if it is lost for good"
        )


def require_spool(config: Config) -> None:
    """MEFs that are generated into a bare mount point would be hidden when the spool returns."""
    if not config.require_spool().is_dir():
        raise StateError(f"{config.spool.path}: the spool is gone; mount it again")
    require_state(config)
