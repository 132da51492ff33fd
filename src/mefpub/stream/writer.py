"""The event files that `stream write` has open: when they are synced, named and rotated."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mefpub.backend import RecordLayout
from mefpub.config.settings import Config
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import CURRENT
from mefpub.registry.plugins import Registry
from mefpub.stream.draft import Draft
from mefpub.stream.salvage import DRAFT_STEM, Salvage, held_elsewhere
from mefpub.system import disk
from mefpub.tree.locks import names_in, names_lock, own_folder, settle
from mefpub.tree.reader import Run
from mefpub.tree.store import own_tree, stream_path

log = logging.getLogger(__name__)

_SYNC_EVERY = 0.5
# A file inside an old gap is closed after this long without news, since `generate` waits for that.
_LATE_PATIENCE = 5.0


@dataclass
class _OpenFile:
    draft: Draft
    is_late: bool
    """It lies below the tree's highest GTC, where `stream fill` may be at work too."""
    unreported: int
    grown_at: float


class Writer:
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

    def sync(self) -> None:
        """Make all that was stored readable under a name."""
        for file in list(self._open.values()):
            if file.unreported in file.draft.gtcs:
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
