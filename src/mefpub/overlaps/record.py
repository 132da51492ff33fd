"""The record on a target of what was dropped from a MEF."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import TYPE_CHECKING

from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.names import MefName
from mefpub.formats.wording import counted

if TYPE_CHECKING:
    from mefpub.storage.filesystem import TargetFileSystem
    from mefpub.storage.layout import Layout

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True)
class Version:
    """A MEF as the engine wrote it, or as it was sent, before any encryption."""

    events: int
    size: int
    sha256: str

    def __post_init__(self) -> None:
        if len(bytes.fromhex(self.sha256)) != 32 or not 0 <= min(self.events, self.size) <= self.size < 2**63:
            raise ValueError("has a digest or a size that no file has")

    @property
    def digest(self) -> bytes:
        return bytes.fromhex(self.sha256)


@dataclass(frozen=True)
class Compared:
    """A delivered MEF that shares GTCs with the trimmed one."""

    name: str
    sha256: str
    dropped: int
    """The events that were dropped because this MEF has them."""


@dataclass(frozen=True, kw_only=True)
class Trim:
    """What was dropped from one MEF, and why. The MEF keeps its name."""

    format: int = FORMAT
    name: str
    original: Version
    sent: Version
    element: str
    id: str | None
    """What events were compared by. None means byte for byte."""
    compared: tuple[Compared, ...]
    positions: tuple[tuple[int, int], ...]
    """The runs of dropped events, counted from 1 in the original."""

    def __post_init__(self) -> None:
        ends = [0, *(end for first, last in self.positions for end in (first, last + 1))]
        if any(low >= high for low, high in pairwise(ends)) or self.dropped < 0:
            raise ValueError("its positions or its counts are out of order")

    @property
    def dropped(self) -> int:
        return self.original.events - self.sent.events

    @property
    def reason(self) -> str:
        others = ", ".join(each.name for each in self.compared if each.dropped or not self.dropped)
        how = f"by {self.id}" if self.id else "byte for byte"
        if not self.dropped:
            return f"{self.name} was sent whole, since none of its events is in {others} (compared {how})"
        return (
            f"{self.name} was trimmed by {self.dropped:,} of its {counted(self.original.events, 'event')}, "
            f"delivered in {others} (compared {how})"
        )

    def describes(self, events: int | None) -> bool:
        """Whether a report's count is the trimmed MEF's. A record is written before its MEF is sent."""
        return events == self.sent.events

    def resolves(self, other: str) -> bool:
        """If no bytes at all were equal, the same events may only have been written differently."""
        is_conclusive = bool(self.id or self.dropped or not self.original.events)
        return is_conclusive and any(each.name == other for each in self.compared)

    def encode(self) -> bytes:
        import msgspec

        return msgspec.json.encode(self) + b"\n"


def resolving(trims: Mapping[str, Trim], counts: Mapping[str, int | None]) -> list[Trim] | None:
    """The trims that resolve an overlap of these reported MEFs, or None if events may have gone twice."""
    valid = [
        trims[name] for name, events in counts.items() if name in trims and trims[name].describes(events)
    ]
    resolved = {frozenset((trim.name, other)) for trim in valid for other in counts if trim.resolves(other)}
    mefs = [mef for name in counts if (mef := MefName.parse(name))]
    # One run of overlapping GTCs can have MEFs that share none with each other.
    pairs = (frozenset((a.text, b.text)) for a, b in combinations(mefs, 2) if a.gtcs.overlaps(b.gtcs))
    if resolved and len(mefs) == len(counts) and all(pair in resolved for pair in pairs):
        return [trim for trim in valid if any(map(trim.resolves, counts))]
    return None


def read_trims(fs: "TargetFileSystem", layout: "Layout", names: Iterable[str]) -> dict[str, Trim]:
    """The records of those of the MEFs that have one. One that cannot be read is logged and left out."""
    trims = {}
    for name, found in look_up_trims(fs, layout, names).items():
        if isinstance(found, Trim):
            trims[name] = found
        else:
            log.warning("%s", found)
    return trims


def list_trims(fs: "TargetFileSystem", layout: "Layout") -> dict[str, Trim]:
    files = fs.scan(layout.folder, prefixes=(f"{layout.stem}trim-",), brief=("",))
    return read_trims(fs, layout, sorted({name for file in files if (name := layout.trimmed_mef(file.name))}))


def look_up_trims(fs: "TargetFileSystem", layout: "Layout", names: Iterable[str]) -> dict[str, Trim | str]:
    """For each of the MEFs that has a record, that record or why it cannot be read."""
    paths = {layout.trim(name): name for name in names}
    answers = fs.cat(list(paths), on_error="return", limit=MAX_LIST_BYTES, expand=False) if paths else {}
    found: dict[str, Trim | str] = {}
    for path, answer in answers.items():
        if not isinstance(answer, FileNotFoundError):
            trim = str(answer) if isinstance(answer, Exception) else _decode(paths[path], answer)
            found[paths[path]] = trim if isinstance(trim, Trim) else f"{path} cannot be read: {trim}"
    return found


def _decode(name: str, data: bytes) -> Trim | str:
    import msgspec

    try:
        if msgspec.json.decode(data, type=dict).get("format") != FORMAT:
            return "it has another format; if a newer mefpub wrote it, upgrade this one"
        trim = msgspec.json.decode(data, type=Trim)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return str(error)
    return trim if trim.name == name else f"it is about {trim.name!r}"
