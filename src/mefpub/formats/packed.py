"""Bytes that wait in memory, compressed. A report takes about a fifth of its size so."""

import hashlib
import io
from collections.abc import Iterable, Iterator

# After a large block is freed, malloc serves such sizes from its heap, and does not give them back.
_PIECE_BYTES = 256 * 1024


class Packed:
    def __init__(self, data: bytes | Iterable[bytes]) -> None:
        from isal.isal_zlib import compress

        digest, self._size = hashlib.sha256(), 0
        self._pieces: list[bytes] = []
        for piece in _even(pieces(data)):
            digest.update(piece)
            self._size += len(piece)
            self._pieces.append(compress(piece, 1))
        self.digest = digest.digest()

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        from isal.isal_zlib import decompress

        return map(decompress, self._pieces)

    def drain(self) -> Iterator[bytes]:
        """The pieces for the last time. Each is freed as it is given."""
        from isal.isal_zlib import decompress

        while self._pieces:
            yield decompress(self._pieces.pop(0))

    def __bytes__(self) -> bytes:
        data = io.BytesIO()
        data.writelines(self)
        return data.getvalue()


def pieces(data: bytes | Iterable[bytes]) -> Iterator[bytes]:
    if not isinstance(data, bytes):
        return iter(data)
    return (data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES))


def _even(parts: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes in pieces of one size, but for the last."""
    rest = b""
    for part in parts:
        rest += part
        while len(rest) >= _PIECE_BYTES:
            yield rest[:_PIECE_BYTES]
            rest = rest[_PIECE_BYTES:]
    if rest:
        yield rest
