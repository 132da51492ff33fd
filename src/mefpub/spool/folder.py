"""The folder in which MEFs wait."""

import os
import shlex
import stat
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse
from operator import attrgetter
from pathlib import Path

from mefpub.errors import ConfigError, StateError
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MEF_PREFIX, MefName

Finished = Callable[[list[str]], Container[tuple[str, int | None, int | None]]]
"""From names to the name, size and mtime of those that need nothing more."""

LARGE_SPOOL = 2000
"""From this many files on, those that need nothing are not looked at in each pass."""
MOST_REMEMBERED = 500_000
"""The names of so many take 60 MB. Any more are looked at each time."""
_GROUP = 20_000
# A file server's clock may be this many seconds ahead of ours without a word being said.
_SKEW_ALLOWED = 300.0
_MISNAMED = "the name is not mef_<time>_<minGtc>_<maxGtc>.xml.gz with minGtc <= maxGtc; rename the file"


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

    @property
    def made_at(self) -> float:
        """The earlier of the time in its name and its mtime."""
        return min(self.mef.time, self.mtime_ns / 1e9)

    def matches(self, status: os.stat_result) -> bool:
        return (status.st_size, status.st_mtime_ns) == (self.size, self.mtime_ns)

    def is_unchanged(self) -> bool:
        try:
            return self.matches(os.stat(f"{self.folder}/{self.mef.text}"))
        except OSError:
            return False


def due_at(file: SpoolFile, delay: float, now: float) -> float:
    """When the file may be sent, in seconds since the epoch."""
    written = written_at(file, now)
    return written + delay if delay else min(written, now)


def written_at(file: SpoolFile, now: float) -> float:
    """Its mtime or, if that is far ahead, its ctime, which each write sets and no program can choose."""
    mtime = file.mtime_ns / 1e9
    if mtime > now + _SKEW_ALLOWED:
        with suppress(OSError):
            return min(mtime, os.stat(file.path).st_ctime)
    return mtime


def future_finding(file: SpoolFile, delay: float, now: float, target: str) -> Finding | None:
    """For a file that was stamped by a clock so far ahead that nothing shows whether it is still written."""
    if not delay or written_at(file, now) <= now + _SKEW_ALLOWED:
        return None
    message = (
        "it is dated in the future, so spool.delay holds it back; set the clocks of this machine and of "
        f"the spool's server by NTP, and run `touch {shlex.quote(str(file.path))}`"
    )
    return Finding("future-file", message, file.name, target)


def require_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise ConfigError(f"{folder}: the spool directory does not exist; create or mount it")
    return folder


def list_spool(
    folder: Path,
    *,
    only: Iterable[str] | None = None,
    finished: Finished | None = None,
    on_finished: Callable[[list[str]], None] | None = None,
    seen: Mapping[str, SpoolFile] | None = None,
    unusable: Callable[[str, str], None] | None = None,
) -> Iterator[SpoolFile]:
    """The MEFs in a folder, or those of them named in `only`, in no order.

    `finished` picks files to leave out, which is far cheaper here than later, and `on_finished` hears
    of them. Those that were `seen` are not looked at again. `unusable` hears of each file that is meant to
    be a MEF and cannot be taken for one, with the cause.
    """
    base = f"{folder}/"
    for names in in_groups(filter(_is_meant_as_mef, _names(folder) if only is None else only), _GROUP):
        # In the order of the ledger's index, of which each page is then read once.
        names.sort()
        left_out, skipped = finished(names) if finished else (), []
        for name in names:
            if seen and name in seen:
                yield seen[name]
                continue
            try:
                status = os.stat(base + name)
            except OSError as error:
                if unusable and os.path.lexists(base + name):
                    unusable(name, f"cannot be read: {error.strerror}" if MefName.parse(name) else _MISNAMED)
                continue
            if (name, status.st_size, status.st_mtime_ns) in left_out:
                skipped.append(name)
                continue
            mef = MefName.parse(name)
            if mef and not (cause := _fault(status)):
                yield SpoolFile(folder, mef, status.st_size, status.st_mtime_ns)
            elif unusable:
                unusable(name, cause if mef else _MISNAMED)
        if on_finished:
            on_finished(skipped)


def _fault(status: os.stat_result) -> str:
    if abs(status.st_mtime_ns) >= 2**63:
        # The ledger's integers end in the year 2262.
        return "its mtime is centuries away; correct it with touch"
    return "" if stat.S_ISREG(status.st_mode) else "is not a regular file"


def mef_names(folder: Path, but: Container[str] = ()) -> Iterator[str]:
    return filter(_is_meant_as_mef, filterfalse(but.__contains__, _names(folder)))


def other_names(folder: Path) -> Iterator[str]:
    """What `list_spool` passes over in silence, but for hidden files."""
    for name in _names(folder):
        if not (name.startswith(".") or _is_meant_as_mef(name)):
            yield name


def _is_meant_as_mef(name: str) -> bool:
    return name.startswith(MEF_PREFIX) and name.endswith(".gz")


def _names(folder: Path) -> Iterator[str]:
    try:
        with os.scandir(folder) as entries:
            yield from map(attrgetter("name"), entries)
    except OSError as error:
        raise StateError(f"{folder}: cannot list the spool: {error.strerror}") from None
