"""Finds the newest seal of the chain, which the next one names, without reading the others."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Self

from mefpub.errors import DamagedFileError
from mefpub.formats.ranges import GtcRange
from mefpub.seal.document import Seal, read_seal, sha256
from mefpub.seal.files import SealFiles, read_file
from mefpub.seal.names import SealName

if TYPE_CHECKING:
    from mefpub.storage.filesystem import TargetFileSystem


@dataclass(frozen=True)
class Head:
    """What the next seal needs of the newest one."""

    name: SealName
    serial: int
    sha256: str
    first_day: date
    covered: tuple[GtcRange, ...]

    @classmethod
    def of(cls, seal: Seal, data: bytes) -> Self:
        return cls(seal.name, seal.serial, sha256(data), seal.first_day, seal.covered)


def find_head(fs: "TargetFileSystem", files: SealFiles, remembered: Head | None) -> Head | None:
    """The seal with the highest serial. One that we remember counts even if it has gone or was changed.

    It is the newest day's, unless a late MEF has added a seal to an earlier day since.
    """
    if not files.last:
        return remembered
    newest = max(files.last.values())
    since = files.seals[newest].mtime_ns
    later = {name for name in files.last.values() if files.seals[name].mtime_ns >= since}
    head = _highest(fs, later, remembered)
    if head and head.serial >= len(files.seals):
        return head
    # There are more seals than that serial allows, so the mtimes are those of a copy.
    return _highest(fs, files.seals.keys() - later, head)


def _highest(fs: "TargetFileSystem", names: Iterable[SealName], best: Head | None) -> Head | None:
    for name in sorted(names):
        with suppress(DamagedFileError):
            seal = read_seal(name, data := read_file(fs, str(name)))
            if best is None or seal.serial > best.serial:
                best = Head.of(seal, data)
    return best
