"""What the lease file says, and how to find it."""

import functools
import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from mefpub.backend import Content, PermanentError, TooLargeError
from mefpub.config.schema import build
from mefpub.errors import ConfigError, TargetError
from mefpub.formats.calendar import FormerZone
from mefpub.formats.days import zone_named
from mefpub.formats.limits import MAX_LEASE_BYTES
from mefpub.formats.placement import Placement
from mefpub.storage.small_files import moved_aside, replaces_in_one_step
from mefpub.storage.target import Target
from mefpub.system.clock import machine_zone

FORMAT = 2
_SINCE_FORMAT_2 = ("engine", "drained", "placements", "done_since", "mefs_at")


@dataclass(frozen=True)
class LedgerMark:
    """Which ledger last published here, and how far it had got."""

    id: str
    counter: int
    token: str
    """New with each step of the counter, so that a restored ledger cannot reach the same mark again."""


@dataclass(frozen=True)
class Owner:
    session: str
    host: str
    seconds: int
    has_ledger: bool


@dataclass(frozen=True, kw_only=True)
class LeaseRecord:
    format: Literal[1, 2] = 1
    target_id: str
    serial: int
    """Rises with each write."""
    zone: str
    former_zones: tuple[FormerZone, ...] = ()
    ledger: LedgerMark | None = None
    holder: Owner | None = None
    unfinished: bool = False
    """A pass ended early, and the ledger's next one must look for what it left."""
    engine: str | None = None
    drained: bool = False
    """Its publishers keep the journal and the rules for a drained target, whatever their settings."""
    placements: tuple[Placement, ...] = ()
    done_since: int = 0
    mefs_at: str | None = None
    """The target's URL, if this lease lies in its `control` place."""

    def encode(self) -> bytes:
        """As format 1 where that says it all, so that an older release can still take over."""
        later = {key: value for key in _SINCE_FORMAT_2 if (value := getattr(self, key))}
        fields = {key: value for key, value in vars(self).items() if key not in _SINCE_FORMAT_2}
        fields |= later | {"format": FORMAT if later else 1}
        return json.dumps(fields, default=vars).encode() + b"\n"


@dataclass(frozen=True)
class FoundLease:
    name: str
    """The lease's own name, or the one that it has while moved aside."""
    content: Content
    record: LeaseRecord | None
    """None if the file is damaged."""


def read_lease(target: Target) -> FoundLease | None:
    """The lease, even one whose replacement is under way or was interrupted."""
    target, name = target.control, target.layout.lease
    if found := _read(target, name):
        return found
    if replaces_in_one_step(target):
        return None
    copies = filter(None, (_read(target, aside) for aside in moved_aside(target, name)))
    newest = max(copies, key=lambda each: each.record.serial if each.record else 0, default=None)
    return _read(target, name) or newest


def require_engine(target: Target, record: LeaseRecord | None, engine: str | None) -> None:
    """A target has one sequence of GTCs. One without a name takes the first that it meets."""
    if record and record.engine not in (None, engine):
        ours = f"not of {engine!r}" if engine else "and no `engine` is set here"
        raise ConfigError(
            f"{target.name}: it has the GTCs of the engine {record.engine!r}, {ours}; give each engine a "
            f'target of its own. If this is that engine, set engine = "{record.engine}", or have the target '
            f"forget the name with `mefpub report --adopt {shlex.quote(target.name)}`"
        )


def lease_in_folder(folder: Path, target: Target) -> LeaseRecord | None:
    """What a folder on this machine has under the name of the target's lease."""
    try:
        with (folder / target.layout.lease).open("rb") as stream:
            return _decode(stream.read(MAX_LEASE_BYTES))
    except (OSError, TargetError):
        return None


def target_zone(target: Target) -> ZoneInfo:
    """The zone that was asked for, else the one that the target records, else the machine's."""
    if target.timezone:
        return target.timezone
    found = read_lease(target)
    return zone_named(found.record.zone) if found and found.record else machine_zone()


def _read(target: Target, name: str) -> FoundLease | None:
    return as_lease(target, name, target.read([name], MAX_LEASE_BYTES)[0])


def as_lease(target: Target, name: str, content: Content | PermanentError | None) -> FoundLease | None:
    if isinstance(content, TooLargeError):
        content = Content(b"")
    if isinstance(content, Exception):
        raise target.connection.failure(f"read {name}", content)
    if content is None:
        return None
    try:
        return FoundLease(name, content, _decode(content.data))
    except TargetError as error:
        raise TargetError(f"{target.name}: {name} {error}") from None


# A pass reads the same bytes several times.
@functools.lru_cache(maxsize=16)
def _decode(data: bytes) -> LeaseRecord | None:
    try:
        table = json.loads(data)
        if isinstance(table, dict) and isinstance(table.get("format"), int) and table["format"] > FORMAT:
            raise TargetError("was written by a newer mefpub; upgrade this one")
        return build(LeaseRecord, table)
    except (ValueError, RecursionError, ConfigError):
        return None
