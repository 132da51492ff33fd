"""XML read by a real parser: slow, but entities and default attributes need one."""

from collections.abc import Callable, Mapping
from xml.parsers import expat

from mefpub.errors import DamagedFileError
from mefpub.events.window import Window
from mefpub.formats.limits import MAX_NESTING, MAX_TOKEN_BYTES


def count_with_parser(doctype: bytes, window: Window, element: str, *, legacy: bool) -> int:
    """The events in what follows `doctype`. With `legacy`, the content has an 8-bit encoding."""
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

    # Only ASCII matters to the count, so Latin-1 can stand in for every legacy encoding.
    parser = expat.ParserCreate("ISO-8859-1" if legacy else "UTF-8")
    parser.StartElementHandler = opened
    parser.EndElementHandler = closed
    feed = _feeder(parser)
    # A root of our own lets the events come in a plain sequence.
    feed(doctype + b"<mefpub-root>")
    while piece := window.take():
        feed(piece)
    feed(b"</mefpub-root>")
    feed(b"")
    return events


def _feeder(parser: expat.XMLParserType) -> Callable[[bytes], None]:
    fed = 0

    def feed(piece: bytes) -> None:
        nonlocal fed
        try:
            parser.Parse(piece, not piece)
        except expat.ExpatError as error:
            raise DamagedFileError(f"the XML cannot be parsed: {expat.ErrorString(error.code)}") from None
        fed += len(piece)
        if piece and fed - parser.CurrentByteIndex > MAX_TOKEN_BYTES:
            raise DamagedFileError(f"one XML tag is longer than the limit of {MAX_TOKEN_BYTES:,} bytes")

    return feed
