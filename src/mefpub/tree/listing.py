"""What a `stream_events` tree holds, going by names alone."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from mefpub.backend import FileInfo
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import (
    CURRENT,
    INCOMPLETE,
    StreamName,
    is_meant_as_stream_name,
    parse_expiry_marker,
)
from mefpub.storage.target import Target

FileState = Literal["writing", "rotated", "sealed", "copying", "archived"]

_ROUNDS = 8


@dataclass(frozen=True, slots=True)
class TreeFile:
    path: str
    name: StreamName
    state: FileState
    size: int
    mtime: float

    @property
    def gtcs(self) -> GtcRange:
        return self.name.gtcs


@dataclass(frozen=True, slots=True)
class TreeFolder:
    name: StreamName
    files: tuple[TreeFile, ...]
    others: tuple[str, ...]
    """The paths of whatever else lies in it."""

    @property
    def is_incomplete(self) -> bool:
        return f"{self.name}/{INCOMPLETE}" in self.others

    @property
    def is_archived(self) -> bool:
        return self.name.prefix == "sef" and not self.is_incomplete


@dataclass(frozen=True, slots=True)
class Listing:
    files: tuple[TreeFile, ...] = ()
    """Every event file, in GTC order."""
    folders: tuple[TreeFolder, ...] = ()
    expired: tuple[GtcRange, ...] = ()
    """The range of each expiry marker."""
    others: tuple[str, ...] = ()

    def known(self) -> GtcSet:
        """The GTCs that the tree holds, or held until they expired."""
        return GtcSet([*self.expired, *(file.gtcs for file in self.files)])

    def misnamed(self) -> list[str]:
        return [path for path in self.others if is_meant_as_stream_name(posixpath.basename(path))]


def span(ranges: Iterable[GtcRange]) -> GtcRange:
    """From the lowest GTC of some ranges, at least one, to the highest."""
    given = list(ranges)
    return GtcRange(min(each.min_gtc for each in given), max(each.max_gtc for each in given))


def list_tree(target: Target, wanted: Callable[[StreamName], bool] | None = None) -> Listing:
    """The tree, without the directories that are not `wanted`.

    A file that is renamed during a listing can be missed, which would look like a gap. So the parts
    that still change are listed until they hold the same files twice in a row.
    """
    settled: dict[str, list[FileInfo]] = {}
    seen = None
    for _ in range(_ROUNDS):
        top = target.files()
        inside = {}
        for name in _folders_among(top, wanted):
            inside[name] = settled[name] if name in settled else target.files(name)
            if name.startswith("sef_"):
                settled[name] = inside[name]
        before, seen = seen, {_identity(info.name) for infos in (top, *inside.values()) for info in infos}
        if seen == before or inside.keys() <= settled.keys():
            break
    return _arrange(top, inside)


def _identity(path: str) -> str:
    # An open file's last GTC rises with every sync, and that is no move.
    return path.rpartition("_")[0] if path.startswith(f"{CURRENT}/mtx_") else path


def _folders_among(top: Sequence[FileInfo], wanted: Callable[[StreamName], bool] | None) -> list[str]:
    folders = [info.name for info in top if info.is_folder]
    names = filter(None, (StreamName.parse(folder, folder=True) for folder in folders))
    chosen = [str(name) for name in names if name.prefix == "dir" or wanted is None or wanted(name)]
    return [CURRENT, *chosen] if CURRENT in folders else chosen


def _arrange(top: Sequence[FileInfo], inside: dict[str, list[FileInfo]]) -> Listing:
    loose = [
        info
        for info in top
        if not (info.is_folder and (info.name == CURRENT or StreamName.parse(info.name, folder=True)))
    ]
    files, others = _sort_out([*loose, *inside.get(CURRENT, ())], "")
    expired = sorted(filter(None, map(parse_expiry_marker, others)))
    folders = []
    for path, infos in inside.items():
        if name := StreamName.parse(path, folder=True):
            own, strange = _sort_out(infos, name.prefix)
            folders.append(TreeFolder(name, tuple(own), tuple(strange)))
            files += own
            others += strange
    return Listing(
        tuple(sorted(files, key=_order)),
        tuple(sorted(folders, key=lambda folder: folder.name)),
        tuple(expired),
        tuple(sorted(others)),
    )


def _sort_out(infos: Sequence[FileInfo], folder_prefix: str) -> tuple[list[TreeFile], list[str]]:
    is_incomplete = any(info.name.endswith(f"/{INCOMPLETE}") for info in infos)
    files, others = [], []
    for info in infos:
        name = None if info.is_folder else StreamName.parse(info.name.rpartition("/")[2])
        if name:
            state = "copying" if is_incomplete else _state(name.prefix, folder_prefix)
            files.append(TreeFile(info.name, name, state, info.size, info.mtime_ns / 1e9))
        else:
            others.append(info.name)
    return sorted(files, key=_order), others


def _order(file: TreeFile) -> tuple[int, int, str]:
    # Plain values, since a service lists the tree every second and dataclasses compare slowly.
    return file.name.gtcs.min_gtc, file.name.gtcs.max_gtc, file.path


def _state(prefix: str, folder_prefix: str) -> FileState:
    if prefix == "evt":
        return "sealed" if folder_prefix in ("rdy", "sef") else "rotated"
    return "writing" if prefix == "mtx" else "archived"
