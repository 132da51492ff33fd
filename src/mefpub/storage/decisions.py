"""Operators' decisions and what came of them, as files that lie beside the lease and outlive any ledger."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from mefpub.errors import TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_batches
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.names import MefName
from mefpub.storage.layout import unique
from mefpub.storage.small_files import create_file
from mefpub.storage.target import Target

FORMAT = 1
_KINDS = ("decision-", "outcome-")
_GROUP_FILES, _GROUP_BYTES = 1000, 16 * 1024 * 1024
_LATEST = 2**37


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """A delivered MEF's row in a ledger, as it was."""

    time: float | None
    """When that ledger recorded it. It is the time of the delivery only if the store answered."""
    evidence: str | None
    events: int | None = None
    day: date | None = None
    meta: str | None = None
    path: str | None = None
    sha256: str | None = None
    sent_size: int | None = None
    sent_sha256: str | None = None
    dropped: int | None = None
    resend: str | None = None

    def __post_init__(self) -> None:
        bytes.fromhex(self.sha256 or "")
        bytes.fromhex(self.sent_sha256 or "")
        _require_time(self.time or 0)


@dataclass(frozen=True, kw_only=True)
class Decision:
    format: int = FORMAT
    id: str
    time: float
    serial: int = 0
    """Counts the decisions of one ledger, which orders those of one instant."""
    who: str
    action: str
    """`resend`, `resend --cancel`, or `recover` with its flag."""
    reason: str | None
    selection: str | None = None
    """A resend's selectors, as they were given."""
    accept_rebuilt: bool = False
    mefs: Mapping[str, Delivery | None]
    """Each with its latest delivery, which its row is about to forget. A resend sends them in this order."""

    def __post_init__(self) -> None:
        _require_time(self.time)
        if not all(map(MefName.parse, self.mefs)):
            raise ValueError("names no MEF")


@dataclass(frozen=True)
class Outcome:
    state: Literal["sent", "not sent", "open"]
    """`open`: it is in doubt or in conflict, and so is up to an operator."""
    delivery: Delivery | None = None


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    format: int = FORMAT
    decision: str
    time: float
    mefs: Mapping[str, Outcome]

    def __post_init__(self) -> None:
        _require_time(self.time)


@dataclass(frozen=True)
class _Format:
    format: int


@dataclass
class DecisionLog:
    decisions: dict[str, Decision] = field(default_factory=dict)
    """By id, the oldest first."""
    outcomes: dict[str, dict[str, Outcome]] = field(default_factory=lambda: defaultdict(dict))
    """By the decision's id, and then by MEF."""
    findings: list[Finding] = field(default_factory=list)

    def add(self, record: Decision | Outcomes) -> None:
        if isinstance(record, Decision):
            self.decisions[record.id] = record
            return
        known = self.outcomes[record.decision]
        # A publisher that wakes from a pause may add what is no longer true.
        known.update((n, o) for n, o in record.mefs.items() if n not in known or o.state == "sent")

    def resends(self) -> Iterator[Decision]:
        return (each for each in self.decisions.values() if each.action == "resend")

    def unended(self, decision: Decision) -> list[str]:
        ended = self.outcomes[decision.id]
        return [name for name in decision.mefs if name not in ended]

    def unfinished(self) -> Decision | None:
        return next(filter(self.unended, self.resends()), None)

    def resent(self) -> dict[str, list[Delivery]]:
        """The deliveries that `resend` made."""
        found = defaultdict(list)
        for decision in self.resends():
            for name, outcome in self.outcomes[decision.id].items():
                if outcome.delivery:
                    found[name].append(outcome.delivery)
        return dict(found)


def read_decisions(target: Target) -> DecisionLog:
    place, layout, log = target.control, target.layout, DecisionLog()
    files = place.files(layout.folder, prefixes=tuple(layout.stem + kind for kind in _KINDS))
    records = []
    for group in in_batches(sorted(files, key=lambda file: file.name), _GROUP_FILES, _GROUP_BYTES):
        names = [file.name for file in group]
        for name, data in place.filesystem.cat(
            names, on_error="return", limit=MAX_LIST_BYTES, expand=False
        ).items():
            record = _decode(target, name, data) if isinstance(data, bytes) else str(data)
            if isinstance(record, str):
                message = (
                    f"this record of a decision cannot be read: {record}; make it readable, or restore it; "
                    "if it is moved away, a resend may send its MEFs once more"
                )
                log.findings.append(Finding("unreadable-file", message, name, target.name))
            else:
                records.append(record)
    for record in sorted(records, key=lambda each: (each.time, getattr(each, "serial", 0))):
        log.add(record)
    return log


def write_record(target: Target, record: Decision | Outcomes) -> bool:
    """For the owner of the lease. False if an earlier attempt has written this decision."""
    import msgspec

    kind, key = ("decision", record.id) if isinstance(record, Decision) else ("outcome", unique())
    name = f"{target.layout.prefix}-{kind}-{int(record.time)}-{key}.json"
    data = msgspec.json.encode(record) + b"\n"
    is_there = isinstance(record, Decision) and target.control.stat([name]) != [None]
    return not is_there and create_file(target.control, name, data) is not None


def _decode(target: Target, name: str, data: bytes) -> Decision | Outcomes | str:
    import msgspec

    try:
        if msgspec.json.decode(data, type=_Format).format > FORMAT:
            raise TargetError(f"{target.name}: {name} was written by a newer mefpub; upgrade this one")
        if name.startswith(f"{target.layout.prefix}-decision-"):
            return msgspec.json.decode(data, type=Decision)
        return msgspec.json.decode(data, type=Outcomes)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return str(error)


def _require_time(time: float) -> None:
    if not 0 <= time < _LATEST:
        raise ValueError("is no time")
