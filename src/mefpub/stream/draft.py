"""An event file that is being written."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

from mefpub.errors import ConfigError
from mefpub.formats.ranges import GtcRange
from mefpub.formats.stream_names import StreamName
from mefpub.storage.layout import unique
from mefpub.tree.compression import CompressedFile, member
from mefpub.tree.locks import own_folder
from mefpub.tree.runs import Run
from mefpub.tree.store import EventStore

# With transactions of a KB, a block stays in the processor's cache.
_BLOCK = 1000


class Draft(CompressedFile):
    """It begins under a hidden name, and gets its real one only when that is true of its synced content."""

    def __init__(self, store: EventStore, stem: str, first: Run) -> None:
        super().__init__(own_folder(store.root) / f"{stem}{unique()}")
        self._layout = store.layouts[0]
        self._settings = store.config.stream
        self._time = first[0].time
        self.gtcs = GtcRange(first[0].gtc, first[0].gtc - 1)

    @property
    def room(self) -> int:
        return self._settings.gtcs_per_file - self.gtcs.width

    def name(self, prefix: str) -> StreamName:
        return StreamName.of(prefix, self._time, self.gtcs, ".gz" if self._settings.compress else "")

    def accepts(self, run: Run) -> bool:
        return self.room > 0 and run[0].gtc == self.gtcs.max_gtc + 1

    def append(self, run: Run) -> Run:
        """Gives the part of the run for which the file has no room."""
        run, rest = run[: self.room], run[self.room :]
        for at in range(0, len(run), _BLOCK):
            block = run[at : at + _BLOCK]
            try:
                data = (b"" if self.gtcs.width else self._layout.header()) + self._layout.encode(block)
            except Exception as error:
                raise ConfigError(f"the record layout {self._layout.name} cannot write: {error!r}") from error
            self.write_block(partial(member if self._settings.compress else bytes, data))
            self.gtcs = GtcRange(self.gtcs.min_gtc, block[-1].gtc)
        return rest


def write_drafts(store: EventStore, stem: str, runs: Iterable[Run]) -> Iterator[Draft]:
    """The runs in files that are synced and closed, and still under hidden names."""
    remaining = iter(runs)
    run = next(remaining, ())
    while run:
        with closing(Draft(store, stem, run)) as draft:
            while run and draft.accepts(run):
                run = draft.append(run) or next(remaining, ())
            draft.sync()
        yield draft
