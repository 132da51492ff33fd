"""What `generate` has consumed. Losing this would bill customers twice, so it is kept in two places."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.fingerprints import Fingerprint
from mefpub.system import disk
from mefpub.system.locks import local_lock
from mefpub.tree.files import EventFile
from mefpub.tree.locks import own_folder
from mefpub.tree.runs import (
    EVERY_GTC,
)
from mefpub.tree.store import stream_path

_VERSION = 2
_FileName = Annotated[str, msgspec.Meta(pattern=r"^[^/\x00]{3,}$")]


Verdict = Literal["same", "other", "unknown"]
"""Whether an event file has the events that went into MEFs."""


class Invalid(msgspec.Struct, frozen=True):
    """Invalid transactions. They are not read again until `basis` changes."""

    basis: str = ""
    gtcs: tuple[GtcRange, ...] = ()
    causes: dict[int, str] = {}


class Pause(msgspec.Struct, frozen=True):
    """What the last run left undone. While the same work is pending, nothing is read before `until`."""

    work: str
    until: float
    waiting: GtcRange | None
    since: float
    findings: tuple[Finding, ...]


class KnownStart(msgspec.Struct, frozen=True):
    """The first bytes of an open file, which agree with what was billed and need no comparing again."""

    gtcs: GtcRange
    size: int
    crc: int


class Consumption(msgspec.Struct, frozen=True):
    version: int = _VERSION
    consumed: tuple[GtcRange, ...] = ()
    committing: dict[_FileName, _FileName] = {}
    """Each hidden file in the spool with the MEF name that it is about to get. Its GTCs are consumed."""
    pause: Pause | None = None
    fingerprints: tuple[Fingerprint, ...] = ()
    verdicts: dict[str, Verdict] = {}
    """For each event file with consumed GTCs, by `file_key`."""
    billed: tuple[GtcRange, ...] = ()
    """The consumed GTCs that another instance put into MEFs."""
    invalid: Invalid = msgspec.field(default=Invalid(), name="held")
    findings: tuple[Finding, ...] = ()
    """Those of the last run."""
    accepted: tuple[str, ...] = ()
    """The archive's files that `stream same-sequence` took for repeats. `generate` does not list them."""
    known_starts: tuple[KnownStart, ...] = ()


class _Versioned(msgspec.Struct):
    version: int


def file_key(file: EventFile) -> str:
    """Stays the same through the renames of a file's lifecycle, and changes if it is written anew."""
    return f"{file.gtcs} {file.size} {file.mtime}"


def state_files(config: Config) -> tuple[Path, Path]:
    """The state in the state directory, and its copy in the tree, which is one for each spool."""
    spool = hashlib.sha256(os.fsencode(os.path.realpath(config.require_spool()))).hexdigest()[:16]
    assert config.state_folder is not None
    return config.state_folder / "generate.json", own_folder(stream_path(config)) / f"generate-{spool}.json"


def state_lock(file: Path) -> AbstractContextManager[None]:
    return local_lock(file.with_suffix(".lock"), f"{file.parent}: another `mefpub generate` is running")


def copies_in_tree(config: Config) -> list[Path]:
    return list(own_folder(stream_path(config)).glob("generate-*.json"))


def load(paths: Iterable[Path]) -> tuple[Consumption | None, bool]:
    """All that any copy knows, or None if there is none; and whether the copies are all there and alike.

    GTCs are only ever added, so a copy that was lost, damaged or restored from a backup does no harm.
    """
    answers = {path: _read(path) for path in paths}
    copies = [answer for answer in answers.values() if isinstance(answer, Consumption)]
    for path, answer in answers.items():
        if isinstance(answer, ValueError) and not copies:
            raise StateError(
                f"{path}: the state of generate is damaged ({answer}); restore it, or remove it "
                "to have it rebuilt from the spool and the targets"
            )
    if not copies:
        return None, False
    newest = max(copies, key=lambda copy: sum(gtcs.width for gtcs in copy.consumed))
    merged = msgspec.structs.replace(
        newest,
        version=_VERSION,
        consumed=tuple(GtcSet(gtcs for copy in copies for gtcs in copy.consumed)),
        committing={staged: name for copy in copies for staged, name in copy.committing.items()},
    )
    return merged, all(answer == merged for answer in answers.values())


def _read(path: Path) -> Consumption | ValueError | None:
    try:
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=_Versioned).version
        if version > _VERSION:
            raise StateError(f"{path}: has version {version}, from a newer mefpub; run that one")
        return msgspec.json.decode(data, type=Consumption)
    except FileNotFoundError:
        return None
    except ValueError as error:
        return error


def states_in_use(config: Config) -> list[Consumption]:
    """None where `generate` is not in use: it is disabled, or has no spool and never ran on the tree."""
    if not config.generate.enabled or config.stream.path is None:
        return []
    with disk.disk_errors(config.stream.path):
        groups = [state_files(config)] if config.spool.path else [(path,) for path in copies_in_tree(config)]
        return [load(paths)[0] or Consumption() for paths in groups]


def unconsumed_gtcs(config: Config, gtcs: GtcRange = EVERY_GTC) -> tuple[GtcRange, ...]:
    """The parts of a range that `generate` has not put into a MEF, and will once a file has them."""
    lacking = (GtcSet(state.consumed).missing(gtcs) for state in states_in_use(config))
    return tuple(GtcSet(part for parts in lacking for part in parts))
