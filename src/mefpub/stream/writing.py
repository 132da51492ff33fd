"""`stream write`: transactions into event files."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from mefpub.backend import RecordLayout
from mefpub.backend.registry import Registry, installed
from mefpub.config.settings import Config
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import CURRENT
from mefpub.stream import disk
from mefpub.stream.draft import Draft
from mefpub.stream.intake import Intake
from mefpub.stream.layout import layouts_of
from mefpub.stream.ordering import Sorter
from mefpub.stream.records import Run, gtcs_of
from mefpub.stream.rotation import command_lock, names_in, names_lock, own_folder, settle
from mefpub.stream.salvage import DRAFT_STEM, Salvage, held_elsewhere
from mefpub.stream.trees import own_tree, stream_path
from mefpub.target.clock import Clock

log = logging.getLogger(__name__)

_SYNC_EVERY = 0.5
# A file inside an old gap is closed after this long without news, since `generate` waits for that.
_LATE_PATIENCE = 5.0
_BUSY = "another `mefpub stream write` is running; to fill a gap beside it, use `mefpub stream fill --log`"


@dataclass(frozen=True)
class WriteResult:
    stored: int
    """How many transactions are on the disk that were not before."""
    skipped: int
    """How many the tree already had."""
    rejected: int
    gtcs: tuple[GtcRange, ...]
    """The GTCs that were stored."""
    files: int
    sealed: tuple[str, ...]
    rejected_file: Path | None
    findings: tuple[Finding, ...]


def write_stream(
    config: Config,
    source: BinaryIO,
    *,
    dry_run: bool = False,
    on_stored: Callable[[GtcRange], object] | None = None,
    stop: Callable[[], bool] = lambda: False,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> WriteResult:
    """Store the JSON Lines of `source` in the tree, until they end or `stop` returns true.

    `on_stored` is told first of what the tree already knows, so that a sender can see where to go on,
    and then of each range once it is on the disk.
    """
    root, layouts, clock = stream_path(config), layouts_of(config, plugins), clock or Clock()
    with disk.disk_errors(root):
        if dry_run:
            return _rehearse(config, source, stop, plugins)
        disk.make_folder(root / CURRENT)
        with (
            command_lock(root, "write", _BUSY),
            closing(_Writer(config, layouts, on_stored, plugins)) as writer,
            Intake(own_folder(root)) as intake,
        ):
            sorter = Sorter(writer.resume(), config.stream.reorder_window, config.stream.reorder_wait)
            for batch in intake.batches(source, stop):
                now = clock.monotonic()
                for run in sorter.push(batch, now):
                    writer.store(run, now)
                writer.tick(now, is_idle=not batch)
            for run in sorter.drain():
                writer.store(run, clock.monotonic())
            writer.finish()
    result = _result(writer.stored, sorter, intake, writer.files, writer.sealed, writer.salvage.findings)
    (plugins or installed()).announce(result.findings)
    return result


def _rehearse(
    config: Config, source: BinaryIO, stop: Callable[[], bool], plugins: Registry | None
) -> WriteResult:
    known = own_tree(config, plugins).list().known() if stream_path(config).exists() else GtcSet()
    sorter, intake, new = Sorter(known, 0, 0), Intake(None), GtcSet()
    for batch in intake.batches(source, stop):
        for run in sorter.push(batch, 0):
            new.add(gtcs_of(run))
    files = sum(-(-gtcs.width // config.stream.gtcs_per_file) for gtcs in new)
    return _result(new, sorter, intake, files, [], [])


def _result(
    stored: GtcSet, sorter: Sorter, intake: Intake, files: int, sealed: list[str], findings: list[Finding]
) -> WriteResult:
    return WriteResult(
        stored=sum(gtcs.width for gtcs in stored),
        skipped=sorter.skipped,
        rejected=intake.rejected,
        gtcs=tuple(stored),
        files=files,
        sealed=tuple(sealed),
        rejected_file=intake.rejected_file,
        findings=(*findings, *intake.findings),
    )


@dataclass
class _OpenFile:
    draft: Draft
    is_late: bool
    """It lies below the tree's highest GTC, where `stream fill` may be at work too."""
    unreported: int
    grown_at: float


class _Writer:
    """Has at most two files open: one at the tree's end, and one inside an old gap."""

    def __init__(
        self,
        config: Config,
        layouts: Sequence[RecordLayout],
        on_stored: Callable[[GtcRange], object] | None,
        plugins: Registry | None,
    ) -> None:
        self._settings = config.stream
        self._root = stream_path(config)
        self._tree = own_tree(config, plugins)
        self._layout = layouts[0]
        self._on_stored = on_stored or (lambda gtcs: None)
        self._open: dict[bool, _OpenFile] = {}
        self._highest = -1
        self._synced_at = 0.0
        self.salvage = Salvage(self._tree, self._root, layouts, config.stream.compress)
        self.stored = GtcSet()
        self.files = 0
        self.sealed: list[str] = []

    def resume(self) -> GtcSet:
        """Finish what an interrupted run left, and give the GTCs that the tree knows."""
        disk.remove_drafts(own_folder(self._root), DRAFT_STEM)
        with names_lock(self._root):
            for name in names_in(self._root / CURRENT, "mtx"):
                self.salvage.close(self._root / CURRENT / str(name), name.gtcs)
            self.sealed += settle(self._root, self._settings.files_per_dir)
            known = self._tree.list().known()
        self._highest = max((gtcs.max_gtc for gtcs in known), default=-1)
        for gtcs in known:
            self._on_stored(gtcs)
        return known

    def store(self, run: Run, now: float) -> None:
        is_late = run[0].gtc < self._highest
        self._highest = max(self._highest, run[-1].gtc)
        while run:
            file = self._open.get(is_late)
            if file and not file.draft.is_followed_by(run):
                self._show(file, "evt")
            if is_late not in self._open:
                draft = Draft(own_folder(self._root) / DRAFT_STEM, self._layout, self._settings.compress, run)
                self._open[is_late] = _OpenFile(draft, is_late, run[0].gtc, now)
            file = self._open[is_late]
            room = self._settings.gtcs_per_file - file.draft.gtcs.width
            file.draft.append(run[:room])
            file.grown_at = now
            if len(run) >= room:
                self._show(file, "evt")
            run = run[room:]

    def tick(self, now: float, *, is_idle: bool) -> None:
        if not is_idle and now - self._synced_at < _SYNC_EVERY:
            return
        self._synced_at = now
        for file in list(self._open.values()):
            if file.is_late and now - file.grown_at >= _LATE_PATIENCE:
                self._show(file, "evt")
            elif file.unreported in file.draft.gtcs:
                self._show(file, "mtx")

    def finish(self) -> None:
        for file in sorted(self._open.values(), key=lambda file: file.draft.gtcs):
            self._show(file, "evt")

    def close(self) -> None:
        for file in self._open.values():
            file.draft.close()

    def _show(self, file: _OpenFile, prefix: str) -> None:
        """Sync a file, and only then give it the name that says what it holds. `evt` closes it."""
        draft = file.draft
        draft.sync()
        with names_lock(self._root):
            if file.is_late and held_elsewhere(self._tree, draft.path).missing(draft.gtcs) != [draft.gtcs]:
                self.files += len(self.salvage.close(draft.path, draft.gtcs))
                prefix = "evt"
            else:
                path = self._root / CURRENT / str(draft.name(prefix))
                disk.rename(draft.path, path)
                draft.path = path
                self.files += prefix == "evt"
            if prefix == "evt":
                self._open.pop(file.is_late).draft.close()
                self.sealed += settle(self._root, self._settings.files_per_dir)
        if file.unreported in draft.gtcs:
            news = GtcRange(file.unreported, draft.gtcs.max_gtc)
            file.unreported = news.max_gtc + 1
            self.stored.add(news)
            log.info("stored %s", news)
            self._on_stored(news)
