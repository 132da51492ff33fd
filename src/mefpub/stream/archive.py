"""`stream archive`: sealed directories to shared storage."""

import hashlib
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError, MefpubError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.stream_names import INCOMPLETE, StreamName
from mefpub.registry.plugins import Registry
from mefpub.storage.target import Target
from mefpub.stream.writer import ARCHIVE_WITHIN, Writer
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.arrivals import read_arrivals
from mefpub.tree.compression import content
from mefpub.tree.files import EventFile, Tree, TreeFolder
from mefpub.tree.locks import has_writer, names_lock
from mefpub.tree.runs import span
from mefpub.tree.store import EventStore, open_store

log = logging.getLogger(__name__)

# The hidden copy of another machine's upload is removed once it is so old that nobody is working on it.
_ANY_LEFTOVER = re.compile(r"\.mefpub-[0-9a-f]{8}-stage-")
_ABANDONED_AFTER = 24 * 3600
_CONFLICT = (
    "if `mefpub stream check` finds a GTC reset, follow that; otherwise compare the two, move the wrong one "
    "out of its tree, and run `mefpub stream archive`"
)


@dataclass(frozen=True)
class ArchiveResult:
    directories: tuple[str, ...] = ()
    """The directories that are now whole in the archive, by their `sef_` names."""
    files: int = 0
    """How many files they contain."""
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

    In a tree of `stream write`, it first seals the open directory if an event there is ten minutes old.
    It goes on from wherever an earlier run stopped, and does not connect if nothing is sealed.
    """
    findings: list[Finding] = []
    with open_store(config, plugins, clock, archive, dry_run) as store:
        own, shared = store.require_own(), store.archive
        early = _to_seal(store)
        if early and not dry_run:
            writer = Writer(store)
            writer.seal_early()
            findings += writer.findings
        done = _sealed(own)
        if early and dry_run:
            name = StreamName.of("rdy", min(f.name.time for f in early), span(f.gtcs for f in early))
            done.append(TreeFolder(name, early, []))
        if done and not dry_run:
            with store.lock("archive"):
                outcomes = [(folder, _archive(store, shared, folder)) for folder in _sealed(own)]
            done = [folder for folder, conflicts in outcomes if not conflicts]
            findings += [finding for _, conflicts in outcomes for finding in conflicts]
    store.announce(findings)
    names = tuple(str(folder.name.with_prefix("sef")) for folder in done)
    return ArchiveResult(names, sum(len(folder.files) for folder in done), tuple(findings))


def _to_seal(store: EventStore) -> list[EventFile]:
    """The files that are to be archived now, although their directory is not full."""
    if (arrivals := read_arrivals(store.root)) is None:
        return []
    files, deadline = store.own.list(lambda folder: False).files, store.clock.time() - ARCHIVE_WITHIN
    files = [file for file in files if file.state in ("writing", "rotated")]
    old = [file for file in files if arrivals.since(file, file.gtcs.min_gtc) <= deadline]
    if old and any(file.state == "writing" for file in files):
        with names_lock(store.root):
            if has_writer(store.root):
                # It rotates its own files in time.
                files = [file for file in files if file.state == "rotated"]
    return files if set(old).intersection(files) else []


def _sealed(tree: Tree) -> list[TreeFolder]:
    folders = tree.list(lambda folder: folder.prefix == "rdy").folders
    return [folder for folder in folders if folder.name.prefix == "rdy"]


def _archive(store: EventStore, shared: Tree, folder: TreeFolder) -> list[Finding]:
    """Copy one directory, or give the conflicts that keep it from becoming `sef_`."""
    fs, root, ready, final = shared.fs, store.root, str(folder.name), str(folder.name.with_prefix("sef"))
    top = _clear_leftovers(shared)
    place = ready if fs.can_rename and final not in top else final
    if fs.can_rename:
        fs.mkdir(place)
    present, marker = shared.entries(place), f"{place}/{INCOMPLETE}"
    files = {str(file.name.with_prefix("sef")): file for file in folder.files}
    if not fs.can_rename and any(f"{place}/{name}" not in present for name in files):
        # An object store cannot rename a directory, so a marker says that this one is not whole yet.
        shared.put_marker(marker)
    conflicts = []
    for file in folder.files:
        path = root / file.path
        renamed = path.with_name(str(file.name.with_prefix("sef")))
        copy = f"{place}/{renamed.name}"
        # A local file becomes `sef_` only after its copy was verified, so that need not be done twice.
        if path == renamed and copy in present and present[copy].size == file.size:
            continue
        if (copy not in present and _upload(shared, path, copy)) or _is_same(shared, path, copy):
            with names_lock(root):
                disk.rename(path, renamed)
        else:
            message = f"the archive has other content under this name ({shared.url}/{copy}); {_CONFLICT}"
            conflicts.append(Finding("conflict", message, str(path)))
    if conflicts:
        return conflicts
    if not fs.can_rename:
        fs.rm(marker)
    elif place == ready:
        _rename(shared, ready, final)
    elif ready in top:
        # The other pod finished the same directory first, so our unfinished one is of no more use.
        fs.rm([f"{ready}/{name}" for name in files])
        if not shared.entries(ready):
            fs.rmdir(ready)
    with names_lock(root):
        disk.rename(root / ready, root / final)
    log.info("archived %s", final)
    return []


def _clear_leftovers(shared: Tree) -> set[str]:
    """Gives the names at the top of the archive."""
    top, deadline = shared.entries(), shared.target.clock.time() - _ABANDONED_AFTER
    old = {name for name, info in top.items() if _ANY_LEFTOVER.match(name) and info.mtime < deadline}
    shared.fs.rm([name for name in top if name in old or shared.is_leftover(name)])
    return set(top)


def _upload(shared: Tree, path: Path, copy: str) -> bool:
    """Copy a file and read it back. False if the name is taken, perhaps by a try whose reply was lost."""
    with path.open("rb") as ours:
        digest = _digest_of_bytes(ours)

    def verify(theirs: BinaryIO) -> bool:
        return _digest_of_bytes(theirs) == digest

    try:
        shared.retry(copy, lambda: shared.fs.put_file(str(path), copy, mode="create", verify=verify))
    except FileExistsError:
        return False
    return True


def _is_same(shared: Tree, path: Path, copy: str) -> bool:
    """The standby's file may have the same records, in blocks that were cut at other moments."""
    with path.open("rb") as ours, suppress(DamagedFileError):
        for digest in (_digest_of_bytes, lambda stream: _digest(content(stream))):
            ours.seek(0)
            try:
                with shared.fs.open(copy) as theirs:
                    if digest(theirs) == digest(ours):
                        return True
            except FileNotFoundError:
                raise TargetError(f"{shared.url}: cannot verify {copy}: it has disappeared") from None
    return False


def _digest_of_bytes(stream: BinaryIO) -> bytes:
    return _digest(iter(lambda: stream.read(1 << 20), b""))


def _digest(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def _rename(shared: Tree, old: str, new: str) -> None:
    try:
        shared.fs.mv(old, new)
    except MefpubError as error:
        # Only the reply may have been lost.
        shared.target.close()
        top = shared.entries()
        if old in top or new not in top:
            raise TargetError(f"{shared.url}: cannot rename {old} to {new}: {error}") from error
