"""Closes an open event file that cannot simply be renamed: a crash left it, or a fill overtook it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mefpub.backend import RecordLayout
from mefpub.errors import DamagedFileError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import CURRENT, StreamName
from mefpub.stream.draft import Draft
from mefpub.system import disk
from mefpub.tree.advice import by_writing
from mefpub.tree.locks import own_folder
from mefpub.tree.reader import Run, gtcs_of, runs_in, within
from mefpub.tree.store import Tree

DRAFT_STEM = "write-"


def held_elsewhere(tree: Tree, path: Path) -> GtcSet:
    """The GTCs that the tree knows without the file at `path`."""
    listing = tree.list()
    others = (file.gtcs for file in listing.files if file.path != f"{CURRENT}/{path.name}")
    return GtcSet([*listing.expired, *others])


class Salvage:
    """Copies a file's whole records that no other file has into `evt_` files. Needs the names lock.

    The original goes last, so a crash on the way only means doing it again.
    """

    def __init__(self, tree: Tree, root: Path, layouts: Sequence[RecordLayout], compress: bool) -> None:
        self.findings: list[Finding] = []
        self._tree = tree
        self._root = root
        self._layouts = layouts
        self._compress = compress

    def close(self, path: Path, promised: GtcRange) -> list[StreamName]:
        """Damage beyond `promised` is the torn end that a crash leaves, and was never reported as stored."""
        known = held_elsewhere(self._tree, path)
        drafts: list[Draft] = []
        try:
            for run in self._whole_records(path, promised):
                for part in (within(run, gtcs) for gtcs in known.missing(gtcs_of(run))):
                    if not (drafts and drafts[-1].is_followed_by(part)):
                        stem = own_folder(self._root) / DRAFT_STEM
                        drafts.append(Draft(stem, self._layouts[0], self._compress, part))
                    drafts[-1].append(part)
            for draft in drafts:
                draft.sync()
                disk.rename(draft.path, self._root / CURRENT / str(draft.name("evt")))
        finally:
            for draft in drafts:
                draft.close()
        if any(finding.file == str(path) for finding in self.findings):
            disk.rename(path, self._aside(path))
        else:
            path.unlink()
            disk.sync_folder(path.parent)
        return [draft.name("evt") for draft in drafts]

    def _aside(self, path: Path) -> Path:
        return own_folder(self._root) / f"damaged-{path.name}"

    def _whole_records(self, path: Path, promised: GtcRange) -> Iterator[Run]:
        at, cause = promised.min_gtc, "it ends early"
        with path.open("rb") as stream:
            try:
                for run in runs_in(stream, self._layouts, at, at):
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
            lost = GtcRange(at, promised.max_gtc)
            message = f"{cause}, and is kept as {self._aside(path)}; {by_writing(lost)}"
            self.findings.append(Finding("damaged", message, file=str(path)))
