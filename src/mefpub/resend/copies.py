"""Finds a copy of a delivered MEF in the spool, on another target or in the event files, and checks it."""

import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mefpub.config.settings import Config
from mefpub.errors import MefpubError
from mefpub.events.scan import Scan, ScanFailure
from mefpub.formats.names import MefName
from mefpub.resend.expected import Expected
from mefpub.resend.results import Check, Tally
from mefpub.spool.folder import SpoolFile, list_spool
from mefpub.spool.scanner import Scanner
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.target import Target
from mefpub.system.disk import disk_errors

SPOOL, EVENT_FILES = "spool", "event files"


@dataclass(frozen=True, slots=True)
class Copy:
    file: SpoolFile
    source: str
    digest: bytes
    checked: Check


class Copies:
    def __init__(self, config: Config, target: Target, others: Sequence[Target], scanner: Scanner) -> None:
        self._config, self._target, self._others, self.scanner = config, target, others, scanner
        self._places: dict[str, MefPlace | MefpubError] = {}

    def find(
        self, wanted: Mapping[str, Expected], folder: Path, tally: Tally, *, accept_rebuilt: bool
    ) -> list[Copy]:
        """Those that are not in the spool are put in `folder`, which is emptied first."""
        with disk_errors(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        spool = self._config.spool.path
        in_spool = {f.name: f for f in list_spool(spool, only=wanted)} if spool and spool.is_dir() else {}
        self.scanner.start(in_spool.values())
        copies = []
        for name, expected in wanted.items():
            causes, can_rebuild = [], False
            for source, file in self._candidates(name, in_spool.get(name), folder):
                if isinstance(file, str):
                    causes.append(file)
                    continue
                [scan] = self.scanner.results([file])
                checked = expected.check(scan)
                if not checked and source == EVENT_FILES and expected.has_count_of(scan):
                    checked, can_rebuild = "count" if accept_rebuilt else None, True
                if checked and scan.digest:
                    copies.append(Copy(file, source, scan.digest, checked))
                    break
                causes.append(f"the copy from {_called(source)} {_difference(scan, expected)}")
            else:
                tally.has_no_copy(
                    name, causes or ["there is nowhere to look for it"], can_rebuild=can_rebuild
                )
        return copies

    def _candidates(
        self, name: str, in_spool: SpoolFile | None, folder: Path
    ) -> Iterator[tuple[str, SpoolFile | str]]:
        """From each source in turn, a file or why there is none. Each takes the place of the one before."""
        if self._config.spool.path:
            yield SPOOL, in_spool or "it is not in the spool"
        for other in self._others:
            yield other.name, self._download(other, folder / name) or _listed(folder / name)
        stream, mef = self._config.stream, MefName.parse(name)
        if mef and (stream.path or stream.archive or stream.fill_from):
            yield EVENT_FILES, self._rebuild(mef, folder) or _listed(folder / name)

    def _download(self, other: Target, path: Path) -> str | None:
        try:
            place = self._places.get(other.name) or self._places.setdefault(other.name, MefPlace(other))
            if isinstance(place, MefpubError):
                return f"{other.name} could not be used: {place}"
            try:
                source = place.open_plain(path.name)
            except (FileNotFoundError, PermissionError):
                return f"{other.name} has no copy that is readable and not encrypted"
            with source, disk_errors(path), path.open("wb") as sink:
                shutil.copyfileobj(source, sink)
        except MefpubError as error:
            # One that cannot be reached would make every further MEF wait through the same timeouts.
            if not other.connection.is_open:
                self._places[other.name] = error
            return f"{other.name} could not be used: {error}"
        return None

    def _rebuild(self, mef: MefName, folder: Path) -> str | None:
        from mefpub.generate.api import build_mefs

        # The limits may have been others, or the engine's.
        whole = replace(self._config.generate, max_events=sys.maxsize, max_size=sys.maxsize)
        config, target = replace(self._config, generate=whole), self._target
        try:
            built = build_mefs(config, mef.gtcs, folder / "built", clock=target.clock, plugins=target.plugins)
        except MefpubError as error:
            return f"the event files could not be used: {error}"
        if built.missing or len(built.mefs) != 1:
            lack = f"lack {built.missing[0]}" if built.missing else "mix XML and compact MDC in its range"
            return f"the event files {lack}" + "".join(f" ({cause})" for cause in built.unreachable[:1])
        with disk_errors(folder):
            (folder / "built" / built.mefs[0].mef.text).replace(folder / mef.text)
        return None


def _listed(path: Path) -> SpoolFile | str:
    return next(list_spool(path.parent, only=[path.name]), f"{path} has gone")


def _called(source: str) -> str:
    return f"the {source}" if source in (SPOOL, EVENT_FILES) else source


def _difference(scan: Scan | ScanFailure, expected: Expected) -> str:
    if isinstance(scan, ScanFailure):
        return f"cannot be used: {scan.cause}"
    if expected.events not in (None, scan.events):
        return f"has {scan.events:,} events, and the delivered file had {expected.events:,}"
    return "is not known to be the delivered file" if expected.is_other else "has another SHA-256"
