"""`stream archive`: sealed directories to shared storage."""

import logging
from dataclasses import dataclass
from pathlib import Path

from mefpub.backend import StorageError, Visibility
from mefpub.backend.registry import Registry, installed
from mefpub.config.settings import Config
from mefpub.formats.findings import Finding
from mefpub.formats.stream_names import INCOMPLETE, StreamName
from mefpub.stream import disk
from mefpub.stream.listing import TreeFolder
from mefpub.stream.placing import is_leftover, put_copy, put_marker
from mefpub.stream.rotation import command_lock, names_lock
from mefpub.stream.trees import Tree, archive_tree, own_tree, stream_path
from mefpub.target.clock import Clock
from mefpub.target.connection import Target

log = logging.getLogger(__name__)

BUSY = "another `mefpub stream archive` or `mefpub stream expire` is running"
_CONFLICT = "the archive has other content under this name; compare the two and remove the wrong one"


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
        if dry_run or not _sealed(own):
            done = _sealed(own) if dry_run else []
        else:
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
    final = str(folder.name.with_prefix("sef"))
    renames = target.backend.visibility is Visibility.RENAME
    top = [info.name for info in target.files()]
    target.remove([name for name in top if is_leftover(target, name)])
    place = str(folder.name) if renames and final not in top else final
    if renames:
        target.make_folder(place)
    present = {info.name: info.size for info in target.files(place)}
    marker = f"{place}/{INCOMPLETE}"
    if not renames and any(_copy_name(place, file.name) not in present for file in folder.files):
        # An object store cannot rename a directory, so a marker says that this one is not whole yet.
        put_marker(target, marker)
    conflicts = []
    for file in folder.files:
        name, path = _copy_name(place, file.name), root / file.path
        if file.name.prefix == "sef" and present.get(name) == file.size:
            continue
        if not put_copy(target, name, path, is_taken=name in present):
            conflicts.append(Finding("conflict", f"{_CONFLICT} ({target.url}/{name})", str(path)))
            continue
        with names_lock(root):
            disk.rename(path, path.with_name(str(file.name.with_prefix("sef"))))
    if conflicts:
        return conflicts
    if not renames:
        target.remove([marker])
    elif place != final:
        _move(target, place, final)
    with names_lock(root):
        disk.rename(root / str(folder.name), root / final)
    log.info("archived %s", final)
    return []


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
