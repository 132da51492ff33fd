"""The event files of one tree, going by their names, on its target's filesystem."""

import posixpath
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from mefpub.errors import TargetError
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import (
    CURRENT,
    INCOMPLETE,
    StreamName,
    is_meant_as_stream_name,
    parse_expiry_marker,
)
from mefpub.storage.filesystem import FileInfo
from mefpub.storage.target import Target
from mefpub.storage.writable import TransientError
from mefpub.system.retry import RetryBudget

FileState = Literal["writing", "rotated", "sealed", "copying", "archived"]

_LISTINGS = 8
_MOVES = 5


class EventFile(NamedTuple):
    tree: "Tree"
    path: str
    name: StreamName
    state: FileState
    size: int
    mtime: float

    def __str__(self) -> str:
        return f"{self.tree.url}/{self.path}"

    @property
    def gtcs(self) -> GtcRange:
        return self.name.gtcs

    @property
    def is_local(self) -> bool:
        """Whether it lies in the engine's own tree."""
        return self.tree.root is not None


class TreeFolder(NamedTuple):
    name: StreamName
    files: list[EventFile]
    others: list[str]
    """The paths of whatever else lies in it."""

    @property
    def is_incomplete(self) -> bool:
        return f"{self.name}/{INCOMPLETE}" in self.others

    @property
    def is_archived(self) -> bool:
        return self.name.prefix == "sef" and not self.is_incomplete


class TreeListing(NamedTuple):
    files: list[EventFile]
    """Every event file, in GTC order."""
    folders: list[TreeFolder]
    expired: list[GtcRange]
    """The range of each expiry marker."""
    others: list[str]

    def known(self) -> GtcSet:
        """The GTCs that the tree has, or had until they expired."""
        return GtcSet([*self.expired, *gtcs_in(self.files)])

    def misnamed(self) -> list[str]:
        return [path for path in self.others if is_meant_as_stream_name(posixpath.basename(path))]


def gtcs_in(files: Iterable[EventFile]) -> GtcSet:
    return GtcSet(file.gtcs for file in files)


class Tree:
    """`root` is set for the engine's own tree, whose files are read where they lie."""

    def __init__(self, target: Target, root: Path | None = None) -> None:
        self.target, self.root, self.url = target, root, target.url
        self.fs = target.writable_filesystem

    def entries(self, folder: str = "") -> dict[str, FileInfo]:
        return {info.name: info for info in self.fs.scan(folder)}

    def list(self, wanted: Callable[[StreamName], bool] = lambda folder: True) -> TreeListing:
        """The tree, without the sealed directories that are not `wanted`.

        A file that is renamed during a listing can be missed, which would look like a gap. So the parts
        that still change are listed until they contain the same files twice in a row.
        """
        final: dict[str, dict[str, FileInfo]] = {}
        seen = None
        for _ in range(_LISTINGS):
            top = self.entries()
            names = _folders_among(top.values(), wanted)
            inside = {name: final[name] if name in final else self.entries(name) for name in names}
            final |= {name: inside[name] for name in names if name.startswith("sef_")}
            before, seen = seen, {_identity(path) for paths in (top, *inside.values()) for path in paths}
            if seen == before or inside.keys() <= final.keys():
                break
        return _arrange(self, top.values(), inside)

    def open(self, file: EventFile) -> BinaryIO | None:
        """A listed file, also if it has moved on in its lifecycle since. None if it is gone."""
        first = file.gtcs.min_gtc
        for _ in range(_MOVES):
            with suppress(FileNotFoundError):
                return (self.root / file.path).open("rb") if self.root else self._download(file)
            listing = self.list(lambda folder: first in folder.gtcs)
            moved = [each for each in listing.files if each.gtcs.min_gtc == first]
            if not moved:
                break
            file = moved[-1]
        return None

    def retry(self, path: str, write: Callable[[], object]) -> None:
        """Repeat a write whose outcome is unknown, on a new connection."""
        target = self.target
        budget = RetryBudget(target.settings.retries, target.clock, on_retry=lambda cause: target.close())
        try:
            budget.run(write, TransientError)
        except TransientError as error:
            raise TargetError(f"{self.url}/{path}: {error}") from error

    def put_marker(self, path: str) -> None:
        """Make an empty file, unless it is there."""
        with suppress(FileExistsError):
            self.retry(path, lambda: self.fs.pipe_file(path, b"", mode="create"))

    def is_leftover(self, path: str) -> bool:
        """Whether a file is the hidden copy of an upload of ours that never finished."""
        return self.target.layout.staged_kind(path) is not None

    def _download(self, file: EventFile) -> BinaryIO:
        """A reader keeps its file open for long, and meanwhile the connection is needed for others."""
        with self.fs.open(file.path) as remote, ExitStack() as on_failure:
            try:
                copy = on_failure.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(remote, copy, 1 << 20)
                copy.seek(0)
            except OSError as error:
                raise TargetError(f"{file}: cannot copy it to a temporary file: {error}") from error
            on_failure.pop_all()
        return copy


def _identity(path: str) -> str:
    # An open file's last GTC rises with every sync, and that is no move.
    return path.rpartition("_")[0] if path.startswith(f"{CURRENT}/mtx_") else path


def _folders_among(top: Iterable[FileInfo], wanted: Callable[[StreamName], bool]) -> list[str]:
    folders = [info.name for info in top if info.is_folder]
    names = filter(None, (StreamName.parse_folder(folder) for folder in folders))
    chosen = [str(name) for name in names if name.prefix == "dir" or wanted(name)]
    return [CURRENT, *chosen] if CURRENT in folders else chosen


def _arrange(tree: Tree, top: Iterable[FileInfo], inside: dict[str, dict[str, FileInfo]]) -> TreeListing:
    loose = [
        info
        for info in top
        if not (info.is_folder and (info.name == CURRENT or StreamName.parse_folder(info.name)))
    ]
    files, others = _classify(tree, [*loose, *inside.get(CURRENT, {}).values()], "")
    expired = sorted(filter(None, map(parse_expiry_marker, others)))
    folders = [
        TreeFolder(name, *_classify(tree, [*inside[str(name)].values()], name.prefix))
        for name in sorted(filter(None, (StreamName.parse_folder(path) for path in inside)))
    ]
    for folder in folders:
        files += folder.files
        others += folder.others
    return TreeListing(sorted(files, key=_order), folders, expired, sorted(others))


def _classify(tree: Tree, infos: Sequence[FileInfo], folder_prefix: str) -> tuple[list[EventFile], list[str]]:
    is_incomplete = any(info.name.endswith(f"/{INCOMPLETE}") for info in infos)
    files, others = [], []
    for info in infos:
        if name := None if info.is_folder else StreamName.parse(info.name.rpartition("/")[2]):
            state = "copying" if is_incomplete else _state(name.prefix, folder_prefix)
            files.append(EventFile(tree, info.name, name, state, info.size, info.mtime_ns / 1e9))
        else:
            others.append(info.name)
    return sorted(files, key=_order), others


def _order(file: EventFile) -> tuple[int, int, str]:
    # Plain values, since a service lists the tree every second and dataclasses compare slowly.
    return file.name.gtcs.min_gtc, file.name.gtcs.max_gtc, file.path


def _state(prefix: str, folder_prefix: str) -> FileState:
    if prefix == "evt":
        return "sealed" if folder_prefix in ("rdy", "sef") else "rotated"
    return "writing" if prefix == "mtx" else "archived"
