"""`stream archive`: sealed directories to shared storage."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mefpub.backend import StorageError, Visibility
from mefpub.config.settings import Config
from mefpub.formats.findings import Finding
from mefpub.formats.stream_names import INCOMPLETE, StreamName
from mefpub.registry.plugins import Registry, installed
from mefpub.storage.target import Target
from mefpub.stream.placing import is_abandoned, is_leftover, put_copy, put_marker
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.listing import TreeFolder
from mefpub.tree.locks import command_lock, names_lock
from mefpub.tree.store import Tree, archive_tree, own_tree, stream_path

log = logging.getLogger(__name__)

BUSY = "another `mefpub stream archive` or `mefpub stream expire` is running"
_CONFLICT = (
    "if `mefpub stream check` finds a GTC reset, follow that; otherwise compare the two, move the wrong one "
    "out of its tree, and run `mefpub stream archive`"
)


@dataclass(frozen=True)
class ArchiveResult:
    directories: tuple[str, ...] = ()
    """The directories that are now whole in the archive, by their `sef_` names."""
    files: int = 0
    """How many files they hold."""
    findings: tuple[Finding, ...] = ()


def archive_stream(
    config: Config,
    *,
    dry_run: bool = False,
    archive: Target | None = None,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> ArchiveResult:
    """Copy each `rdy_` directory to the archive, verify it, and rename it `sef_` on both sides.

    It goes on from wherever an earlier run stopped, and does not connect if nothing is sealed.
    """
    own, root = own_tree(config, plugins), stream_path(config)
    done: list[TreeFolder] = []
    findings: list[Finding] = []
    with disk.disk_errors(root), archive_tree(config, archive, plugins, clock) as shared:
        if dry_run:
            done = _sealed(own)
        elif _sealed(own):
            with command_lock(root, "archive", BUSY):
                for folder in _sealed(own):
                    conflicts = _archive(root, folder, shared.target)
                    findings += conflicts
                    done += [] if conflicts else [folder]
    (plugins or installed()).announce(findings)
    names = tuple(str(folder.name.with_prefix("sef")) for folder in done)
    return ArchiveResult(names, sum(len(folder.files) for folder in done), tuple(findings))


def _sealed(tree: Tree) -> list[TreeFolder]:
    folders = tree.list(lambda folder: folder.prefix == "rdy").folders
    return [folder for folder in folders if folder.name.prefix == "rdy"]


def _archive(root: Path, folder: TreeFolder, target: Target) -> list[Finding]:
    ready, final = str(folder.name), str(folder.name.with_prefix("sef"))
    renames = target.backend.visibility is Visibility.RENAME
    top = _clear_leftovers(target)
    place = ready if renames and final not in top else final
    if renames:
        target.make_folder(place)
    present = {info.name: info.size for info in target.files(place)}
    marker = f"{place}/{INCOMPLETE}"
    if not renames and any(_copy_name(place, file.name) not in present for file in folder.files):
        # An object store cannot rename a directory, so a marker says that this one is not whole yet.
        put_marker(target, marker)
    if conflicts := _copy_files(root, folder, target, place, present):
        return conflicts
    if not renames:
        target.remove([marker])
    elif place == ready:
        _move(target, ready, final)
    elif ready in top:
        # The other pod finished the same directory first, and our own beginning is of no more use.
        target.remove([_copy_name(ready, file.name) for file in folder.files])
        if not target.files(ready):
            target.remove_folder(ready)
    with names_lock(root):
        disk.rename(root / ready, root / final)
    log.info("archived %s", final)
    return []


def _clear_leftovers(target: Target) -> list[str]:
    """Gives the names at the top of the archive."""
    top, now = target.files(), target.clock.time()
    target.remove([info.name for info in top if is_leftover(target, info.name) or is_abandoned(info, now)])
    return [info.name for info in top]


def _copy_files(
    root: Path, folder: TreeFolder, target: Target, place: str, present: Mapping[str, int]
) -> list[Finding]:
    """A local file becomes `sef_` only after its copy was verified, so that need not be done twice."""
    conflicts = []
    for file in folder.files:
        name, path = _copy_name(place, file.name), root / file.path
        if file.name.prefix == "sef" and present.get(name) == file.size:
            continue
        if put_copy(target, name, path, is_taken=name in present):
            with names_lock(root):
                disk.rename(path, path.with_name(str(file.name.with_prefix("sef"))))
        else:
            message = f"the archive has other content under this name ({target.url}/{name}); {_CONFLICT}"
            conflicts.append(Finding("conflict", message, str(path)))
    return conflicts


def _copy_name(place: str, name: StreamName) -> str:
    return f"{place}/{name.with_prefix('sef')}"


def _move(target: Target, source: str, destination: str) -> None:
    try:
        target.move(source, destination)
    except StorageError as error:
        # Only the reply may have been lost.
        target.close()
        top = [info.name for info in target.files()]
        if source in top or destination not in top:
            raise target.failure(f"rename {source} to {destination}", error) from error
