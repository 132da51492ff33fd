"""The folder in which MEFs wait."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mefpub.errors import ConfigError, StateError
from mefpub.formats.names import MEF_PREFIX, MefName


@dataclass(frozen=True, slots=True)
class SpoolFile:
    folder: Path
    mef: MefName
    size: int
    mtime_ns: int

    def __hash__(self) -> int:
        return hash(self.mef.text)

    @property
    def name(self) -> str:
        return self.mef.text

    @property
    def path(self) -> Path:
        return self.folder / self.mef.text

    def matches(self, status: os.stat_result) -> bool:
        return (status.st_size, status.st_mtime_ns) == (self.size, self.mtime_ns)

    def is_unchanged(self) -> bool:
        try:
            return self.matches(os.stat(f"{self.folder}/{self.mef.text}"))
        except OSError:
            return False


def require_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise ConfigError(f"{folder}: the spool directory does not exist; create or mount it")
    return folder


def list_spool(
    folder: Path, *, only: Iterable[str] | None = None, unusable: Callable[[str, str], None] | None = None
) -> Iterator[SpoolFile]:
    """The MEFs in a folder, or those of them named in `only`, in no order.

    `unusable` hears of each file that is meant to be a MEF and cannot be taken for one, with the cause.
    """
    for name in _names(folder) if only is None else only:
        if not (name.startswith(MEF_PREFIX) and name.endswith(".gz")):
            continue
        cause = "the name is not mef_<time>_<minGtc>_<maxGtc>.xml.gz with minGtc <= maxGtc; rename the file"
        if mef := MefName.parse(name):
            path = f"{folder}/{name}"
            try:
                status = os.stat(path)
            except OSError as error:
                if not os.path.lexists(path):
                    continue
                cause = f"cannot be read: {error.strerror}"
            else:
                if abs(status.st_mtime_ns) >= 2**63:
                    # The ledger's integers end in the year 2262.
                    cause = "its mtime is centuries away; correct it with touch"
                elif stat.S_ISREG(status.st_mode):
                    yield SpoolFile(folder, mef, status.st_size, status.st_mtime_ns)
                    continue
                else:
                    cause = "is not a regular file"
        if unusable:
            unusable(name, cause)


def other_names(folder: Path) -> Iterator[str]:
    """What `list_spool` passes over in silence, but for hidden files."""
    for name in _names(folder):
        if not (name.startswith(".") or (name.startswith(MEF_PREFIX) and name.endswith(".gz"))):
            yield name


def _names(folder: Path) -> Iterator[str]:
    try:
        with os.scandir(folder) as entries:
            yield from (entry.name for entry in entries)
    except OSError as error:
        raise StateError(f"{folder}: cannot list the spool: {error.strerror}") from None
