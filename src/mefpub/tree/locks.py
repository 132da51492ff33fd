"""The locks of the engine's own tree."""

from contextlib import AbstractContextManager
from pathlib import Path

from mefpub.errors import BusyError
from mefpub.system import disk
from mefpub.system.locks import local_lock

BUSY = {
    "write": "another `mefpub stream write` is running; fill a gap beside it with `mefpub stream fill --log`",
    "archive": "another `mefpub stream archive` or `mefpub stream expire` is running",
    "fill": "another fill is running",
}
# Its owner only lists and renames, except after a crash, when the open file is written out again.
_NAMES_WAIT = 300.0


def own_folder(root: Path) -> Path:
    """Where the locks and hidden drafts of a tree lie."""
    return root / ".mefpub"


def command_lock(root: Path, name: str, busy: str) -> AbstractContextManager[None]:
    """Taken for a whole command, to keep a second one of its kind out."""
    disk.make_folder(own_folder(root))
    # `has_writer` takes that lock for a moment.
    wait = 0.2 if name == "write" else 0.0
    return local_lock(own_folder(root) / f"{name}.lock", f"{root}: {busy}", wait=wait)


def has_writer(root: Path) -> bool:
    """Ask under `names_lock`, which a writer that starts just afterwards has to wait for."""
    try:
        with local_lock(own_folder(root) / "write.lock", ""):
            return False
    except BusyError:
        return True


def names_lock(root: Path) -> AbstractContextManager[None]:
    """Taken while the tree's names change, and by whoever must know exactly which GTCs it has."""
    busy = f"{root}: another command has locked the tree for {_NAMES_WAIT:.0f} seconds; see whether it hangs"
    return local_lock(own_folder(root) / "names.lock", busy, wait=_NAMES_WAIT)
