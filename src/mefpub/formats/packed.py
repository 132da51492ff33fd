"""Bytes that wait in memory, compressed. A report takes about a fifth of its size so."""

import hashlib
import io

# After a large block is freed, malloc serves such sizes from its heap, and does not give them back.
_PIECE_BYTES = 256 * 1024


class Packed:
    def __init__(self, data: bytes) -> None:
        from isal.isal_zlib import compress

        self.size = len(data)
        self._digest = hashlib.sha256(data).digest()
        self._pieces = [compress(data[at : at + _PIECE_BYTES], 1) for at in range(0, self.size, _PIECE_BYTES)]

    def __bytes__(self) -> bytes:
        from isal.isal_zlib import decompress

        data = io.BytesIO()
        data.writelines(map(decompress, self._pieces))
        return data.getvalue()

    def holds(self, data: bytes) -> bool:
        return len(data) == self.size and hashlib.sha256(data).digest() == self._digest
