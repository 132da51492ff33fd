"""When `stream write` stored its GTCs. An mtime cannot tell, since it moves on while a file grows."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from mefpub.formats.ranges import GtcRange
from mefpub.system import disk
from mefpub.tree.files import EventFile
from mefpub.tree.locks import own_folder

_VERSION = 1
# Neighbours are merged while that adds at most this share to an age. A year then takes about 300 of them.
_SHARE = 10
_MOST = 400


class Arrival(msgspec.Struct, frozen=True, array_like=True):
    min_gtc: int
    max_gtc: int
    first: float
    last: float


class Arrivals(msgspec.Struct, frozen=True):
    """Only a hint, so it is not synced. What it lacks goes by its file's mtime, and is billed later."""

    version: int = _VERSION
    stored: tuple[Arrival, ...] = ()
    """The oldest first."""
    open: tuple[int, ...] = ()
    """The first GTC of each file that the writer has not closed."""

    def time_of(self, gtc: int) -> float | None:
        found = (each.first for each in reversed(self.stored) if each.min_gtc <= gtc <= each.max_gtc)
        return next(found, None)

    def since(self, file: EventFile, gtc: int) -> float:
        """Since when a file has had one of its GTCs."""
        stored = self.time_of(gtc) if file.is_local else None
        return file.mtime if stored is None else min(stored, file.mtime)

    def with_stored(self, gtcs: GtcRange, now: float) -> "Arrivals":
        kept: list[Arrival] = []
        for each in (*self.stored, Arrival(gtcs.min_gtc, gtcs.max_gtc, now, now)):
            joins = kept and kept[-1].max_gtc + 1 == each.min_gtc
            if joins and 0 <= each.last - kept[-1].first <= (now - each.last) / _SHARE:
                kept[-1] = Arrival(kept[-1].min_gtc, each.max_gtc, kept[-1].first, each.last)
            else:
                kept.append(each)
        return msgspec.structs.replace(self, stored=tuple(kept[-_MOST:]))

    def with_open(self, firsts: Iterable[int]) -> "Arrivals":
        return msgspec.structs.replace(self, open=tuple(firsts))


def _path(root: Path) -> Path:
    return own_folder(root) / "arrivals.json"


def read_arrivals(root: Path) -> Arrivals | None:
    """None for a tree that `stream write` does not keep. Its open files and directories are the engine's."""
    try:
        arrivals = msgspec.json.decode(_path(root).read_bytes(), type=Arrivals)
    except FileNotFoundError:
        return None
    except ValueError:
        return Arrivals()
    return arrivals if arrivals.version == _VERSION else Arrivals()


def begin_arrivals(root: Path) -> Arrivals:
    """Mark the tree as one of `stream write`. That much must survive a power cut."""
    if (arrivals := read_arrivals(root)) is None:
        disk.replace_file(_path(root), msgspec.json.encode(arrivals := Arrivals()))
    return arrivals


def write_arrivals(root: Path, arrivals: Arrivals) -> None:
    draft = _path(root).with_suffix(".new")
    draft.write_bytes(msgspec.json.encode(arrivals))
    os.replace(draft, _path(root))
