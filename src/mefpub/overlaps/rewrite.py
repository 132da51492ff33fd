"""Writes a MEF without some of its events."""

import codecs
import hashlib
import io
import shutil
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from mefpub.events.split import Content
from mefpub.overlaps.keys import marked
from mefpub.overlaps.record import Trim, Version

# zlib and not ISA-L, whose bytes depend on the processor: another machine must be able to make the same file.
_LEVEL = 3
_GZIP = 31
_CHUNK_BYTES = 256 * 1024


def write_without(original: Path, element: str, positions: Sequence[tuple[int, int]], to: Path) -> None:
    """Every other byte of the content stays, but for the white space before each dropped event."""
    if not positions:
        shutil.copyfile(original, to)
        return
    packer = zlib.compressobj(_LEVEL, wbits=_GZIP)
    with original.open("rb") as source, to.open("wb") as sink:
        content = Content(source, element)
        chunks = _chunks(content, positions)
        if content.encoding:
            chunks = codecs.iterencode(codecs.iterdecode(chunks, "utf-8"), content.encoding)
        sink.writelines(map(packer.compress, chunks))
        sink.write(packer.flush())


def _chunks(content: Content, positions: Sequence[tuple[int, int]]) -> Iterator[bytes]:
    chunk = io.BytesIO()
    for piece, is_dropped in marked(islice(content.pieces(), positions[-1][1]), positions):
        chunk.write(piece.before.rstrip() if is_dropped else piece.before + piece.event)
        if chunk.tell() >= _CHUNK_BYTES:
            yield chunk.getvalue()
            chunk = io.BytesIO()
    yield chunk.getvalue()
    yield from content.rest()


def remake(original: Path, trim: Trim, to: Path) -> Version:
    """Trim the original as the record says. Another build of zlib may give other bytes for these events."""
    write_without(original, trim.element, trim.positions, to)
    with to.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
        return Version(trim.sent.events, stream.tell(), digest)
