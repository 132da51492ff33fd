"""An event file that is being written."""

from functools import partial
from pathlib import Path

from mefpub.backend import RecordLayout
from mefpub.errors import ConfigError
from mefpub.formats.ranges import GtcRange
from mefpub.formats.stream_names import StreamName
from mefpub.storage.layout import unique
from mefpub.tree.compression import CompressedFile, member
from mefpub.tree.reader import Run

# With transactions of a KB, a block stays in the processor's cache.
_BLOCK = 1000


class Draft(CompressedFile):
    """It begins under a hidden name, and gets its real one only when that is true of its synced content."""

    def __init__(self, stem: Path, layout: RecordLayout, compress: bool, first: Run) -> None:
        super().__init__(Path(f"{stem}{unique()}"))
        self._layout = layout
        self._compress = compress
        self._time = first[0].time
        self.gtcs = GtcRange(first[0].gtc, first[0].gtc - 1)

    def name(self, prefix: str) -> StreamName:
        return StreamName.of(prefix, self._time, self.gtcs, ".gz" if self._compress else "")

    def is_followed_by(self, run: Run) -> bool:
        return run[0].gtc == self.gtcs.max_gtc + 1

    def append(self, run: Run) -> None:
        for at in range(0, len(run), _BLOCK):
            block = run[at : at + _BLOCK]
            try:
                data = (b"" if self.gtcs.width else self._layout.header()) + self._layout.encode(block)
            except Exception as error:
                raise ConfigError(f"the record layout {self._layout.name} cannot write: {error!r}") from error
            self.write_block(partial(member if self._compress else bytes, data))
            self.gtcs = GtcRange(self.gtcs.min_gtc, block[-1].gtc)
