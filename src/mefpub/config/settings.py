"""Every setting, with its default."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from mefpub.config import delivery
from mefpub.config.bandwidth import TimedLimit, timetable
from mefpub.config.receipts import CsvSettings, first_day
from mefpub.config.schema import Duration, Size, parse_duration, positive, whole
from mefpub.errors import ConfigError, UnsetError
from mefpub.formats.days import zone_named
from mefpub.formats.names import MEF_PREFIX, META_PREFIX, REPORT_PREFIXES
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet

_HOUR = 3600.0
_DERIVED = {"setting": False}
_PLACE = {"place": True}
_OPTIONS = {"options": True}


def _zone(value: object) -> ZoneInfo:
    try:
        return value if isinstance(value, ZoneInfo) else zone_named(str(value))
    except ConfigError:
        raise ValueError("is not a time zone; use a name such as America/Los_Angeles") from None


def _gtc(value: object) -> int:
    if (gtc := whole(value)) > MAX_GTC:
        raise ValueError("is above 2**64, the largest GTC")
    return gtc


def _percent(value: object) -> int:
    match = re.fullmatch(r"([0-9]{1,3}) ?%?", str(value).strip())
    if not match or not 0 < int(match[1]) <= 100:
        raise ValueError('must be a whole percentage from 1 to 100, such as "90%"')
    return int(match[1])


def _offset(value: object) -> float | ZoneInfo:
    text = str(value)
    if not re.match("[-+]?[0-9]", text):
        return _zone(value)
    if isinstance(value, int | float):
        return float(value)
    return parse_duration(text.lstrip("+-")) * (-1 if text.startswith("-") else 1)


def _own_prefix(value: object) -> str:
    text = str(value)
    parts = text.split("/")
    if len(parts) > 2 or not all(re.fullmatch(r"\.?[\w-][\w.-]*", part, re.ASCII) for part in parts):
        raise ValueError('must be a name or a folder and a name, such as "_mefpub" or "tmp/mefpub"')
    if any(part.startswith((MEF_PREFIX, META_PREFIX, *REPORT_PREFIXES)) for part in parts):
        raise ValueError("must not begin like a MEF, a meta file or a report")
    return text


def engine_name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", value, re.ASCII):
        raise ValueError('must be a name of up to 64 letters, digits and ._-, such as "east"')
    return value


def _address(value: object) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", str(value), re.ASCII)
    if not match or not 0 < int(match[1]) < 2**16:
        raise ValueError('must be an address and a port, such as "127.0.0.1:9464" or "[::]:9464"')
    return str(value)


Zone = Annotated[ZoneInfo, _zone]
EngineName = Annotated[str, engine_name]
Gtc = Annotated[int, _gtc]
Count = Annotated[int, whole, positive]
Percent = Annotated[int, _percent]
Period = Annotated[Duration, positive]


@dataclass(frozen=True, kw_only=True)
class Accepted:
    """GTCs in which a gap or an overlap is known and is no finding."""

    min_gtc: Gtc
    max_gtc: Gtc
    reason: str = ""
    engine: EngineName | None = None

    def __post_init__(self) -> None:
        if self.min_gtc > self.max_gtc:
            raise ValueError("min_gtc is above max_gtc")

    @property
    def gtcs(self) -> GtcRange:
        return GtcRange(self.min_gtc, self.max_gtc)


@dataclass(frozen=True, kw_only=True)
class TargetSettings:
    url: str = field(repr=False, metadata=_PLACE)
    drained: bool = False
    meta_retention: Duration = 14 * 24 * _HOUR
    max_clock_skew: Duration = 120.0
    reconcile_every: Duration = 900.0
    timeout: Period = 60.0
    retries: Annotated[int, whole] = 3
    lease: Period = 60.0
    staging_grace: Duration = _HOUR
    staging_prefix: Annotated[str, _own_prefix] = ".mefpub"
    mtime_offset: Annotated[float | ZoneInfo, _offset] = 0.0
    batch_size: Count = 1000
    duplicates: Literal["hold", "send"] = "hold"
    start_gtc: Gtc | None = None
    accepted: tuple[Accepted, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, metadata=_OPTIONS)
    atomic_rename: bool | None = None
    put_once: bool | None = None
    complete_history: bool = False
    file_mode: Annotated[int, delivery.file_mode] | None = None
    folders: Annotated[str, delivery.folders] | None = None
    done_file: Annotated[str, delivery.done_file] | None = None
    encrypt_to: tuple[Path, ...] = ()
    sign_with: Path | None = None
    control: str | None = field(default=None, repr=False, metadata=_PLACE)
    control_options: Mapping[str, Any] = field(default_factory=dict, repr=False, metadata=_OPTIONS)
    upload: Literal["staged", "direct"] = "staged"
    bandwidth: Annotated[tuple[TimedLimit, ...], timetable] = ()
    receipts: str | None = field(default=None, repr=False, metadata=_PLACE)
    receipts_options: Mapping[str, Any] = field(default_factory=dict, repr=False, metadata=_OPTIONS)
    receipt_within: Period | None = None
    receipts_csv: CsvSettings = field(default_factory=CsvSettings)
    receipts_every: Period = 30.0
    receipts_remove: bool = False
    receipts_shared: bool = False
    receipts_since: Annotated[date, first_day] | None = None
    keep_until_receipt: bool = False
    overlaps: Literal["send", "hold", "trim"] = "send"
    engines: tuple[EngineName, ...] | None = None
    connections: Count = 4
    max_disk_use: Percent = 85
    ledger_retention: Period = 90 * 24 * _HOUR

    def __post_init__(self) -> None:
        if self.control == "":
            raise ValueError("control is empty; name a path or URL, or remove the setting")
        if self.control_options and self.control is None:
            raise ValueError("control_options is set without control")
        if self.receipts == "":
            raise ValueError("receipts is empty; name a path or URL, or remove the setting")
        if self.receipts is None and (self.receipts_options or self.receipts_remove):
            raise ValueError("receipts_options and receipts_remove need a folder in receipts")
        own = self.staging_prefix.partition("/")[0]
        if any(pattern and pattern.startswith(own) for pattern in (self.folders, self.done_file)):
            raise ValueError("folders and done_file must not begin like staging_prefix")

    @property
    def encrypts(self) -> bool:
        return bool(self.encrypt_to or self.sign_with)

    @property
    def expects_receipts(self) -> bool:
        return bool(self.receipts or self.receipt_within or self.keep_until_receipt)

    @property
    def excused(self) -> GtcSet:
        """The GTCs that this target is not expected to have."""
        before_start = [GtcRange(0, self.start_gtc - 1)] if self.start_gtc else []
        return GtcSet([*before_start, *(accepted.gtcs for accepted in self.accepted)])


@dataclass(frozen=True, kw_only=True)
class SpoolSettings:
    path: Path | None = None
    delay: Duration = 0.0
    keep: Duration | None = None
    expect_every: Period | None = None
    max_disk_use: Percent = 85


@dataclass(frozen=True, kw_only=True)
class EventSettings:
    format: str = "auto"
    element: str = "MtxEventRecordData"
    id: str | None = None


@dataclass(frozen=True, kw_only=True)
class SealSettings:
    key: Path | None = None


@dataclass(frozen=True, kw_only=True)
class StreamSettings:
    path: Path | None = None
    archive: str | None = field(default=None, repr=False, metadata=_PLACE)
    archive_options: Mapping[str, Any] = field(default_factory=dict, repr=False, metadata=_OPTIONS)
    gtcs_per_file: Count = 1_000_000
    files_per_dir: Count = 500
    retention: Duration = 24 * _HOUR
    fill_from: tuple[str, ...] = field(default=(), repr=False, metadata=_PLACE)
    fill_options: Mapping[str, Any] = field(default_factory=dict, repr=False, metadata=_OPTIONS)
    max_fill: Annotated[int, whole] = 100_000
    layout: str = "jsonl"
    compress: bool = True
    reorder_window: Annotated[int, whole] = 10_000
    reorder_wait: Duration = 2.0


@dataclass(frozen=True, kw_only=True)
class GenerateSettings:
    enabled: bool = True
    max_events: Count = 500_000
    max_size: Annotated[Size, positive] = 100_000_000
    max_age: Duration = 30.0


@dataclass(frozen=True, kw_only=True)
class ServiceSettings:
    listen: Annotated[str, _address] | None = None
    metrics_file: Path | None = None
    watch: bool = True
    poll: Period = 0.25
    rescan: Period = 60.0
    audit_every: Duration = _HOUR


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    spool: SpoolSettings = SpoolSettings()
    stream: StreamSettings = field(default_factory=StreamSettings)
    generate: GenerateSettings = GenerateSettings()
    events: EventSettings = EventSettings()
    state: Path | None = None
    start_gtc: Mapping[str, Gtc] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings as `mefpub.toml` gives them: of one engine or, with `engines`, of a site."""

    timezone: Zone | None = None
    state: Path | None = None
    spool: SpoolSettings = SpoolSettings()
    events: EventSettings = EventSettings()
    targets: Mapping[str, TargetSettings] = field(default_factory=dict)
    stream: StreamSettings = field(default_factory=StreamSettings)
    generate: GenerateSettings = GenerateSettings()
    service: ServiceSettings = ServiceSettings()
    folder: Path = field(default_factory=Path.cwd, metadata=_DERIVED)
    """Where relative paths start."""
    engine: EngineName | None = None
    seal: SealSettings = SealSettings()
    engines: Mapping[str, EngineSettings] = field(default_factory=dict)
    is_of_site: bool = field(default=False, metadata=_DERIVED)
    """Whether these are the settings of one of a site's `engines`."""

    def for_engine(self, name: str) -> "Config":
        from mefpub.config.engines import engine_config

        return engine_config(self, name)

    def each_engine(self) -> "list[Config]":
        """Without `engines`, only this."""
        return [self.for_engine(name) for name in self.engines] or [self]

    @property
    def engine_label(self) -> str | None:
        """The engine's name where output must tell it from the others of its site."""
        return self.engine if self.is_of_site else None

    def require_one_engine(self) -> None:
        if self.engines:
            raise ConfigError(
                f"this is for one engine, and the configuration has {', '.join(self.engines)}; "
                "choose with --engine NAME, or in Python with config.for_engine(NAME)"
            )

    @property
    def state_folder(self) -> Path | None:
        if self.engines:
            return None
        return self.state or (self.spool.path / ".mefpub" if self.spool.path else None)

    def require_spool(self) -> Path:
        self.require_one_engine()
        if self.spool.path is None:
            raise UnsetError("no spool is set; set path under [spool], or give `publish` its --spool DIR")
        return self.spool.path
