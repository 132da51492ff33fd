"""`generate`: MEFs from event files, each event exactly once."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Entry
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.billed import billed_before
from mefpub.generate.consumption import Held, Pause, file_key
from mefpub.generate.corrections import correction_times, invalid_events
from mefpub.generate.cutter import MAX_CAUSES, MefCutter, StagedMef
from mefpub.generate.fingerprints import thinned
from mefpub.generate.handover import Handover, open_handover
from mefpub.generate.resets import judge, own_gtcs, side_findings, without_copies
from mefpub.registry.plugins import Registry, installed
from mefpub.storage.target import Target
from mefpub.stream.read import gather
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.listing import Listing
from mefpub.tree.reader import Piece, Reader, all_but, pieces_of, touches
from mefpub.tree.record_layout import layouts_of
from mefpub.tree.store import Source, other_trees, own_tree, sources_in, stream_path

log = logging.getLogger(__name__)

# A file that could not be read is left alone for this long, unless it changes.
_RETRY_SECONDS = 60.0
# A restored tree is compared this many bytes a run, so that new MEFs need not wait for all of it.
_COMPARE_BYTES = 256 * 1024 * 1024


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
        open_handover(config, clock, dry_run) as handover,
        other_trees(config, archive, plugins, clock, fill_from=False) as others,
        Reader(layouts) as reader,
    ):
        listing = own.list()
        local = sources_in(own, listing)
        archived, failures = gather(others, handover.consumed)
        sources = [source for source in (*local, *archived) if source.file.state != "writing"]
        if sources and handover.is_new:
            handover.adopt(billed_before(config, sources, plugins, clock), billed)
        elif not (handover.is_new or all(map(handover.consumed.covers, billed))):
            handover.adopt((), billed)
        findings = _resets(config, handover, listing, archived, local, plugins, clock)
        pause = None
        if not findings:
            pause = _consume(config, handover, sources, reader, flush, plugins, clock)
            held = handover.state.held
            findings = [*(pause.findings if pause else ()), *invalid_events(held.gtcs, held.causes)]
        if sources or not handover.is_new:
            handover.update(pause=pause, findings=tuple(findings))
    result = GenerateResult(
        mefs=tuple(handover.delivered),
        waiting=pause.waiting if pause else None,
        findings=tuple(findings),
        unreachable=tuple(map(str, (*failures, *reader.failures))),
    )
    if not dry_run:
        (plugins or installed()).announce(result.findings)
    return result


def _resets(
    config: Config,
    handover: Handover,
    listing: Listing,
    archived: Sequence[Source],
    local: Sequence[Source],
    plugins: Registry | None,
    clock: Clock,
) -> list[Finding]:
    """Compare the files that are new under consumed GTCs, and record the verdicts."""
    state = handover.state
    # Of the archive, only the files that MEFs are to be made from count, and those just before them.
    wanted = [
        piece for piece in pieces_of([*local, *archived], handover.consumed) if not piece.source.tree.root
    ]
    before = GtcSet(GtcRange(piece.gtcs.min_gtc - 1, piece.gtcs.min_gtc) for piece in wanted)
    near = [each for each in archived if touches(before, each.file.gtcs)]
    sources = [*local, *without_copies(local, near)]
    judgement = judge(config, state, sources, plugins, clock, budget=_COMPARE_BYTES)
    for failure in judgement.failures:
        log.warning("generate cannot fully compare its event files with what was billed: %s", failure)
    findings = judgement.findings(listing, own_gtcs(state))
    verdicts = {file_key(source.file): verdict for source, verdict in judgement.verdicts.items()}
    adopted = () if findings else judgement.adopted
    handover.update(
        verdicts=verdicts | dict.fromkeys(state.accepted, "same"),
        fingerprints=thinned([*state.fingerprints, *adopted]) if adopted else state.fingerprints,
    )
    return [*side_findings(stream_path(config)), *findings]


def _consume(
    config: Config,
    handover: Handover,
    sources: Sequence[Source],
    reader: Reader,
    flush: bool,
    plugins: Registry | None,
    clock: Clock,
) -> Pause | None:
    held, earlier, now = handover.state.held, handover.state.pause, clock.time()
    if held.gtcs and held.basis != _basis(config, pieces_of(sources, handover.consumed), held.gtcs):
        held = Held()
        handover.update(held=held)
    skip = [*handover.consumed, *held.gtcs]
    pieces = pieces_of(sources, skip)
    if not pieces:
        return None
    if (
        earlier
        and not flush
        and earlier.work == _work(config, pieces)
        and earlier.since <= now < earlier.until
    ):
        return earlier
    handover.clear_drafts()
    handover.taken_whole = [piece.source.file for piece in pieces if piece.gtcs == piece.source.file.gtcs]
    with closing(MefCutter(config, handover.stem, clock, plugins)) as cutter:
        for run in reader.read(sources, skip):
            for mef in cutter.feed(run):
                handover.add(mef)
        since, until = now, now + _RETRY_SECONDS
        if last := cutter.open_gtcs:
            since = _waiting_since(last, pieces, earlier, now)
            can_grow = all(gtcs.max_gtc <= last.max_gtc for gtcs in (pieces[-1].gtcs, *skip))
            if flush or cutter.is_full or not can_grow or clock.time() - since >= config.generate.max_age:
                handover.add(cutter.cut())
            else:
                until = since + config.generate.max_age
        waiting = cutter.open_gtcs
    handover.commit()
    invalid = tuple(GtcSet([*held.gtcs, *cutter.invalid]))
    if cutter.invalid:
        causes = dict(sorted((held.causes | cutter.causes).items())[:MAX_CAUSES])
        basis = _basis(config, pieces_of(sources, handover.consumed), invalid)
        handover.update(held=Held(basis, invalid, causes))
    if not waiting and not reader.findings:
        return None
    work = "" if reader.failures else _work(config, pieces_of(sources, [*handover.consumed, *invalid]))
    return Pause(work, until, waiting, since, tuple(reader.findings))


def _basis(config: Config, pieces: Sequence[Piece], invalid: Sequence[GtcRange]) -> str:
    """Changes with all that could make an invalid transaction valid, or needless."""
    valid = GtcSet(all_but(invalid))
    files = [(part, file_key(piece.source.file)) for piece in pieces for part in valid.missing(piece.gtcs)]
    return hashlib.sha256(
        repr((config.events, correction_times(stream_path(config)), files)).encode()
    ).hexdigest()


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
    """The parts of the range that no readable event file holds, or whose events are invalid."""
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
        closing(MefCutter(config, stem, clock or Clock(), plugins)) as cutter,
    ):
        # All of the own tree, since the advice for a damaged file depends on where that ends.
        local, failures = gather([own_tree(config, plugins, required=False)], GtcSet())
        remote, unanswered = gather(others, GtcSet(skip))
        sources, failures = [*local, *remote], [*failures, *unanswered]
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
        findings=(
            *reader.findings,
            *invalid_events(cutter.invalid, cutter.causes, then=", then recover again"),
        ),
        unreachable=tuple(map(str, (*failures, *reader.failures))),
    )
