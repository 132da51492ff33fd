"""XML read by a real parser: slow, but entities and default attributes need one."""

from collections.abc import Mapping
from itertools import chain
from xml.parsers import expat

from mefpub.errors import DamagedFileError
from mefpub.events.window import Window
from mefpub.formats.limits import MAX_NESTING, MAX_TOKEN_BYTES


def count_with_parser(doctype: bytes, window: Window, element: str, encoding: str) -> int:
    """The events in what follows `doctype`."""
    events = depth = 0

    def opened(tag: str, attributes: Mapping[str, str]) -> None:
        nonlocal events, depth
        depth += 1
        if depth > MAX_NESTING + 1:
            raise DamagedFileError(f"the XML nests deeper than the limit of {MAX_NESTING:,}")
        events += depth > 1 and element in (tag, tag.split(":", 1)[-1], attributes.get("name"))

    def closed(tag: str) -> None:
        nonlocal depth
        depth -= 1

    parser = expat.ParserCreate(encoding)
    parser.StartElementHandler = opened
    parser.EndElementHandler = closed
    fed = 0
    # A root of our own lets the events come in a plain sequence.
    for piece in chain([doctype + b"<mefpub-root>"], iter(window.take, b""), [b"</mefpub-root>", b""]):
        try:
            parser.Parse(piece, not piece)
        except expat.ExpatError as error:
            raise DamagedFileError(f"the XML cannot be parsed: {expat.ErrorString(error.code)}") from None
        fed += len(piece)
        if piece and fed - parser.CurrentByteIndex > MAX_TOKEN_BYTES:
            raise DamagedFileError(f"one XML tag is longer than the limit of {MAX_TOKEN_BYTES:,} bytes")
    return events
