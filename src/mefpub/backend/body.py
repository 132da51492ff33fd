"""The content of one request to an object store, in bounded memory."""

import base64
import hashlib
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from mefpub.backend.errors import PermanentError
from mefpub.backend.files import Upload

if TYPE_CHECKING:
    from asyncio import Timeout

_PIECE = 2**18


class Body:
    """An upload, or its part from `start` on. Iterate over it to send it.

    What is sent is read through `Upload.open` exactly once. A source that cannot be read, or has
    changed its size, is a `PermanentError` before the last byte is given out.
    """

    def __init__(self, upload: Upload, start: int = 0, most: int | None = None) -> None:
        self.size = min(upload.size - start, most or upload.size)
        self._upload, self._start = upload, start
        if self.size <= _PIECE:
            self._whole: bytes | None = b"".join(self._pieces(upload))
            digest = hashlib.md5(self._whole, usedforsecurity=False)
        else:
            self._whole, digest = None, hashlib.md5(usedforsecurity=False)
            # From a plain copy, since an upload's own `open` may pace or count what goes to the wire.
            for piece in self._pieces(Upload(upload.name, upload.source, upload.size, upload.staging_name)):
                digest.update(piece)
        self.md5 = base64.b64encode(digest.digest()).decode()

    def __iter__(self) -> Iterator[bytes]:
        return self._pieces(self._upload) if self._whole is None else iter([self._whole])

    async def stream(self, deadline: "Timeout", seconds: float) -> AsyncIterator[bytes]:
        """For aiohttp, which has no timeout for an upload that stalls. Each piece gets `seconds`."""
        import asyncio

        source = iter(self)
        while True:
            # Reading may wait for the target's bandwidth.
            deadline.reschedule(None)
            piece = await asyncio.to_thread(next, source, b"") if self._whole is None else next(source, b"")
            deadline.reschedule(asyncio.get_running_loop().time() + seconds)
            if not piece:
                return
            yield piece

    def _pieces(self, upload: Upload) -> Iterator[bytes]:
        end = self._start + self.size
        # A local failure must not pass for the store's, least of all for its "not found".
        try:
            with upload.open() as source:
                if self._start:
                    source.seek(self._start)
                for at in range(self._start, end or 1, _PIECE):
                    wanted = min(_PIECE, end - at)
                    # Asking for a byte past the end shows a file that has grown.
                    piece = source.read(wanted + (at + wanted == upload.size))
                    if len(piece) != wanted:
                        raise PermanentError(f"the source of {upload.name} is no longer {upload.size} bytes")
                    yield piece
        except OSError as error:
            raise PermanentError(f"cannot read the source of {upload.name}: {error.strerror}") from error
