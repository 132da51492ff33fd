"""`stream fill`: the missing GTCs from other trees, or from a transaction log."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from mefpub.backend import RecordLayout
from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import StreamName
from mefpub.generate.consumption import states_in_use
from mefpub.registry.plugins import Registry
from mefpub.storage.layout import unique
from mefpub.storage.target import Target
from mefpub.stream.check import StreamGap, gap_findings, graded_gaps
from mefpub.stream.draft import write_drafts
from mefpub.stream.parser import InputParser
from mefpub.stream.repeats import Repeats
from mefpub.stream.sorter import Sorter
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.advice import by_log, by_writing
from mefpub.tree.compression import content
from mefpub.tree.files import EventFile, TreeListing, gtcs_in
from mefpub.tree.locks import names_lock, own_folder
from mefpub.tree.reader import UnknownLayoutError, damage_finding, pieces_of, runs_in
from mefpub.tree.runs import (
    Run,
    all_but,
    gtcs_of,
    highest,
    only,
    span,
    touches,
)
from mefpub.tree.store import EventStore, list_files, open_store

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
    transactions: those in `gtcs`, or else those that `generate` has kept out of the MEFs.
    """
    with open_store(config, plugins, clock, archive, dry_run) as store, closing(Repeats(store)) as repeats:
        listing, filler = store.require_own().list(), _Filler(store)
        gaps = graded_gaps(store, listing)
        unasked = [
            gap for gap in gaps if gap.grade == "fillable" and gap.gtcs.width <= config.stream.max_fill
        ]
        wanted = _lacking(listing, gtcs) if gtcs else [g.gtcs for g in (gaps if transaction_log else unasked)]
        if wanted or transaction_log:
            with store.lock("fill"):
                filler.resume()
                if transaction_log:
                    invalid = (each for state in states_in_use(config) for each in state.invalid.gtcs)
                    filler.take_log(transaction_log, wanted, repeats, GtcSet([gtcs] if gtcs else invalid))
                else:
                    filler.take_trees(wanted)
        if filler.filled and not dry_run:
            gaps = graded_gaps(store, store.own.list())
        remaining = tuple(
            replace(gap, min_gtc=part.min_gtc, max_gtc=part.max_gtc)
            for gap in gaps
            for part in filler.filled.missing(gap.gtcs)
        )
        unfound = GtcSet(part for each in wanted for part in filler.filled.missing(each))
        cause = "the log does not have them" if transaction_log else "no other tree could give them"
        findings = [*filler.findings, *repeats.findings]
        findings += [Finding("gap", f"the GTCs {g} are missing, and {cause}; {by_log(g)}") for g in unfound]
        findings += gap_findings(store, [gap for gap in remaining if not unfound.covers(gap.gtcs)])
    if gtcs and gtcs.min_gtc > highest(listing.known()):
        findings.append(Finding("gap", f"the GTCs {gtcs} lie above the tree's highest; {by_writing(gtcs)}"))
    store.announce(findings)
    unreachable = tuple(map(str, filler.failures))
    return FillResult(tuple(filler.filled), remaining, tuple(findings), unreachable, tuple(repeats.corrected))


def _lacking(listing: TreeListing, gtcs: GtcRange) -> list[GtcRange]:
    """Nothing above the tree's highest GTC is filled, since that is where `stream write` goes on."""
    last = min(gtcs.max_gtc, highest(listing.known()))
    if gtcs.min_gtc <= last < gtcs.max_gtc:
        log.warning("the tree ends at GTC %d; what lies above is for `mefpub stream write`", last)
    return gtcs_in(listing.files).missing(GtcRange(gtcs.min_gtc, last))


class _Filler:
    """Makes each file under a hidden name, and adds it to the tree if its GTCs are still missing then."""

    def __init__(self, store: EventStore) -> None:
        self.filled = GtcSet()
        self.findings: list[Finding] = []
        self.failures: list[TargetError] = []
        self._store, self._hidden = store, own_folder(store.root)

    def resume(self) -> None:
        if not self._store.dry_run:
            disk.remove_drafts(self._hidden, _STEM)
            disk.make_folder(self._hidden / _FOLDER)
            disk.remove_drafts(self._hidden / _FOLDER, "")

    def take_log(
        self, lines: BinaryIO, wanted: Sequence[GtcRange], repeats: Repeats, correctable: GtcSet
    ) -> None:
        sorter = Sorter(GtcSet(all_but(wanted)), self._store.config.stream.reorder_window, float("inf"))

        def runs(parser: InputParser) -> Iterator[Run]:
            for batch in parser.batches(lines, lambda: False):
                if correctable:
                    repeats.correct([each for each in batch if correctable.covers(only(each.gtc))])
                yield from sorter.push(batch, 0)
            yield from sorter.drain()

        with closing(
            InputParser(None if self._store.dry_run else self._hidden, "stream fill --log")
        ) as parser:
            self._write(runs(parser), "evt")
        self.findings += parser.findings

    def take_trees(self, wanted: Sequence[GtcRange]) -> None:
        skip = all_but(wanted)
        files, self.failures = list_files(self._store.others, GtcSet(skip))
        # Whatever a file failed to give is asked of the remaining ones in the next round.
        while pieces := pieces_of(files, [*skip, *self.filled]):
            for piece in pieces:
                self._take(piece.file, piece.gtcs)
            used = {piece.file for piece in pieces}
            files = [file for file in files if file not in used]

    def _take(self, file: EventFile, gtcs: GtcRange) -> None:
        # What comes from the archive is a local copy. Anything else is still to be archived.
        prefix = "sef" if file.tree in self._store.archives else "evt"
        if gtcs != file.gtcs or file.state == "writing":
            with self._store.reader() as reader:
                self._write(reader.read([file], all_but([gtcs])), prefix)
            self.findings += [finding for finding in reader.findings if finding not in self.findings]
            self.failures += reader.failures
            return
        try:
            self._copy(file, prefix)
        except DamagedFileError as error:
            self.findings.append(damage_finding(file, error))
        except TargetError as error:
            self.failures.append(error)

    def _copy(self, file: EventFile, prefix: str) -> None:
        """A whole file is copied as it is, so its layout need not be known."""
        if not (stream := file.tree.open(file)):
            return
        with stream:
            _check_whole(stream, file, self._store.layouts)
            if self._store.dry_run:
                self.filled.add(file.gtcs)
                return
            stream.seek(0)
            disk.write_file(path := self._hidden / f"{_STEM}{unique()}", stream)
        self._add(path, file.name.with_prefix(prefix))

    def _write(self, runs: Iterable[Run], prefix: str) -> None:
        if self._store.dry_run:
            for run in runs:
                self.filled.add(gtcs_of(run))
        else:
            for draft in write_drafts(self._store, _STEM, runs):
                self._add(draft.path, draft.name(prefix))

    def _add(self, path: Path, name: StreamName) -> None:
        with names_lock(self._store.root):
            listing = self._store.own.list(lambda folder: folder.gtcs.overlaps(name.gtcs))
            if touches(gtcs_in(listing.files), name.gtcs):
                # `stream write` got some of these GTCs meanwhile. The next run takes the rest.
                path.unlink()
                return
            self._place(path, name, listing)
        self.filled.add(name.gtcs)
        log.info("filled %s", name.gtcs)

    def _place(self, path: Path, name: StreamName, listing: TreeListing) -> None:
        root = self._store.root
        for folder in listing.folders:
            is_inside = span([folder.name.gtcs, name.gtcs]) == folder.name.gtcs
            if is_inside and folder.name.prefix == ("sef" if name.prefix == "sef" else "dir"):
                disk.rename(path, root / str(folder.name) / str(name))
                return
        # A sealed directory of its own, so that the open one, which may be the engine's, keeps its name.
        own = StreamName.of("sef" if name.prefix == "sef" else "rdy", name.time, name.gtcs)
        disk.make_folder(self._hidden / _FOLDER)
        disk.rename(path, self._hidden / _FOLDER / str(name))
        disk.rename(self._hidden / _FOLDER, root / str(own))


def _check_whole(stream: BinaryIO, file: EventFile, layouts: Sequence[RecordLayout]) -> None:
    """Of a file in an unknown layout, only the size and the gzip checksums can be checked."""
    gtcs, size = file.gtcs, os.fstat(stream.fileno()).st_size
    if size != file.size:
        raise TargetError(f"{file}: {size} of its {file.size} bytes arrived")
    try:
        count = sum(map(len, runs_in(stream, layouts, gtcs.min_gtc, gtcs.min_gtc)))
    except UnknownLayoutError:
        stream.seek(0)
        sum(map(len, content(stream)))
        return
    if count != gtcs.width:
        raise DamagedFileError(f"it has {count} transactions, and its name says {gtcs.width}")
