"""Text as editors and spreadsheets save it."""

import codecs

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def wide_encoding(data: bytes) -> str | None:
    """The UTF-16 or UTF-32 codec of text that begins with `data`, or None if it has a byte per letter."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:256]
    if b"\0" not in head:
        return None
    # Without a mark, mostly Latin UTF-16 shows as a zero in every other byte.
    even, odd, pairs = head[0::2].count(0), head[1::2].count(0), len(head) // 2
    if min(even, odd) * 8 > pairs or max(even, odd) * 2 <= pairs:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def as_utf8(data: bytes) -> bytes:
    """The text with LF line ends and no byte order mark, and in UTF-8 if it was in a wide encoding.

    Bytes of a legacy 8-bit encoding stay as they are, since nothing tells which one it is.
    """
    if encoding := wide_encoding(data):
        decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
        step = 1024 * 1024
        pieces = (
            decoder.decode(data[at : at + step], at + step >= len(data)) for at in range(0, len(data), step)
        )
        data = b"".join(piece.encode() for piece in pieces)
    # Files that were joined have a mark at the start of each part.
    if not data.isascii():
        data = data.replace(codecs.BOM_UTF8, b"")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
