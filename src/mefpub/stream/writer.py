"""The event files that `stream write` has open: when they are synced, named and rotated."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mefpub.errors import DamagedFileError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import CURRENT, StreamName
from mefpub.stream.draft import Draft, write_drafts
from mefpub.system import disk
from mefpub.tree.advice import by_writing
from mefpub.tree.arrivals import Arrivals, begin_arrivals, write_arrivals
from mefpub.tree.files import gtcs_in
from mefpub.tree.locks import has_writer, names_lock, own_folder
from mefpub.tree.reader import runs_in
from mefpub.tree.runs import Run, gtcs_of, highest, span, touches, within
from mefpub.tree.store import EventStore

log = logging.getLogger(__name__)

OnStored = Callable[[GtcRange], object]

_STEM = "write-"
_SYNC_EVERY = 0.5
# A file inside an old gap is closed once it has not grown for this long, since no more is likely to come.
_LATE_TIMEOUT = 5.0
ARCHIVE_WITHIN = 600.0
"""With an archive, a file is rotated and a directory is sealed once its first event is this old."""
# `generate` reads an open file from its start, and a quiet engine's has a gzip member for each transaction.
_ROTATE_WITHIN = 3600.0


@dataclass(eq=False, repr=False)
class _OpenFile:
    draft: Draft
    is_late: bool
    """It lies below the tree's highest GTC, where `stream fill` may be at work too."""
    unreported: int
    opened_at: float
    grown_at: float
    came_at: float = math.inf
    """Of the oldest transaction that is not yet synced."""


class DryRunWriter:
    """Counts what would be stored."""

    def __init__(self, store: EventStore) -> None:
        self._store = store
        self.stored = GtcSet()
        self.sealed: list[str] = []
        self.findings: list[Finding] = []

    @property
    def files(self) -> int:
        return sum(-(-gtcs.width // self._store.config.stream.gtcs_per_file) for gtcs in self.stored)

    def resume(self) -> GtcSet:
        return self._store.own.list().known() if self._store.root.exists() else GtcSet()

    def write(self, run: Run, now: float, waited: float = 0.0) -> None:
        self.stored.add(gtcs_of(run))

    def _nothing(self, now: float = 0.0) -> None:
        """No file is open."""

    tick = sync = finish = close = _nothing


class Writer:
    """Has at most two files open: one at the tree's end, and one inside an old gap."""

    def __init__(self, store: EventStore, on_stored: OnStored | None = None) -> None:
        self._store, self._root, self._on_stored = store, store.root, on_stored
        self._open: dict[bool, _OpenFile] = {}
        self._highest = -1
        self._synced_at = 0.0
        self._arrivals = Arrivals()
        self._longest_open = ARCHIVE_WITHIN if store.config.stream.archive else _ROTATE_WITHIN
        self.stored = GtcSet()
        self.files = 0
        self.sealed: list[str] = []
        self.findings: list[Finding] = []

    def resume(self) -> GtcSet:
        """Finish what an interrupted run left, and give the GTCs that the tree knows."""
        disk.make_folder(self._root / CURRENT)
        disk.make_folder(own_folder(self._root))
        with names_lock(self._root):
            self._arrivals = begin_arrivals(self._root)
            self._close_abandoned()
            self._rotate()
            known = self._store.own.list().known()
        self._highest = highest(known)
        return known

    def seal_early(self) -> None:
        """Seal the open directory, with the files of a writer that died. Another may be running."""
        with names_lock(self._root):
            try:
                if not has_writer(self._root):
                    self._close_abandoned()
            except DamagedFileError as error:
                self.findings.append(Finding("damaged", str(error), file=str(self._root / CURRENT)))
            self._rotate(least=1)

    def _close_abandoned(self) -> None:
        disk.remove_drafts(own_folder(self._root), _STEM)
        for name in _names_in(self._root / CURRENT, "mtx"):
            self._rewrite(self._root / CURRENT / str(name), name.gtcs)

    def write(self, run: Run, now: float, waited: float = 0.0) -> None:
        """`waited` is how long ago it came, which counts towards `generate.max_age`."""
        is_late = run[0].gtc < self._highest
        self._highest = max(self._highest, run[-1].gtc)
        while run:
            if is_late not in self._open:
                draft = Draft(self._store, _STEM, run)
                self._open[is_late] = _OpenFile(draft, is_late, run[0].gtc, now, now)
            file = self._open[is_late]
            if file.draft.accepts(run):
                run, file.grown_at = file.draft.append(run), now
                file.came_at = min(file.came_at, now - waited)
            if run or not file.draft.room:
                self._commit(file, "evt")

    def tick(self, now: float) -> None:
        """Close a file that is old, or late and no longer growing, and sync if that is due."""
        for file in list(self._open.values()):
            has_stalled = file.is_late and now - file.grown_at >= _LATE_TIMEOUT
            if has_stalled or now - file.opened_at >= self._longest_open:
                self._commit(file, "evt")
        if now - self._synced_at >= _SYNC_EVERY:
            self._synced_at = now
            self.sync()

    def sync(self) -> None:
        """Make all that was written readable under a name."""
        for file in list(self._open.values()):
            if file.unreported in file.draft.gtcs:
                self._commit(file, "mtx")

    def finish(self) -> None:
        for file in sorted(self._open.values(), key=lambda file: file.draft.gtcs):
            self._commit(file, "evt")

    def close(self) -> None:
        for file in self._open.values():
            file.draft.close()

    def _commit(self, file: _OpenFile, prefix: str) -> None:
        """Sync a file, and only then give it the name that says what it contains. `evt` closes it."""
        draft = file.draft
        draft.sync()
        if file.unreported in draft.gtcs:
            # Before the name, so that `generate` never sees the GTCs without their time.
            new, clock = GtcRange(file.unreported, draft.gtcs.max_gtc), self._store.clock
            waited, file.came_at = max(clock.monotonic() - file.came_at, 0), math.inf
            self._note(self._arrivals.with_stored(new, clock.time() - waited))
        with names_lock(self._root):
            if file.is_late and touches(self._known_without(draft.path), draft.gtcs):
                self.files += self._rewrite(draft.path, draft.gtcs)
                prefix = "evt"
            else:
                path = self._root / CURRENT / str(draft.name(prefix))
                disk.rename(draft.path, path)
                draft.path = path
                self.files += prefix == "evt"
            if prefix == "evt":
                self._open.pop(file.is_late).draft.close()
                self._rotate()
        self._note(self._arrivals)
        if file.unreported in draft.gtcs:
            new = GtcRange(file.unreported, draft.gtcs.max_gtc)
            file.unreported = new.max_gtc + 1
            self.stored.add(new)
            log.info("stored %s", new)
            if self._on_stored:
                self._on_stored(new)

    def _note(self, arrivals: Arrivals) -> None:
        arrivals = arrivals.with_open(each.draft.gtcs.min_gtc for each in self._open.values())
        if arrivals != self._arrivals:
            self._arrivals = arrivals
            write_arrivals(self._root, arrivals)

    def _rotate(self, least: int | None = None) -> None:
        """Move each closed file into the `dir_` directory, and seal that when it is full or has `least`.

        Any step may have been the last before a crash, so the directory's name is corrected first.
        """
        root, limit = self._root, self._store.config.stream.files_per_dir
        waiting, folders = _names_in(root / CURRENT, "evt"), _names_in(root, "dir")
        while folders or waiting:
            folder = folders.pop(0) if folders else StreamName.of("dir", waiting[0].time, waiting[0].gtcs)
            path = root / str(folder)
            disk.make_folder(path)
            files = _names_in(path, "evt")
            while waiting and len(files) < limit:
                files.append(waiting.pop(0))
                disk.rename(root / CURRENT / str(files[-1]), path / str(files[-1]))
            if files:
                prefix = "rdy" if len(files) >= (least or limit) else "dir"
                name = StreamName.of(prefix, min(f.time for f in files), span(f.gtcs for f in files))
                if name != folder:
                    disk.rename(path, root / str(name))
                self.sealed += [str(name)] if prefix == "rdy" else []

    def _known_without(self, path: Path) -> GtcSet:
        listing = self._store.own.list()
        others = (file for file in listing.files if file.path != f"{CURRENT}/{path.name}")
        return GtcSet([*listing.expired, *gtcs_in(others)])

    def _rewrite(self, path: Path, promised: GtcRange) -> int:
        """Close a file that a crash left or a fill overtook, and give the number of files that replace it.

        They get its whole records that no other file has. It goes last, so a crash only means doing it again.
        """
        known, aside = self._known_without(path), own_folder(self._root) / f"damaged-{path.name}"
        runs, findings = self._whole_records(path, promised, aside), len(self.findings)
        parts = (within(run, gtcs) for run in runs for gtcs in known.missing(gtcs_of(run)))
        drafts = list(write_drafts(self._store, _STEM, parts))
        for draft in drafts:
            disk.rename(draft.path, self._root / CURRENT / str(draft.name("evt")))
        if len(self.findings) > findings:
            disk.rename(path, aside)
        else:
            path.unlink()
            disk.sync_folder(path.parent)
        return len(drafts)

    def _whole_records(self, path: Path, promised: GtcRange, aside: Path) -> Iterator[Run]:
        """Damage beyond `promised` is the torn end that a crash leaves, and was never reported as stored."""
        at, cause = promised.min_gtc, "it ends early"
        with path.open("rb") as stream:
            try:
                for run in runs_in(stream, self._store.layouts, at, at):
                    at = run[-1].gtc + 1
                    yield run
            except DamagedFileError as error:
                cause = str(error)
        if at == promised.min_gtc:
            raise DamagedFileError(
                f"{path}: cannot go on from this open file: {cause}. "
                "If no other program is writing to this tree, move the file out of it"
            )
        if at <= promised.max_gtc:
            message = f"{cause}, and is kept as {aside}; {by_writing(GtcRange(at, promised.max_gtc))}"
            self.findings.append(Finding("damaged", message, file=str(path)))


def _names_in(path: Path, prefix: str) -> list[StreamName]:
    names = (name for name in os.listdir(path) if name.startswith(prefix))
    return sorted(filter(None, map(StreamName.parse_folder if prefix == "dir" else StreamName.parse, names)))
