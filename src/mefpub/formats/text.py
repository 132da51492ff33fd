"""Text as editors, spreadsheets and shells save it. No other module decides on an encoding."""

import codecs
import json
import math
from collections.abc import Iterable, Iterator
from itertools import chain

_HEAD_BYTES = 4
_PIECE_BYTES = 1024 * 1024


def wide_encoding(head: bytes) -> str | None:
    """The UTF-16 or UTF-32 codec of text that begins with `head`, or None if it has a byte per letter."""
    # JSON's rule reads the byte order mark, or else the first four bytes. Statistical detectors misread
    # short files and files of numbers.
    encoding = json.detect_encoding(head[:_HEAD_BYTES])
    # Zeros are what a power cut leaves, and no first letter.
    return None if encoding.startswith("utf-8") or head.startswith(bytes(_HEAD_BYTES)) else encoding


def utf8_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The text in UTF-8 without a leading byte order mark. Each chunk, even an empty one, gives one at once.

    Bytes of an 8-bit encoding stay as they are. Broken UTF-16 or UTF-32 becomes escapes such as `\\xd8`.
    """
    head, rest = b"", iter(chunks)
    for chunk in rest:
        head += chunk
        if len(head) >= _HEAD_BYTES:
            break
        yield b""
    if encoding := wide_encoding(head):
        decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
        yield from (decoder.decode(chunk).encode() for chunk in chain([head], rest))
        yield decoder.decode(b"", final=True).encode()
    else:
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from rest


def as_utf8(data: bytes) -> bytes:
    """The same for a whole file."""
    if not wide_encoding(data):
        return data
    return b"".join(utf8_chunks(data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES)))


def plain_lines(data: bytes) -> bytes:
    """UTF-8 with LF line ends, and without the byte order mark that each part of a joined file has."""
    if not data.isascii():
        data = data.replace(codecs.BOM_UTF8, b"")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def decode_text(data: bytes) -> str:
    """A file's text with LF line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    data = plain_lines(as_utf8(data))
    if data.isascii():  # Saves the import at nearly every start.
        return data.decode()
    from charset_normalizer import from_bytes

    # A sample of one letter turns the scoring off, which takes a password in UTF-8 for Windows-1252.
    encodings = ["utf_8", "cp1252", "latin_1"]
    found = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=encodings, preemptive_behaviour=False
    )
    return str(found.best())
