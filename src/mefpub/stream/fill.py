"""`stream fill`: the missing GTCs from other trees, or from a transaction log."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from mefpub.backend import RecordLayout
from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import StreamName
from mefpub.generate.consumption import states_in_use
from mefpub.registry.plugins import Registry, installed
from mefpub.storage.layout import unique
from mefpub.storage.target import Target
from mefpub.stream.check import StreamGap, gap_findings, graded_gaps
from mefpub.stream.draft import Draft
from mefpub.stream.parser import Intake
from mefpub.stream.read import gather
from mefpub.stream.repeats import Repeats
from mefpub.stream.sorter import Sorter
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.advice import by_log, by_writing
from mefpub.tree.compression import content
from mefpub.tree.listing import Listing, span
from mefpub.tree.locks import command_lock, names_lock, own_folder
from mefpub.tree.reader import (
    Piece,
    Reader,
    Run,
    UnknownLayoutError,
    all_but,
    damage_finding,
    pieces_of,
    runs_in,
)
from mefpub.tree.record_layout import layouts_of
from mefpub.tree.store import Source, Tree, other_trees, own_tree, stream_path

log = logging.getLogger(__name__)

_STEM = "fill-"
_FOLDER = "filling"


@dataclass(frozen=True)
class FillResult:
    filled: tuple[GtcRange, ...] = ()
    gaps: tuple[StreamGap, ...] = ()
    """The gaps that remain. Each has a finding."""
    findings: tuple[Finding, ...] = ()
    unreachable: tuple[str, ...] = ()
    """Why a tree could not be read."""
    corrected: tuple[GtcRange, ...] = ()
    """The invalid transactions that the log has corrected."""


def fill_stream(
    config: Config,
    gtcs: GtcRange | None = None,
    *,
    transaction_log: BinaryIO | None = None,
    dry_run: bool = False,
    archive: Target | None = None,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> FillResult:
    """Fill the tree's gaps that are within retention and `max_fill` from the archive and `fill_from`.

    With a `transaction_log` in JSON Lines, fill every gap from that instead. With `gtcs`, fill what the
    tree lacks of that range, however old or wide, and even if it has expired. The log also corrects invalid
    transactions: those in `gtcs`, or else those that `generate` holds.
    """
    own, root, clock = own_tree(config, plugins), stream_path(config), clock or Clock()
    layouts, settings = layouts_of(config, plugins), config.stream
    listing = own.list()
    gaps = graded_gaps(listing, settings.retention, clock.time())
    unasked = [gap for gap in gaps if gap.grade == "fillable" and gap.gtcs.width <= settings.max_fill]
    wanted = _lacking(listing, gtcs) if gtcs else [gap.gtcs for gap in (gaps if transaction_log else unasked)]
    corrected: tuple[GtcRange, ...] = ()
    still_invalid: list[Finding] = []
    with disk.disk_errors(root), closing(_Filler(config, own, layouts, dry_run)) as filler:
        if wanted or transaction_log:
            with nullcontext() if dry_run else command_lock(root, "fill", "another fill is running"):
                filler.resume()
                if transaction_log:
                    held = (each for state in states_in_use(config) for each in state.held.gtcs)
                    with closing(Repeats(config, plugins, clock, dry_run=dry_run)) as repeats:
                        filler.take_log(transaction_log, wanted, repeats, GtcSet([gtcs] if gtcs else held))
                    corrected, still_invalid = tuple(repeats.corrected), repeats.findings
                else:
                    with other_trees(config, archive, plugins, clock, fill_from=True) as trees:
                        filler.take_trees(trees, wanted)
    if filler.filled and not dry_run:
        gaps = graded_gaps(own.list(), settings.retention, clock.time())
    remaining = tuple(
        StreamGap(part.min_gtc, part.max_gtc, gap.grade, gap.before, gap.after)
        for gap in gaps
        for part in filler.filled.missing(gap.gtcs)
    )
    unfound = [part for each in wanted for part in filler.filled.missing(each)]
    tried = GtcSet(unfound)
    findings = (
        *filler.findings,
        *still_invalid,
        *(_unfound(part, from_log=transaction_log is not None) for part in unfound),
        *gap_findings(config, [gap for gap in remaining if not tried.covers(gap.gtcs)], archive, plugins),
        *([_beyond(gtcs)] if gtcs and gtcs.min_gtc > _highest(listing) else []),
    )
    if not dry_run:
        (plugins or installed()).announce(findings)
    return FillResult(tuple(filler.filled), remaining, findings, tuple(map(str, filler.failures)), corrected)


def _lacking(listing: Listing, gtcs: GtcRange) -> list[GtcRange]:
    """Nothing above the tree's highest GTC is filled, since that is where `stream write` goes on."""
    last = min(gtcs.max_gtc, _highest(listing))
    if gtcs.min_gtc <= last < gtcs.max_gtc:
        log.warning("the tree ends at GTC %d; what lies above is for `mefpub stream write`", last)
    return GtcSet(file.gtcs for file in listing.files).missing(GtcRange(gtcs.min_gtc, last))


def _highest(listing: Listing) -> int:
    return max((gtcs.max_gtc for gtcs in listing.known()), default=-1)


def _beyond(gtcs: GtcRange) -> Finding:
    return Finding("gap", f"the GTCs {gtcs} lie above the tree's highest; {by_writing(gtcs)}")


def _unfound(gtcs: GtcRange, *, from_log: bool) -> Finding:
    cause = "the log does not have them" if from_log else "no other tree could give them"
    return Finding("gap", f"the GTCs {gtcs} are missing, and {cause}; {by_log(gtcs)}")


class _Filler:
    """Makes each file under a hidden name, and adds it to the tree if its GTCs are still missing then."""

    def __init__(self, config: Config, own: Tree, layouts: Sequence[RecordLayout], dry_run: bool) -> None:
        self.filled = GtcSet()
        self.findings: list[Finding] = []
        self.failures: list[TargetError] = []
        self._settings = config.stream
        self._own = own
        self._root = stream_path(config)
        self._hidden = own_folder(self._root)
        self._layouts = layouts
        self._dry_run = dry_run
        self._file: disk.NewFile | None = None

    def resume(self) -> None:
        if not self._dry_run:
            disk.remove_drafts(self._hidden, _STEM)
            disk.make_folder(self._hidden / _FOLDER)
            disk.remove_drafts(self._hidden / _FOLDER, "")

    def close(self) -> None:
        if self._file:
            self._file.close()

    def take_log(
        self, source: BinaryIO, wanted: Sequence[GtcRange], repeats: Repeats, correctable: GtcSet
    ) -> None:
        sorter = Sorter(GtcSet(all_but(wanted)), self._settings.reorder_window, float("inf"))

        def runs(intake: Intake) -> Iterator[Run]:
            for batch in intake.batches(source, lambda: False):
                if correctable:
                    repeats.compare(
                        [each for each in batch if correctable.covers(GtcRange(each.gtc, each.gtc))]
                    )
                yield from sorter.push(batch, 0)
            yield from sorter.drain()

        with Intake(None if self._dry_run else self._hidden, "mefpub stream fill --log") as intake:
            self._write(runs(intake), is_archived=False)
        self.findings += intake.findings

    def take_trees(self, trees: Sequence[Tree], wanted: Sequence[GtcRange]) -> None:
        skip = all_but(wanted)
        sources, self.failures = gather(trees, GtcSet(skip))
        archive = trees[0] if self._settings.archive else None
        # Whatever a file failed to give is asked of the remaining ones in the next round.
        while pieces := pieces_of(sources, [*skip, *self.filled]):
            for piece in pieces:
                self._take(piece, is_archived=piece.source.tree is archive)
            used = {piece.source for piece in pieces}
            sources = [source for source in sources if source not in used]

    def _take(self, piece: Piece, *, is_archived: bool) -> None:
        source = piece.source
        if piece.gtcs != source.file.gtcs or source.file.state == "writing":
            with Reader(self._layouts) as reader:
                self._write(reader.read([source], all_but([piece.gtcs])), is_archived=is_archived)
            self.findings += [finding for finding in reader.findings if finding not in self.findings]
            self.failures += reader.failures
            return
        try:
            self._copy(source, is_archived)
        except DamagedFileError as error:
            self.findings.append(damage_finding(source, error))
        except TargetError as error:
            self.failures.append(error)

    def _copy(self, source: Source, is_archived: bool) -> None:
        """A whole file is copied as it is, so its layout need not be known."""
        stream = source.tree.open(source.file)
        if stream is None:
            return
        with stream:
            _check_whole(stream, source, self._layouts)
            if self._dry_run:
                self.filled.add(source.file.gtcs)
                return
            self._file = disk.NewFile(self._hidden / f"{_STEM}{unique()}")
            stream.seek(0)
            while data := stream.read(1 << 20):
                self._file.write(data)
        self._add(self._file, source.file.name, is_archived)

    def _write(self, runs: Iterable[Run], *, is_archived: bool) -> None:
        draft, limit = None, self._settings.gtcs_per_file
        for run in runs:
            if self._dry_run:
                self.filled.add(GtcRange(run[0].gtc, run[-1].gtc))
            while run and not self._dry_run:
                if draft and (draft.gtcs.width == limit or not draft.is_followed_by(run)):
                    self._add(draft, draft.name("evt"), is_archived)
                    draft = None
                if not draft:
                    self._file = draft = Draft(
                        self._hidden / _STEM, self._layouts[0], self._settings.compress, run
                    )
                room = limit - draft.gtcs.width
                draft.append(run[:room])
                run = run[room:]
        if draft:
            self._add(draft, draft.name("evt"), is_archived)

    def _add(self, file: disk.NewFile, name: StreamName, is_archived: bool) -> None:
        """What comes from the archive is a local copy, `sef_`. Anything else is still to be archived."""
        file.sync()
        file.close()
        name = name.with_prefix("sef" if is_archived else "evt")
        with names_lock(self._root):
            listing = self._own.list(lambda folder: folder.gtcs.overlaps(name.gtcs))
            if any(each.gtcs.overlaps(name.gtcs) for each in listing.files):
                # `stream write` got some of these GTCs meanwhile. The next run takes the rest.
                file.discard()
                return
            self._place(file.path, name, listing)
        self.filled.add(name.gtcs)
        log.info("filled %s", name.gtcs)

    def _place(self, path: Path, name: StreamName, listing: Listing) -> None:
        for folder in listing.folders:
            is_inside = span([folder.name.gtcs, name.gtcs]) == folder.name.gtcs
            if is_inside and folder.name.prefix == ("sef" if name.prefix == "sef" else "dir"):
                disk.rename(path, self._root / str(folder.name) / str(name))
                return
        # A sealed directory of its own, so that the open one, which may be the engine's, keeps its name.
        own = StreamName.of("sef" if name.prefix == "sef" else "rdy", name.time, name.gtcs)
        disk.make_folder(self._hidden / _FOLDER)
        disk.rename(path, self._hidden / _FOLDER / str(name))
        disk.rename(self._hidden / _FOLDER, self._root / str(own))


def _check_whole(stream: BinaryIO, source: Source, layouts: Sequence[RecordLayout]) -> None:
    """Of a file in an unknown layout, only the size and the gzip checksums can be checked."""
    gtcs, size = source.file.gtcs, os.fstat(stream.fileno()).st_size
    if size != source.file.size:
        raise TargetError(f"{source}: {size} of its {source.file.size} bytes arrived")
    try:
        count = sum(map(len, runs_in(stream, layouts, gtcs.min_gtc, gtcs.min_gtc)))
    except UnknownLayoutError:
        stream.seek(0)
        sum(map(len, content(stream)))
        return
    if count != gtcs.width:
        raise DamagedFileError(f"it holds {count} transactions, and its name says {gtcs.width}")
