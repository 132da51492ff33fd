"""`generate`: MEFs from event files, each event exactly once."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from mefpub.config.settings import Config
from mefpub.errors import UnsetError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Entry
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.billed import billed_before
from mefpub.generate.consumption import Invalid, Pause, Verdict, file_key
from mefpub.generate.corrections import correction_times, invalid_events
from mefpub.generate.cutter import MAX_CAUSES, MefCutter
from mefpub.generate.fingerprints import thinned
from mefpub.generate.handover import Handover, open_handover
from mefpub.generate.open_files import LEAD, due_at, known_starts, only_grown
from mefpub.generate.resets import judge, own_gtcs, side_findings, without_copies
from mefpub.registry.plugins import Registry
from mefpub.storage.target import Target
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.arrivals import Arrivals, read_arrivals
from mefpub.tree.files import EventFile, TreeListing
from mefpub.tree.reader import Piece, Reader, pieces_of
from mefpub.tree.runs import (
    all_but,
    span,
    touches,
)
from mefpub.tree.store import EventStore, list_files, open_store, stream_path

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
    """Why the archive could not be read. What only it has is left for a later run."""
    due: float | None = None
    """From when on a run makes a MEF of what is `waiting`, in seconds since 1970."""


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
    """Put the events that no MEF has yet into MEFs in the spool: those of an open file once they are due.

    `flush` closes the last MEF now. `archive` is a connection from `open_archive` to use. `billed` are
    GTCs that another instance has put into MEFs, and that are skipped from now on.
    """
    if not config.generate.enabled:
        raise UnsetError("generate.enabled is false; set it to true if mefpub is to make the MEFs")
    with open_store(config, plugins, clock, archive, dry_run) as store, store.reader() as reader:
        own = store.require_own()
        with disk.disk_errors(config.require_spool()), open_handover(store) as handover:
            listing = own.list()
            archived, failures = list_files(store.archives, handover.consumed)
            arrivals = read_arrivals(store.root)
            closed = [file for file in (*listing.files, *archived) if file.state != "writing"]
            opened = [file for file in listing.files if arrivals is not None and file.state == "writing"]
            files, arrivals = [*closed, *opened], arrivals or Arrivals()
            if files and handover.is_new:
                handover.adopt(billed_before(store, files), billed)
            elif not (handover.is_new or all(map(handover.consumed.covers, billed))):
                handover.adopt((), billed)
            due, young = _open_files(store, handover, files, arrivals, flush)
            findings, pause = _resets(store, handover, listing, [*closed, *due]), None
            if not findings:
                pause = _consume(store, handover, _Sources(files, [*closed, *due], arrivals), reader, flush)
                if starts := known_starts(handover.state, due):
                    handover.update(known_starts=starts)
                invalid = handover.state.invalid
                findings = [*(pause.findings if pause else ()), *invalid_events(invalid.gtcs, invalid.causes)]
            if files or not handover.is_new:
                handover.update(pause=pause, findings=tuple(findings))
    store.announce(findings)
    unreachable = tuple(map(str, (*failures, *reader.failures)))
    waiting = young | ({pause.waiting: pause.until} if pause and pause.waiting else {})
    gtcs, first_due = (span(waiting), min(waiting.values())) if waiting else (None, None)
    return GenerateResult(tuple(handover.made), gtcs, tuple(findings), unreachable, first_due)


class _Sources(NamedTuple):
    listed: Sequence[EventFile]
    readable: Sequence[EventFile]
    """The same, less the open files that are not due."""
    arrivals: Arrivals


def _open_files(
    store: EventStore, handover: Handover, files: Sequence[EventFile], arrivals: Arrivals, flush: bool
) -> tuple[list[EventFile], dict[GtcRange, float]]:
    """The open files whose events are due, and the GTCs that wait in the others, with when they are."""
    invalid = _still_invalid(store.config, handover, files)
    pieces = pieces_of(files, [*handover.consumed, *invalid.gtcs])
    pieces = [piece for piece in pieces if piece.file.state == "writing"]
    max_age, now = store.config.generate.max_age, store.clock.time()
    times = {piece.gtcs: due_at(piece, arrivals, max_age, now) for piece in pieces}
    due = dict.fromkeys(
        piece.file
        for piece in pieces
        if times[piece.gtcs] <= now or (flush and piece.file.gtcs.min_gtc in arrivals.open)
    )
    return list(due), {piece.gtcs: times[piece.gtcs] for piece in pieces if piece.file not in due}


def _still_invalid(config: Config, handover: Handover, files: Sequence[EventFile]) -> Invalid:
    known = handover.state.invalid
    if known.gtcs and known.basis != _basis(config, pieces_of(files, handover.consumed), known.gtcs):
        return Invalid()
    return known


def _resets(
    store: EventStore, handover: Handover, listing: TreeListing, files: Sequence[EventFile]
) -> list[Finding]:
    """Compare the files that are new under consumed GTCs, and record the verdicts."""
    local, archived = [file for file in files if file.is_local], [file for file in files if not file.is_local]
    grown: dict[str, Verdict] = dict.fromkeys(map(file_key, only_grown(handover.state, local)), "same")
    state = replace(handover.state, verdicts=handover.state.verdicts | grown)
    # Of the archive, only the files that MEFs are to be made from count, and those just before them.
    wanted = [piece for piece in pieces_of([*local, *archived], handover.consumed) if not piece.file.is_local]
    before = GtcSet(GtcRange(piece.gtcs.min_gtc - 1, piece.gtcs.min_gtc) for piece in wanted)
    near = [each for each in archived if touches(before, each.gtcs)]
    judgement = judge(store, state, [*local, *without_copies(local, near)], _COMPARE_BYTES)
    for failure in judgement.failures:
        log.warning("generate cannot fully compare its event files with what was billed: %s", failure)
    findings = judgement.findings(listing, own_gtcs(state))
    verdicts = {file_key(file): verdict for file, verdict in judgement.verdicts.items()}
    adopted = () if findings else judgement.adopted
    handover.update(
        verdicts=verdicts | dict.fromkeys(state.accepted, "same"),
        fingerprints=thinned([*state.fingerprints, *adopted]) if adopted else state.fingerprints,
    )
    return [*side_findings(store.root), *findings]


def _consume(
    store: EventStore, handover: Handover, sources: _Sources, reader: Reader, flush: bool
) -> Pause | None:
    config, clock, files = store.config, store.clock, sources.readable
    known, earlier, now = _still_invalid(config, handover, sources.listed), handover.state.pause, clock.time()
    handover.update(invalid=known)
    skip = [*handover.consumed, *known.gtcs]
    pieces = pieces_of(files, skip)
    if not pieces:
        return None
    if (
        earlier
        and not flush
        and earlier.since <= now < earlier.until
        and earlier.work == _work(config, pieces)
    ):
        return earlier
    handover.taken_whole = [piece.file for piece in pieces if piece.gtcs == piece.file.gtcs]
    with closing(MefCutter(store, handover.prepare_spool())) as cutter:
        for run in reader.read(files, skip):
            for mef in cutter.feed(run):
                handover.add(mef)
        since, until = now, now + _RETRY_SECONDS
        if last := cutter.open_gtcs:
            since = _waiting_since(last, pieces, earlier, now)
            if (stored := sources.arrivals.time_of(last.min_gtc)) is not None:
                since = min(since, stored - config.generate.max_age * LEAD)
            can_grow = all(gtcs.max_gtc <= last.max_gtc for gtcs in (pieces[-1].gtcs, *skip))
            is_old = pieces[-1].file.state == "writing" or clock.time() - since >= config.generate.max_age
            if flush or cutter.is_full or not can_grow or is_old:
                handover.add(cutter.cut())
            else:
                until = since + config.generate.max_age
        waiting = cutter.open_gtcs
    handover.commit()
    invalid = tuple(GtcSet([*known.gtcs, *cutter.invalid]))
    if cutter.invalid:
        causes = dict(sorted((known.causes | cutter.causes).items())[:MAX_CAUSES])
        basis = _basis(config, pieces_of(sources.listed, handover.consumed), invalid)
        handover.update(invalid=Invalid(basis, invalid, causes))
    if not waiting and not reader.findings:
        return None
    work = "" if reader.failures else _work(config, pieces_of(files, [*handover.consumed, *invalid]))
    return Pause(work, until, waiting, since, tuple(reader.findings))


def _basis(config: Config, pieces: Sequence[Piece], invalid: Sequence[GtcRange]) -> str:
    """Changes with all that could make an invalid transaction valid, or needless."""
    valid = GtcSet(all_but(invalid))
    # An open file's key changes as it grows, and what it had stays the same.
    keys = ((piece, "open" if piece.file.state == "writing" else file_key(piece.file)) for piece in pieces)
    files = [(part, key) for piece, key in keys for part in valid.missing(piece.gtcs)]
    return _digest(config.events, correction_times(stream_path(config)), files)


def _waiting_since(last: GtcRange, pieces: Sequence[Piece], earlier: Pause | None, now: float) -> float:
    """A MEF is as old as the closed file that it begins in, and at least as old as our first sight of it."""
    times = [now, *(piece.file.mtime for piece in pieces if last.min_gtc in piece.gtcs)]
    if earlier and earlier.waiting and earlier.waiting.min_gtc == last.min_gtc:
        times.append(earlier.since)
    return min(times)


def _work(config: Config, pieces: Sequence[Piece]) -> str:
    files = [(piece.gtcs, piece.file.size, piece.file.mtime) for piece in pieces]
    return _digest(config.generate, config.stream.layout, files)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


class BuildResult(NamedTuple):
    mefs: tuple[Entry, ...]
    missing: tuple[GtcRange, ...]
    """The parts of the range that no readable event file has, or whose events are invalid."""
    findings: tuple[Finding, ...]
    unreachable: tuple[str, ...]


def build_mefs(
    config: Config,
    gtcs: GtcRange,
    folder: Path,
    *,
    archive: Target | None = None,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> BuildResult:
    """Make MEFs for exactly one range in `folder`, from the tree, the archive and `fill_from`.

    The limits are those of `generate`, whose state is neither read nor changed.
    """
    skip = all_but([gtcs])
    with (
        open_store(config, plugins, clock, archive) as store,
        disk.disk_errors(folder),
        store.reader() as reader,
        closing(MefCutter(store, folder / ".mefpub-build-")) as cutter,
    ):
        # All of the own tree, since the advice for a damaged file depends on where that ends.
        local, failures = list_files([store.own], GtcSet())
        remote, unanswered = list_files(store.others, GtcSet(skip))
        disk.make_folder(folder)
        mefs = [mef for run in reader.read([*local, *remote], skip) for mef in cutter.feed(run)]
        mefs += [cutter.cut()] if cutter.open_gtcs else []
        for mef in mefs:
            assert mef.path is not None
            disk.rename(mef.path, folder / str(mef.entry.mef))
    invalid = invalid_events(cutter.invalid, cutter.causes, then=", then recover again")
    return BuildResult(
        mefs=tuple(mef.entry for mef in mefs),
        missing=tuple(GtcSet(mef.entry.mef.gtcs for mef in mefs).missing(gtcs)),
        findings=(*reader.findings, *invalid),
        unreachable=tuple(map(str, (*failures, *unanswered, *reader.failures))),
    )
