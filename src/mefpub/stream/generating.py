"""`generate`: MEFs from event files, each event exactly once."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mefpub.backend.registry import Registry, installed
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, StateError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Entry
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.stream import consumption, disk
from mefpub.stream.consumption import Consumption, Pause
from mefpub.stream.layout import layouts_of
from mefpub.stream.mef_files import MefCutter, StagedMef
from mefpub.stream.reading import gather
from mefpub.stream.records import Piece, Reader, all_but, pieces_of
from mefpub.stream.trees import Source, other_trees, own_tree, sources_in, stream_path
from mefpub.target.clock import Clock
from mefpub.target.connection import Target
from mefpub.target.local_lock import local_lock
from mefpub.target.opening import make_target

log = logging.getLogger(__name__)

_STEM = ".mefpub-generate-"
# MEFs share the syncs of the state, and none waits longer than this for its turn.
_GROUP_SECONDS = 0.25
# A file that could not be read is left alone for this long, unless it changes.
_REFUSAL_SECONDS = 60.0


@dataclass(frozen=True)
class GenerateResult:
    mefs: tuple[Entry, ...]
    waiting: GtcRange | None
    """The GTCs of the last MEF, which is neither full nor old enough yet."""
    findings: tuple[Finding, ...]
    unreachable: tuple[str, ...]
    """Why the archive could not be read. What only it holds is left for a later run."""


def generate_mefs(
    config: Config,
    *,
    flush: bool = False,
    billed: Sequence[GtcRange] = (),
    dry_run: bool = False,
    archive: Target | None = None,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> GenerateResult:
    """Put the events of every closed event file that no MEF has yet into MEFs in the spool.

    `flush` closes the last MEF now. `archive` is a connection from `open_archive` to use. `billed` are
    GTCs that another instance has put into MEFs, and that are skipped from now on.
    """
    if not config.generate.enabled:
        raise ConfigError("generate.enabled is false; set it to true if mefpub is to make the MEFs")
    clock, layouts, own = clock or Clock(), layouts_of(config, plugins), own_tree(config, plugins)
    with (
        disk.disk_errors(config.require_spool()),
        _opened_spool(config, clock, dry_run) as spool,
        other_trees(config, archive, plugins, clock, fill_from=False) as others,
        Reader(layouts) as reader,
    ):
        local = sources_in(own, own.list(lambda folder: not spool.consumed.covers(folder.gtcs)))
        archived, failures = gather(others, spool.consumed)
        sources = [source for source in (*local, *archived) if source.file.state != "writing"]
        if sources and spool.is_new:
            spool.adopt(_billed_before(config, sources, plugins, clock))
        if (sources or not spool.is_new) and not all(map(spool.consumed.covers, billed)):
            spool.adopt(GtcSet([*spool.consumed, *billed]))
        pause = _consume(config, spool, sources, reader, flush, clock)
    result = GenerateResult(
        mefs=tuple(spool.delivered),
        waiting=pause.waiting if pause else None,
        findings=pause.findings if pause else (),
        unreachable=tuple(map(str, (*failures, *reader.failures))),
    )
    if not dry_run:
        (plugins or installed()).announce(result.findings)
    return result


class _Spool:
    """Hands MEFs over, and keeps the record of it.

    A publisher may take a MEF away the moment that it appears, so its absence proves nothing. The
    hidden file decides: once the state names it, it is either still there or was handed over.
    """

    def __init__(self, config: Config, clock: Clock, dry_run: bool) -> None:
        self._path = config.require_spool()
        self._files = consumption.state_files(config)
        self._clock = clock
        self._dry_run = dry_run
        state, self._is_saved = consumption.load(self._files)
        self.is_new = state is None
        self.consumed = GtcSet(state.consumed if state else ())
        self.pause = state.pause if state else None
        self.stem = None if dry_run else self._path / _STEM
        self.delivered: list[Entry] = []
        self._committing = state.committing if state else {}
        self._staged: list[StagedMef] = []
        self._committed_at = clock.monotonic()

    def resume(self) -> None:
        if not (self._is_saved or self.is_new):
            # Both copies must know of a MEF before it appears, since either may be the one that survives.
            self._save()
        if self._committing:
            self._hand_over()

    def adopt(self, billed: GtcSet) -> None:
        self.consumed = billed
        self._save()

    def clear_drafts(self) -> None:
        if not self._dry_run:
            disk.remove_drafts(self._path, _STEM)

    def add(self, mef: StagedMef) -> None:
        self._staged.append(mef)
        if self._clock.monotonic() - self._committed_at >= _GROUP_SECONDS:
            self.commit(None)

    def commit(self, pause: Pause | None) -> None:
        staged, self._staged = self._staged, []
        for mef in staged:
            self.consumed.add(mef.entry.mef.gtcs)
        self._committing = {mef.path.name: str(mef.entry.mef) for mef in staged if mef.path}
        if self._committing:
            # After a power cut, a hidden name that had not reached the disk would pass for handed over.
            disk.sync_folder(self._path)
            self.pause = None
            self._save()
        if self._committing or pause != self.pause:
            self.pause = pause
            self._hand_over()
        self.delivered += [mef.entry for mef in staged]
        self._committed_at = self._clock.monotonic()

    def _hand_over(self) -> None:
        for hidden, name in self._committing.items():
            if _exists(self._path / hidden):
                os.rename(self._path / hidden, self._path / name)
                log.info("made %s", name)
        if self._committing:
            disk.sync_folder(self._path)
        self._committing = {}
        self._save()

    def _save(self) -> None:
        if not self._dry_run:
            state = Consumption(consumed=tuple(self.consumed), committing=self._committing, pause=self.pause)
            consumption.save(self._files, state)


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, this takes no other error for absence."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return False
    return True


@contextmanager
def _opened_spool(config: Config, clock: Clock, dry_run: bool) -> Iterator[_Spool]:
    if dry_run:
        yield _Spool(config, clock, dry_run)
        return
    path, files = config.require_spool(), consumption.state_files(config)
    if not path.is_dir() and consumption.load(files)[0]:
        raise StateError(f"{path}: the spool is gone; mount it again, or make it anew if it is lost")
    disk.make_folder(path)
    with ExitStack() as locks:
        for file in files:
            disk.make_folder(file.parent)
            busy = f"{file.parent}: another `mefpub generate` is running"
            locks.enter_context(local_lock(file.with_suffix(".lock"), busy))
        spool = _Spool(config, clock, dry_run)
        spool.resume()
        yield spool


def _billed_before(
    config: Config, sources: Sequence[Source], plugins: Registry | None, clock: Clock
) -> GtcSet:
    """With no state at all, the spool and the targets say which GTCs already have a MEF."""
    billed = GtcSet(consumption.in_spool(config.require_spool()))
    local = GtcSet(source.file.gtcs for source in sources if source.tree.root)
    has_past = bool(billed) or not all(local.covers(source.file.gtcs) for source in sources)
    for name, settings in config.targets.items():
        try:
            with make_target(
                settings, name=name, folder=config.folder, plugins=plugins, clock=clock
            ) as target:
                for gtcs in consumption.on_target(target):
                    billed.add(gtcs)
        except TargetError as error:
            if has_past:
                raise TargetError(
                    f"generate has no state, and must learn from each target what was billed: {error}"
                ) from error
            log.warning("generate takes this for its first run, and cannot ask one target: %s", error)
    if billed:
        log.warning("generate has no state, and skips the GTCs that the spool and the targets have")
    if not config.targets and consumption.copies_in_tree(config):
        log.warning(
            "generate has run on this tree for another spool, and makes those MEFs again for this one"
        )
    return billed


def _consume(
    config: Config, spool: _Spool, sources: Sequence[Source], reader: Reader, flush: bool, clock: Clock
) -> Pause | None:
    pieces = pieces_of(sources, spool.consumed)
    if not pieces:
        return None
    earlier, now = spool.pause, clock.time()
    if (
        earlier
        and not flush
        and earlier.work == _work(config, pieces)
        and earlier.since <= now < earlier.until
    ):
        return earlier
    spool.clear_drafts()
    with closing(MefCutter(config, spool.stem, clock)) as cutter:
        for run in reader.read(sources, list(spool.consumed)):
            for mef in cutter.feed(run):
                spool.add(mef)
        since, until = now, now + _REFUSAL_SECONDS
        if last := cutter.open_gtcs:
            since = _waiting_since(last, pieces, earlier, now)
            can_grow = all(gtcs.max_gtc <= last.max_gtc for gtcs in (pieces[-1].gtcs, *spool.consumed))
            if flush or cutter.is_full or not can_grow or clock.time() - since >= config.generate.max_age:
                spool.add(cutter.cut())
            else:
                until = since + config.generate.max_age
        waiting = cutter.open_gtcs
    spool.commit(None)
    if not waiting and not reader.findings:
        return None
    work = "" if reader.failures else _work(config, pieces_of(sources, spool.consumed))
    spool.commit(Pause(work, until, waiting, since, tuple(reader.findings)))
    return spool.pause


def _waiting_since(last: GtcRange, pieces: Sequence[Piece], earlier: Pause | None, now: float) -> float:
    """A MEF is as old as the closed file that it begins in, and at least as old as our first sight of it."""
    times = [now, *(piece.source.file.mtime for piece in pieces if last.min_gtc in piece.gtcs)]
    if earlier and earlier.waiting and earlier.waiting.min_gtc == last.min_gtc:
        times.append(earlier.since)
    return min(times)


def _work(config: Config, pieces: Sequence[Piece]) -> str:
    files = [(piece.gtcs, piece.source.file.size, piece.source.file.mtime) for piece in pieces]
    return hashlib.sha256(repr((config.generate, config.stream.layout, files)).encode()).hexdigest()


@dataclass(frozen=True)
class BuildResult:
    mefs: tuple[Entry, ...]
    missing: tuple[GtcRange, ...]
    """The parts of the range that no readable event file holds."""
    findings: tuple[Finding, ...]
    unreachable: tuple[str, ...]


def build_mefs(
    config: Config,
    gtcs: GtcRange,
    folder: Path,
    *,
    dry_run: bool = False,
    archive: Target | None = None,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> BuildResult:
    """Make MEFs for exactly one range in `folder`, from the tree, the archive and `fill_from`.

    The limits are those of `generate`, whose state is neither read nor changed.
    """
    skip = all_but([gtcs])
    stem = None if dry_run else folder / ".mefpub-build-"
    mefs: list[StagedMef] = []
    with (
        disk.disk_errors(folder if stem else stream_path(config)),
        other_trees(config, archive, plugins, clock, fill_from=True) as others,
        Reader(layouts_of(config, plugins)) as reader,
        closing(MefCutter(config, stem, clock or Clock())) as cutter,
    ):
        sources, failures = gather([own_tree(config, plugins, required=False), *others], GtcSet(skip))
        if stem:
            disk.make_folder(folder)
        for run in reader.read(sources, skip):
            mefs += cutter.feed(run)
        mefs += [cutter.cut()] if cutter.open_gtcs else []
        for mef in mefs:
            if mef.path:
                disk.rename(mef.path, folder / str(mef.entry.mef))
    return BuildResult(
        mefs=tuple(mef.entry for mef in mefs),
        missing=tuple(GtcSet(mef.entry.mef.gtcs for mef in mefs).missing(gtcs)),
        findings=tuple(reader.findings),
        unreachable=tuple(map(str, (*failures, *reader.failures))),
    )
