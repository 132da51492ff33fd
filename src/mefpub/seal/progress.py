"""How far a publisher has sealed, in a file beside its ledger. A lost one is made again from the target."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, field
from datetime import date
from itertools import starmap
from pathlib import Path
from typing import Any

from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange
from mefpub.ledger.state import StateFolder
from mefpub.seal.chain import Head
from mefpub.seal.names import SealName
from mefpub.storage.target import Target
from mefpub.system.disk import replace_file

log = logging.getLogger(__name__)

_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Progress:
    target_id: str | None = None
    zone: str | None = None
    head: Head | None = None
    """It also shows that the newest seal has been removed, which the target alone cannot."""
    listing: str = ""
    """A digest of the seals' names. While they are the same, so is the head."""
    last_sealed: date | None = None
    first_unsealed: date | None = None
    """The day that is to be sealed next, which may be today."""
    checked: Mapping[str, str] = field(default_factory=dict)
    """By day, the seal, and the size and mtime of the report, that were last found to agree."""
    checked_at: float = 0.0
    """MEFs that were sent again before this time are sealed."""
    key_stamp: str = ""
    key_expires: float | None = None
    key_problem: str | None = None
    findings: tuple[Finding, ...] = ()


def progress_file(state: StateFolder, target: Target) -> Path:
    return state.index(target).with_suffix(".seals")


def key_stamp(key: Path) -> str:
    """It changes with the key's file."""
    try:
        status = key.stat()
    except OSError as error:
        return f"{key} {error.strerror}"
    return f"{key} {status.st_size} {status.st_mtime_ns}"


def load_progress(file: Path | None) -> Progress:
    try:
        fields = json.loads(file.read_bytes()) if file else {}
        return _progress(fields) if fields.pop("version", None) == _VERSION else Progress()
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return Progress()


def save_progress(file: Path | None, progress: Progress) -> None:
    if file is None:
        return
    fields = {"version": _VERSION, **asdict(progress), "findings": list(map(astuple, progress.findings))}
    if progress.head:
        fields["head"]["name"] = str(progress.head.name)
    try:
        replace_file(file, json.dumps(fields, default=str).encode())
    except OSError as error:
        log.warning("%s: cannot note what is sealed: %s; `status` is out of date", file, error.strerror)


def _progress(fields: dict[str, Any]) -> Progress:
    if head := fields["head"]:
        if not (name := SealName.parse(head["name"])):
            raise ValueError
        covered = tuple(GtcRange(**run) for run in head["covered"])
        fields["head"] = Head(
            name, head["serial"], head["sha256"], date.fromisoformat(head["first_day"]), covered
        )
    for key in ("last_sealed", "first_unsealed"):
        fields[key] = fields[key] and date.fromisoformat(fields[key])
    fields["findings"] = tuple(starmap(Finding, fields["findings"]))
    return Progress(**fields)
