"""Where the GTCs of a gap can still be had: the spool, the targets and the event files."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError, TargetError
from mefpub.formats.findings import Finding, command
from mefpub.formats.names import MEF_PREFIX, MefName
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.generate import consumption
from mefpub.generate.api import build_mefs, generate_mefs
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import State
from mefpub.overlaps.record import look_up_trims
from mefpub.recover.plan import Available, Copy, RepairStep
from mefpub.report.files import scan_with_folders
from mefpub.spool.folder import list_spool
from mefpub.storage.layout import is_encrypted
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.target import Target
from mefpub.stream.fill import fill_stream
from mefpub.stream.read import locate_gtcs
from mefpub.system.disk import disk_errors
from mefpub.verify.mefs import download

SPOOL = "spool"
_UNDECIDED = (State.IN_DOUBT, State.COMMITTING, State.CONFLICT)


def _mefs_on(place: MefPlace, wanted: Callable[[MefName], bool]) -> dict[MefName, str]:
    """Each with its path."""
    fs, layout = place.target.filesystem, place.target.layout
    files = place.shown(scan_with_folders(fs, layout, (MEF_PREFIX,), (MEF_PREFIX,)))
    mefs = ((MefName.parse(layout.mef_name(file.name) or ""), file.name) for file in files)
    return {mef: path for mef, path in mefs if mef and wanted(mef)}


class Sources:
    def __init__(self, config: Config, target: Target, others: Sequence[Target]) -> None:
        self._config, self._target, self._others = config, target, others
        self.findings: dict[Finding, None] = {}
        self._paths: dict[tuple[str | None, str | None], str] = {}
        self._no_sources: list[tuple[GtcRange, str, str | None]] = []
        self.start_over()

    def start_over(self) -> None:
        """Forget what was tried. When the target fails a pass, that says nothing against a source."""
        self._tried: set[tuple[str | None, str | None]] = set()
        self._generated = GtcSet()
        self._exhausted = GtcSet()

    def available(
        self, gaps: Sequence[GtcRange], ledger: Ledger, unreported: GtcSet, archived: GtcSet
    ) -> Available:
        """Leaves out what `fetch` has already tried, so that a bad copy gives way to the next source."""
        missing = GtcSet(gaps)

        def helps(mef: MefName) -> bool:
            return missing.missing(mef.gtcs) != [mef.gtcs]

        spool = self._config.spool.path
        in_spool = (
            [file.mef for file in list_spool(spool) if helps(file.mef)] if spool and spool.is_dir() else []
        )
        states = ledger.states([mef.text for mef in in_spool])
        self._no_sources = []
        there = self._on_own_target(helps)
        encrypted = [mef for mef, path in there.items() if is_encrypted(path)]
        copies = [Copy(mef, SPOOL) for mef in in_spool if states.get(mef.text) != State.DAMAGED]
        copies += (Copy(mef, other.name) for other in self._others for mef in self._listed(other, missing))
        stored = GtcSet(part for gtcs in self._stored(gaps) for part in self._exhausted.missing(gtcs))
        return Available(
            unreported=unreported,
            undecided=[
                *(record.mef for record in ledger.unreported(*_UNDECIDED)),
                *(record.mef for record in ledger.unreported(State.FOUND) if record.mef not in there),
                *encrypted,
            ],
            unnamed=[Copy(mef, self._target.name) for mef in sorted(there.keys() - encrypted)],
            waiting=[
                mef
                for mef in in_spool
                if states.get(mef.text, State.PENDING) in (State.PENDING, State.RESEND)
            ],
            copies=[copy for copy in copies if (copy.source, copy.mef.text) not in self._tried],
            ungenerated=GtcSet(part for gtcs in stored for part in self._ungenerated(gtcs)),
            stored=stored,
            archived=archived,
        )

    def passed_over(self, gaps: GtcSet) -> list[Finding]:
        """The copies and targets that are no source, as far as they may have GTCs that are still missing."""
        return [
            Finding("unavailable", message, file, self._target.name)
            for gtcs, message, file in self._no_sources
            if gaps.missing(gtcs) != [gtcs]
        ]

    def is_untried(self, step: RepairStep) -> bool:
        if step.action == "send":
            return (step.source, step.file) not in self._tried
        return step.action == "rebuild" or (
            step.action == "generate" and not self._generated.covers(step.gtcs)
        )

    def fetch(self, step: RepairStep, folder: Path) -> list[Path]:
        """The MEFs that a step sends. Those that are not in the spool are put in `folder`."""
        try:
            if step.action == "rebuild":
                return self._rebuild(step.gtcs, folder)
            if step.action == "generate":
                self._generate(step.gtcs)
                return []
            self._tried.add((step.source, step.file))
            if step.source == SPOOL:
                return [self._config.require_spool() / (step.file or "")]
            source = next(each for each in (self._target, *self._others) if each.name == step.source)
            path = folder / (step.file or "")
            with disk_errors(path), path.open("wb") as sink:
                if download(source, self._paths[step.source, step.file], sink):
                    return [path]
            if source.is_drop_box:
                self._note((), [f"{source.name} is a drop box, and did not give {step.file}"])
            return []
        except MefpubError as error:
            self._note((), [str(error)])
            return []

    def _generate(self, gtcs: GtcRange) -> None:
        """Into the spool, as usual: a MEF made on the side would be made again by `generate`."""
        self._generated.add(gtcs)
        config, clock, plugins = self._config, self._target.clock, self._target.plugins
        if config.stream.fill_from:
            # `generate` reads only the tree and the archive.
            filled = fill_stream(config, gtcs, clock=clock, plugins=plugins)
            self._note([finding for finding in filled.findings if finding.kind != "gap"], filled.unreachable)
        made = generate_mefs(config, flush=True, clock=clock, plugins=plugins)
        self._note(made.findings, made.unreachable)
        for part in self._ungenerated(gtcs) if made.findings else ():
            self._exhausted.add(part)

    def _rebuild(self, gtcs: GtcRange, folder: Path) -> list[Path]:
        self._exhausted.add(gtcs)
        built = build_mefs(self._config, gtcs, folder, clock=self._target.clock, plugins=self._target.plugins)
        self._note(built.findings, built.unreachable)
        return [folder / entry.mef.text for entry in built.mefs]

    def _on_own_target(self, wanted: Callable[[MefName], bool]) -> dict[MefName, str]:
        name, place = self._target.name, MefPlace(self._target)
        if place.elsewhere:
            recover = command("recover", place.elsewhere)
            raise ConfigError(f"{name}: {place.unseen}; run {recover} with the configuration of that target")
        found = _mefs_on(place, wanted)
        for mef, path in found.items():
            self._paths[name, mef.text] = path
            if is_encrypted(path):
                message = (
                    "it is on the target but in no report, and is encrypted, so its events cannot be "
                    f"counted; {command('recover', name, '--delivered', mef.text)} lists it as it is"
                )
                self._no_sources.append((mef.gtcs, message, mef.text))
        return found

    def _listed(self, other: Target, missing: GtcSet) -> list[MefName]:
        try:
            place = MefPlace(other)
            found = _mefs_on(place, lambda mef: missing.covers(mef.gtcs))
            trims = look_up_trims(other.control.filesystem, other.layout, map(str, found))
        except (TargetError, ConfigError) as error:
            self._others = [each for each in self._others if each is not other]
            self._note((), [str(error)])
            return []
        then = f"in the spool, and run {command('recover', self._target.name, '--apply')}"
        if place.unseen:
            message = f"{other.name} is no source, since {place.unseen}; put any copy from there {then}"
            self._no_sources.append((GtcRange(0, MAX_GTC), message, None))
        for mef in list(found):
            # It lacks events of its GTCs, which only that target has in other MEFs.
            if (trim := trims.get(mef.text)) and (isinstance(trim, str) or trim.dropped):
                path = found.pop(mef)
                message = f"{other.name}'s {path} is trimmed, and so no source; put the original {then}"
                self._no_sources.append((mef.gtcs, message, mef.text))
        for mef, path in found.items():
            self._paths[other.name, mef.text] = path
            if is_encrypted(path):
                message = f"{other.name}'s {path} is encrypted, and so no source; put it decrypted {then}"
                self._no_sources.append((mef.gtcs, message, mef.text))
        return [mef for mef, path in found.items() if not is_encrypted(path)]

    def _stored(self, gaps: Sequence[GtcRange]) -> GtcSet:
        if self._config.stream.path is None:
            return GtcSet()
        span = GtcRange(gaps[0].min_gtc, gaps[-1].max_gtc)
        located = locate_gtcs(self._config, span, plugins=self._target.plugins)
        self._note((), located.unreachable)
        return GtcSet(located.present)

    def _ungenerated(self, gtcs: GtcRange) -> Sequence[GtcRange]:
        return consumption.unconsumed_gtcs(self._config, gtcs) if self._generate_has_run else ()

    @functools.cached_property
    def _generate_has_run(self) -> bool:
        """If it has not, the engine makes the MEFs, and running it now would double the newest."""
        return bool(self._config.spool.path and consumption.load(consumption.state_files(self._config))[0])

    def _note(self, findings: Sequence[Finding], unreachable: Sequence[str] = ()) -> None:
        self.findings.update(dict.fromkeys(findings))
        for cause in unreachable:
            message = (
                f"a source could not be used: {cause}; if a gap is left, fix that "
                f"and run {command('recover', self._target.name, '--apply')}"
            )
            self.findings[Finding("unavailable", message, None, self._target.name)] = None
