"""Where the GTCs of a gap can still be had: the spool, the targets and the event files."""

import functools
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from mefpub.audit.repair_plan import Means, Offer, RepairStep
from mefpub.backend import FileInfo
from mefpub.config.settings import Config
from mefpub.errors import MefpubError, StateError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.names import MEF_PREFIX, MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.publish.ledger import Ledger
from mefpub.publish.records import State
from mefpub.publish.spool import list_spool
from mefpub.stream import consumption
from mefpub.stream.generating import build_mefs, generate_mefs
from mefpub.stream.reading import locate_gtcs
from mefpub.target.connection import Target

SPOOL = "spool"
_UNDECIDED = (State.IN_DOUBT, State.COMMITTING, State.CONFLICT)


class Sources:
    def __init__(self, config: Config, target: Target, others: Sequence[Target]) -> None:
        self._config = config
        self._target = target
        self._others = others
        self._tried: set[tuple[str | None, str | None]] = set()
        self._rebuilt = GtcSet()
        self._generated = False
        self.findings: dict[Finding, None] = {}

    def means(self, gaps: Sequence[GtcRange], ledger: Ledger, unreported: GtcSet) -> Means:
        """Leaves out what `fetch` has already tried, so that a bad copy gives way to the next source."""
        missing = GtcSet(gaps)

        def helps(mef: MefName) -> bool:
            return missing.missing(mef.gtcs) != [mef.gtcs]

        spool = self._config.spool.path
        in_spool = (
            [file.mef for file in list_spool(spool) if helps(file.mef)] if spool and spool.is_dir() else []
        )
        states = ledger.states([mef.text for mef in in_spool])
        found = [record.mef for record in ledger.unreported(State.FOUND) if helps(record.mef)]
        there = self._target.stat([mef.text for mef in found])
        unnamed = [Offer(mef, self._target.name) for mef, info in zip(found, there, strict=True) if info]
        offers = [Offer(mef, SPOOL) for mef in in_spool if states.get(mef.text) != State.DAMAGED]
        offers += (Offer(mef, other.name) for other in self._others for mef in self._listed(other, missing))
        stored = self._stored(gaps)
        return Means(
            unreported=unreported,
            undecided=[
                *(record.mef for record in ledger.unreported(*_UNDECIDED)),
                *(mef for mef, info in zip(found, there, strict=True) if not info),
            ],
            unnamed=unnamed,
            waiting=[
                mef
                for mef in in_spool
                if states.get(mef.text, State.PENDING) in (State.PENDING, State.RESEND)
            ],
            offers=[offer for offer in offers if (offer.source, offer.mef.text) not in self._tried],
            ungenerated=GtcSet(part for gtcs in stored for part in self._ungenerated(gtcs)),
            stored=GtcSet(part for gtcs in stored for part in self._rebuilt.missing(gtcs)),
        )

    def is_untried(self, step: RepairStep) -> bool:
        if step.action == "send":
            return (step.source, step.file) not in self._tried
        return step.action == "rebuild" or (step.action == "generate" and not self._generated)

    def fetch(self, step: RepairStep, folder: Path) -> list[Path]:
        """The MEFs that a step sends. Those that are not in the spool are put in `folder`."""
        try:
            if step.action == "rebuild":
                return self._rebuild(step.gtcs, folder)
            if step.action == "generate":
                # Into the spool, as usual: a MEF made on the side would be made again by `generate`.
                self._generated = True
                self._note(generate_mefs(self._config, flush=True, plugins=self._target.plugins).findings)
                return []
            self._tried.add((step.source, step.file))
            if step.source == SPOOL:
                return [self._config.require_spool() / (step.file or "")]
            return self._download(step.source or "", step.file or "", folder)
        except MefpubError as error:
            self._unavailable(str(error))
            return []

    def _rebuild(self, gtcs: GtcRange, folder: Path) -> list[Path]:
        self._rebuilt.add(gtcs)
        built = build_mefs(self._config, gtcs, folder, clock=self._target.clock, plugins=self._target.plugins)
        self._note(built.findings)
        for cause in built.unreachable:
            self._unavailable(cause)
        return [folder / entry.mef.text for entry in built.mefs]

    def _download(self, source: str, name: str, folder: Path) -> list[Path]:
        path = folder / name

        def copy(stream: BinaryIO) -> Path:
            try:
                sink = path.open("wb")
            except OSError as error:
                raise StateError(f"{path}: cannot be written: {error.strerror}") from None
            with sink:
                shutil.copyfileobj(stream, sink, 1 << 20)
            return path

        holder = next(each for each in (self._target, *self._others) if each.name == source)
        return [path] if holder.stream(name, copy) else []

    def _listed(self, other: Target, missing: GtcSet) -> list[MefName]:
        def inside(files: Iterator[FileInfo]) -> list[MefName]:
            names = (MefName.parse(file.name) for file in files if not file.is_folder)
            return [name for name in names if name and missing.covers(name.gtcs)]

        try:
            return other.scan(inside, prefixes=(MEF_PREFIX,), brief=(MEF_PREFIX,))
        except TargetError as error:
            self._others = [each for each in self._others if each is not other]
            self._unavailable(str(error))
            return []

    def _stored(self, gaps: Sequence[GtcRange]) -> GtcSet:
        if self._config.stream.path is None:
            return GtcSet()
        span = GtcRange(gaps[0].min_gtc, gaps[-1].max_gtc)
        holdings = locate_gtcs(self._config, span, plugins=self._target.plugins)
        for cause in holdings.unreachable:
            self._unavailable(cause)
        return GtcSet(holdings.held)

    def _ungenerated(self, gtcs: GtcRange) -> Sequence[GtcRange]:
        return consumption.unconsumed_gtcs(self._config, gtcs) if self._generate_has_run else ()

    @functools.cached_property
    def _generate_has_run(self) -> bool:
        """If it has not, the engine makes the MEFs, and running it now would double the newest."""
        return bool(self._config.spool.path and consumption.load(consumption.state_files(self._config))[0])

    def _note(self, findings: Sequence[Finding]) -> None:
        self.findings.update(dict.fromkeys(findings))

    def _unavailable(self, cause: str) -> None:
        self._note([Finding("unavailable", f"a source could not be used: {cause}", None, self._target.name)])
