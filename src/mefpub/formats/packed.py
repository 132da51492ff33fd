"""Bytes that wait in memory, compressed. A report takes about a fifth of its size so."""

import hashlib


class Packed:
    def __init__(self, data: bytes) -> None:
        from isal import isal_zlib

        self.size = len(data)
        self._digest = hashlib.sha256(data).digest()
        self._compressed = isal_zlib.compress(data, 1)

    def __bytes__(self) -> bytes:
        from isal import isal_zlib

        return isal_zlib.decompress(self._compressed, bufsize=self.size + 1)

    def holds(self, data: bytes) -> bool:
        return len(data) == self.size and hashlib.sha256(data).digest() == self._digest
