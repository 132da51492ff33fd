"""What a seal states, and its JSON. Each file's SHA-256 has a line of its own, so that `sed` can read it."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime
from typing import Any, Literal, NamedTuple, TypeVar

from mefpub.errors import DamagedFileError
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.seal.names import SealName

VERSION = 1
# A MEF takes about 230 bytes, so this is a day of two million.
MAX_SEAL_BYTES = 512 * 1024 * 1024
_SHA256 = re.compile("[0-9a-f]{64}")

Value = TypeVar("Value")


class FileDigest(NamedTuple):
    sha256: str
    file: str


class SealedMef(NamedTuple):
    sha256: str | None
    """Of the file as it lies on the target. None if it had gone, and nothing else knew it."""
    file: str
    """Its path, with any folder and `.gpg`."""
    name: str
    events: int | None
    size: int | None = None
    source: str | None = None
    """Where the digest is from: `ledger`, `target` or `spool`."""
    plain_sha256: str | None = None
    """Of an encrypted MEF's content."""


@dataclass(frozen=True)
class Irregularity:
    """A gap or an overlap. `reason` begins with `accepted`, `trimmed`, a MEF's state, or `unexplained`."""

    min_gtc: int
    max_gtc: int
    reason: str
    files: tuple[str, ...] = ()

    @property
    def gtcs(self) -> GtcRange:
        return GtcRange(self.min_gtc, self.max_gtc)


@dataclass(frozen=True)
class Amendment:
    """An operator's word that a seal replaces what the day's earlier ones state."""

    kind: Literal["accepted", "restored"]
    by: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Seal:
    name: SealName
    serial: int
    """Its place in the chain, from 1."""
    engine: str | None
    target: str
    zone: str
    made: float
    drained: bool
    previous: FileDigest | None
    first_day: date
    """The earliest day that the chain has sealed so far."""
    covered: tuple[GtcRange, ...]
    """The GTCs of all reports so far, so that the next seal need read no other."""
    report: FileDigest | None
    """None on a day without MEFs."""
    gaps: tuple[Irregularity, ...]
    overlaps: tuple[Irregularity, ...]
    amendment: Amendment | None
    resent: tuple[str, ...]
    """MEFs that were sent again as other bytes since the day's last seal."""
    mefs: tuple[SealedMef, ...]

    @property
    def counts(self) -> dict[str, int | None]:
        return {mef.name: mef.events for mef in self.mefs}

    @property
    def is_accepted(self) -> bool:
        return self.amendment is not None and self.amendment.kind == "accepted"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def gtcs_of(name: str) -> GtcRange:
    """Of a name that has been parsed before."""
    mef = MefName.parse(name)
    assert mef
    return mef.gtcs


def write_seal(seal: Seal) -> bytes:
    fields: dict[str, Any] = {
        "version": VERSION,
        "name": str(seal.name),
        "serial": seal.serial,
        "engine": seal.engine,
        "target": seal.target,
        "day": seal.name.day.isoformat(),
        "zone": seal.zone,
        "made": datetime.fromtimestamp(seal.made, UTC).isoformat(timespec="milliseconds"),
        "drained": seal.drained,
        "first_day": seal.first_day.isoformat(),
        "previous": seal.previous and seal.previous._asdict(),
        "report": seal.report and seal.report._asdict(),
        "totals": {
            "mefs": len(seal.mefs),
            "events": sum(mef.events or 0 for mef in seal.mefs),
            "bytes": sum(mef.size or 0 for mef in seal.mefs),
            "without_count": sum(mef.events is None for mef in seal.mefs),
            "without_sha256": sum(mef.sha256 is None for mef in seal.mefs),
        },
        "amendment": seal.amendment and asdict(seal.amendment),
        "gtcs": [asdict(run) for run in GtcSet(gtcs_of(mef.name) for mef in seal.mefs)],
        "covered": [asdict(run) for run in seal.covered],
        "gaps": [asdict(gap) for gap in seal.gaps],
        "overlaps": [asdict(overlap) for overlap in seal.overlaps],
        "resent": list(seal.resent),
        "mefs": map(_mef_fields, seal.mefs),
    }
    lines = ",\n".join(f'"{key}": {_text(value)}' for key, value in fields.items())
    return f"{{\n{lines}\n}}\n".encode()


def _mef_fields(mef: SealedMef) -> dict[str, object]:
    fields = mef._asdict()
    if mef.plain_sha256 is None:
        del fields["plain_sha256"]
    return fields


def _text(value: object) -> str:
    if not isinstance(value, list | map):
        return json.dumps(value)
    items = ",\n".join(f"  {json.dumps(each)}" for each in value)
    return f"[\n{items}\n]" if items else "[]"


def read_seal(name: SealName, data: bytes) -> Seal:
    """Raises `DamagedFileError`, with the cause alone."""
    try:
        fields = json.loads(data)
        if (version := _of(int, fields["version"])) > VERSION:
            raise DamagedFileError(f"it has version {version}, which needs a newer mefpub")
        if fields["name"] != str(name):
            raise DamagedFileError("it is another seal, under this one's name")
        return _seal(name, fields)
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        raise DamagedFileError("it is cut short, or is no seal") from None


def _seal(name: SealName, fields: dict[str, Any]) -> Seal:
    previous, report, amendment = fields["previous"], fields["report"], fields["amendment"]
    if previous is not None and not SealName.parse(previous["file"]):
        raise ValueError
    return Seal(
        name=name,
        serial=_of(int, fields["serial"]),
        engine=_maybe(str, fields["engine"]),
        target=_of(str, fields["target"]),
        zone=_of(str, fields["zone"]),
        made=datetime.fromisoformat(fields["made"]).timestamp(),
        drained=_of(bool, fields["drained"]),
        previous=None if previous is None else _file_digest(previous),
        first_day=date.fromisoformat(fields["first_day"]),
        covered=tuple(map(_range, fields["covered"])),
        report=None if report is None else _file_digest(report),
        gaps=tuple(map(_irregularity, fields["gaps"])),
        overlaps=tuple(map(_irregularity, fields["overlaps"])),
        amendment=None if amendment is None else _amendment(amendment),
        resent=tuple(_of(str, each) for each in fields["resent"]),
        mefs=tuple(map(_mef, fields["mefs"])),
    )


def _of(kind: type[Value], value: object) -> Value:
    if not isinstance(value, kind):
        raise TypeError
    return value


def _maybe(kind: type[Value], value: object) -> Value | None:
    return None if value is None else _of(kind, value)


def _digest(value: Any) -> str:
    if not _SHA256.fullmatch(value):
        raise ValueError
    return str(value)


def _file_digest(fields: dict[str, Any]) -> FileDigest:
    return FileDigest(_digest(fields["sha256"]), _of(str, fields["file"]))


def _range(fields: dict[str, Any]) -> GtcRange:
    return GtcRange(_of(int, fields["min_gtc"]), _of(int, fields["max_gtc"]))


def _irregularity(fields: dict[str, Any]) -> Irregularity:
    gtcs, files = _range(fields), tuple(_of(str, each) for each in fields["files"])
    return Irregularity(gtcs.min_gtc, gtcs.max_gtc, _of(str, fields["reason"]), files)


def _amendment(fields: dict[str, Any]) -> Amendment:
    if fields["kind"] not in ("accepted", "restored"):
        raise ValueError
    return Amendment(fields["kind"], _of(str, fields["by"]), _of(str, fields["reason"]))


def _mef(fields: dict[str, Any]) -> SealedMef:
    name, file, digest, size = fields["name"], _of(str, fields["file"]), fields["sha256"], fields["size"]
    is_inside = file.isascii() and file.isprintable() and ".." not in file.split("/")
    if not (MefName.parse(name) and is_inside and 0 <= (size or 0) < 2**63):
        raise ValueError
    return SealedMef(
        None if digest is None else _digest(digest),
        file,
        name,
        _maybe(int, fields["events"]),
        _maybe(int, size),
        _maybe(str, fields["source"]),
        _maybe(str, fields.get("plain_sha256")),
    )
