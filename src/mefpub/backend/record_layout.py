"""What a plugin gives to replace the layout of records inside event files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True, slots=True)
class Transaction:
    """One transaction of the engine. `time` is in epoch seconds, and each event is opaque text."""

    gtc: int
    time: int
    events: tuple[str, ...]


class RecordLayout:
    """How transactions are laid out in an event file: a header, then any number of encoded batches.

    The core compresses, syncs and checks the GTCs. An instance is shared, so it keeps no state.
    """

    name: ClassVar[str]
    """The value of `layout` under `[stream]` that selects it for writing."""

    def recognises(self, head: bytes) -> bool:
        """Whether content that begins with `head` is in this layout, of whatever version."""
        raise NotImplementedError

    def header(self) -> bytes:
        """What every file begins with. It should name the layout and its version."""
        raise NotImplementedError

    def encode(self, transactions: Sequence[Transaction]) -> bytes:
        """The bytes to append for some transactions with consecutive GTCs."""
        raise NotImplementedError

    def decode(self, chunks: Iterable[bytes], start: int) -> Iterator[Sequence[Transaction]]:
        """The transactions in a file's content, which comes from its first byte, cut at arbitrary places.

        Yield what is complete before taking the next chunk, since the file may still be growing.
        GTCs below `start` are not wanted and may be left out. Raise `DamagedFileError` with the cause
        for bad content, a torn last record or an unknown version.
        """
        raise NotImplementedError
