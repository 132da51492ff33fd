"""A sliding view of content that is too large for memory."""

from collections.abc import Callable

from mefpub.errors import DamagedFileError
from mefpub.formats.limits import MAX_TOKEN_BYTES

Fill = Callable[[memoryview], int]
"""Writes the next bytes into a view and returns how many. It gives none only at the end."""


class Window:
    """The buffered bytes are `data[start:end]`. A scanner moves `start` past those it is done with.

    The buffer is filled in place, and can serve for file after file: fresh memory for each piece
    costs nearly as much as inflating it.
    """

    def __init__(self, fill: Fill, buffer: bytearray) -> None:
        self.fill = fill
        self.data = buffer
        self.start = 0
        self.end = 0
        self._passed = 0

    @property
    def offset(self) -> int:
        """Of `start`, in the whole content."""
        return self._passed + self.start

    def more(self) -> bool:
        """Read on, keeping the buffered bytes. False at the end of the content."""
        kept = self.data[self.start : self.end]
        if len(kept) > MAX_TOKEN_BYTES:
            raise self.damage(f"one tag or string is longer than the limit of {MAX_TOKEN_BYTES:,} bytes")
        # Doubling keeps a long token from being scanned over and over.
        if len(kept) * 2 > len(self.data):
            self.data = bytearray(min(len(kept) * 2, MAX_TOKEN_BYTES + 1))
        self.data[: len(kept)] = kept
        self._passed += self.start
        self.start = 0
        self.end = len(kept) + self.fill(memoryview(self.data)[len(kept) :])
        return self.end > len(kept)

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left."""
        while self.end - self.start < size and self.more():
            pass
        return bytes(self.data[self.start : min(self.start + size, self.end)])

    def take(self) -> bytes:
        """The next piece, which is empty only at the end."""
        if self.start == self.end:
            self.more()
        piece = bytes(memoryview(self.data)[self.start : self.end])
        self.start = self.end
        return piece

    def damage(self, cause: str) -> DamagedFileError:
        return DamagedFileError(f"{cause}, at byte {self.offset:,} of the content")


def fill_from(next_piece: Callable[[], bytes]) -> Fill:
    """Fills from a source whose pieces have any size, and whose last is empty."""
    rest = memoryview(b"")

    def fill(view: memoryview) -> int:
        nonlocal rest
        rest = rest or memoryview(next_piece())
        size = min(len(view), len(rest))
        view[:size], rest = rest[:size], rest[size:]
        return size

    return fill
