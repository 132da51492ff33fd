"""What `generate` has consumed. Losing this would bill customers twice, so it is kept in two places."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from mefpub.backend import Content, FileInfo
from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Entry, read_lines
from mefpub.formats.names import MEF_PREFIX, MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.report.reading import list_reports, read_lists
from mefpub.stream import disk
from mefpub.stream.records import EVERY_GTC
from mefpub.stream.rotation import own_folder
from mefpub.stream.trees import stream_path
from mefpub.target.connection import Target

_VERSION = 1
_FileName = Annotated[str, msgspec.Meta(pattern=r"^[^/\x00]{3,}$")]


class Pause(msgspec.Struct, frozen=True):
    """What the last run left undone. While the same work is pending, nothing is read before `until`."""

    work: str
    until: float
    waiting: GtcRange | None
    since: float
    findings: tuple[Finding, ...]


class Consumption(msgspec.Struct, frozen=True):
    version: int = _VERSION
    consumed: tuple[GtcRange, ...] = ()
    committing: dict[_FileName, _FileName] = {}
    """Each hidden file in the spool with the MEF name that it is about to get. Its GTCs are consumed."""
    pause: Pause | None = None


class _Versioned(msgspec.Struct):
    version: int


def state_files(config: Config) -> tuple[Path, Path]:
    """The state in the state directory, and its copy in the tree, which is one for each spool."""
    spool = hashlib.sha256(os.fsencode(os.path.realpath(config.require_spool()))).hexdigest()[:16]
    assert config.state_folder is not None
    return config.state_folder / "generate.json", own_folder(stream_path(config)) / f"generate-{spool}.json"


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
    merged = Consumption(
        consumed=tuple(GtcSet(gtcs for copy in copies for gtcs in copy.consumed)),
        committing={staged: name for copy in copies for staged, name in copy.committing.items()},
        pause=copies[0].pause,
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


def save(paths: Iterable[Path], state: Consumption) -> None:
    for path in paths:
        disk.replace_file(path, msgspec.json.encode(state) + b"\n")


def unconsumed_gtcs(config: Config, gtcs: GtcRange = EVERY_GTC) -> tuple[GtcRange, ...]:
    """The parts of a range that `generate` has not put into a MEF, and will once a closed file has them.

    There are none where `generate` is not in use: it is disabled, or has no spool and never ran on the tree.
    """
    if not config.generate.enabled or config.stream.path is None:
        return ()
    with disk.disk_errors(config.stream.path):
        if config.spool.path:
            states = [load(state_files(config))[0]]
        else:
            states = [load([path])[0] for path in copies_in_tree(config)]
    lacking = (GtcSet(state.consumed if state else ()).missing(gtcs) for state in states)
    return tuple(GtcSet(part for parts in lacking for part in parts))


def in_spool(spool: Path) -> list[GtcRange]:
    names = map(MefName.parse, os.listdir(spool) if spool.is_dir() else ())
    return [name.gtcs for name in names if name]


def on_target(target: Target) -> GtcSet:
    """The GTCs of the MEFs that a target holds or has reported."""

    def present(files: Iterator[FileInfo]) -> GtcSet:
        return GtcSet(name.gtcs for file in files if (name := MefName.parse(file.name)))

    found = target.scan(present, prefixes=(MEF_PREFIX,), brief=(MEF_PREFIX,))
    for file, answer in read_lists(target, [file for _, file in list_reports(target)]):
        if isinstance(answer, Content):
            for line in read_lines(answer.data):
                if isinstance(line, Entry):
                    found.add(line.mef.gtcs)
        elif answer:
            raise target.failure(f"read {file.name}", answer)
    return found
