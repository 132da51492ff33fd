"""The locks of the engine's own tree, and a closed file's way from `cur_events` into `rdy_`."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from mefpub.formats.stream_names import CURRENT, StreamName
from mefpub.system import disk
from mefpub.system.locks import local_lock
from mefpub.tree.listing import span

# Holders only list and rename, except after a crash, when the open file is written out again.
_TURN = 300.0


def own_folder(root: Path) -> Path:
    """Where the locks and hidden drafts of a tree lie."""
    return root / ".mefpub"


def command_lock(root: Path, name: str, busy: str) -> AbstractContextManager[None]:
    """Held for a whole command, to keep a second one of its kind out."""
    disk.make_folder(own_folder(root))
    return local_lock(own_folder(root) / f"{name}.lock", f"{root}: {busy}")


def names_lock(root: Path) -> AbstractContextManager[None]:
    """Held while the tree's names change, and by whoever must know exactly which GTCs it has."""
    busy = f"{root}: another command has held the tree for {_TURN:.0f} seconds; see whether it hangs"
    return local_lock(own_folder(root) / "names.lock", busy, wait=_TURN)


def names_in(path: Path, prefix: str) -> list[StreamName]:
    found = (
        StreamName.parse(name, folder=prefix == "dir") for name in os.listdir(path) if name[:3] == prefix
    )
    return sorted(filter(None, found))


def settle(root: Path, files_per_dir: int) -> list[str]:
    """Move each closed file into the `dir_` directory, and give the directories that this sealed.

    Any step may have been the last before a crash, so the directory's name is put right first.
    """
    sealed = []
    waiting = names_in(root / CURRENT, "evt")
    folders = names_in(root, "dir")
    while folders or waiting:
        folder = folders.pop(0) if folders else StreamName.of("dir", waiting[0].time, waiting[0].gtcs)
        path = root / str(folder)
        disk.make_folder(path)
        files = names_in(path, "evt")
        while waiting and len(files) < files_per_dir:
            files.append(waiting.pop(0))
            disk.rename(root / CURRENT / str(files[-1]), path / str(files[-1]))
        if files:
            prefix = "rdy" if len(files) >= files_per_dir else "dir"
            name = StreamName.of(prefix, min(file.time for file in files), span(file.gtcs for file in files))
            if name != folder:
                disk.rename(path, root / str(name))
            sealed += [str(name)] if prefix == "rdy" else []
    return sealed
