"""Counts events in XML by searching its bytes, and gets the number that a parser would.

Outside comments, CDATA sections, processing instructions and the DOCTYPE, every `<` begins a tag.
So those four are stepped over, and between them only tags that hold the element's name are looked at.
"""

import codecs
import functools
import re

from mefpub.formats.text import wide_encoding
from mefpub.formats.window import Window, fill_from

ELEMENT_PATTERN = r"[A-Za-z_][A-Za-z0-9_.:-]{0,199}"

_QUOTED = rb""""[^"<]*+"|'[^'<]*+'"""
_WHOLE_TAG = re.compile(rb"""<(?:[^<>"']++|%b)*+>""" % _QUOTED)
_DOCTYPE = re.compile(
    rb"""<!DOCTYPE(?:[^"'\[>]++|"[^"]*+"|'[^']*+')*+"""
    rb"""(?:\[(?:[^"'\]<]++|"[^"]*+"|'[^']*+'|<!--.*?-->|<\?.*?\?>|<!(?!--))*+\]\s*+)?>""",
    re.DOTALL,
)
_SKIPPED = (
    (b"<!--", b"-->", "comment"),
    (b"<![CDATA[", b"]]>", "CDATA section"),
    (b"<?", b"?>", "processing instruction"),
)
_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!utf)""", re.IGNORECASE)
_BANG, _QUERY, _REFERENCE = (re.compile(each) for each in (rb"!(?<=<!)", rb"\?(?<=<\?)", rb"#(?<=&#)"))
_SIMPLE_OPENING = re.compile(rb"""<(?:[\w.-]{1,80}:)?|<[\w.:-]{1,80} name=["']""")


def looks_like_xml(head: bytes) -> bool:
    text = head.decode(wide_encoding(head) or "utf-8", "replace").lstrip("\ufeff \t\r\n")
    return re.match(r"<(?:[!?:_A-Za-z]|[^\0-\x7f])", text) is not None


class XmlCounter:
    """Counts the elements whose tag, less any namespace prefix, or whose `name` attribute is `element`."""

    def __init__(self, element: str) -> None:
        self._element = element
        self._word = re.escape(element.encode())
        self._mention = re.compile(rb"%b(?![\w.-])(?<!</%b)" % (self._word, self._word))

    @functools.cached_property
    def _event(self) -> re.Pattern[bytes]:
        prefix = b"" if ":" in self._element else rb"(?:[^\s<>/:!?]++:)?"
        other_attribute = rb"\s++(?!name[\s=])[^\s<>=]++\s*+=\s*+(?:%b)" % _QUOTED
        value = b"".join(
            rb"(?:%b|&#0*%d;|&#x0*(?i:%x);)" % (re.escape(bytes([code])), code, code)
            for code in self._element.encode()
        )
        by_tag = rb"%b%b[\s/>]" % (prefix, self._word)
        by_name = rb"""[^\s<>/]++(?:%b)*+\s++name\s*+=\s*+(["'])%b\1""" % (other_attribute, value)
        return re.compile(rb"<(?:%b|%b)" % (by_tag, by_name))

    def count(self, window: Window) -> int:
        window = as_bytewise(window)
        legacy = bool(_ENCODING.search(window.peek(200)))
        events = 0
        while True:
            events += self._count_at_hand(window)
            if not window.data.startswith((b"<!", b"<?"), window.start, window.end):
                if window.more():
                    continue
                if window.start < window.end:
                    raise window.damage("the XML ends inside a tag")
                return events
            if not _skip_section(window) and (doctype := _take_doctype(window)):
                from mefpub.formats.xml_parsing import count_with_parser

                return events + count_with_parser(doctype, window, self._element, legacy=legacy)

    def _count_at_hand(self, window: Window) -> int:
        """Count up to the end of what is at hand, or up to markup that needs more than that."""
        data, end, events = window.data, window.end, 0
        bang = query = -1
        while True:
            start = window.start
            bang = bang if bang > start else _find(_BANG, b"!", data, start, end)
            query = query if query > start else _find(_QUERY, b"?", data, start, end)
            if min(bang, query) == end:
                break
            window.start = min(bang, query) - 1
            events += self._count_tags(data, start, window.start)
            if not _skip_section_at_hand(window):
                return events
        last = data.rfind(b"<", start, end)
        window.start = end if last < 0 or _WHOLE_TAG.match(data, last, end) else last
        return events + self._count_tags(data, start, window.start)

    def _count_tags(self, data: bytearray, start: int, end: int) -> int:
        """The events in a stretch that has only text and whole tags."""
        references = _find(_REFERENCE, b"#", data, start, end)
        first = self._mention.search(data, start, end)
        if references == end:
            if not first:
                return 0
            opening = data.rfind(b"<", max(start, first.start() - 100), first.start())
            if opening >= 0 and _SIMPLE_OPENING.fullmatch(data, opening, first.start()):
                like_first = _like(bytes(data[opening : first.start()]), self._element)
                others = like_first.findall(data, first.start(), end)
                if not any(others):
                    return len(others)
        mentions = [match.start() for match in self._mention.finditer(data, start, end)]
        mentions += [match.start() for match in _REFERENCE.finditer(data, references, end)]
        events, seen = 0, start
        for mention in sorted(mentions):
            opening, seen = data.rfind(b"<", seen, mention), mention
            events += opening >= 0 and self._event.match(data, opening, end) is not None
        return events


@functools.lru_cache(maxsize=64)
def _like(opening: bytes, element: str) -> re.Pattern[bytes]:
    """Finds an empty group for each event that begins with `opening`, and a byte for any other mention.

    The search is for the name itself, since a long literal is what the engine finds fastest.
    """
    word = re.escape(element.encode())
    is_attribute = opening.endswith((b'"', b"'"))
    closing = b"</" if is_attribute else b"</" + opening[1:]
    after = opening[-1:] if is_attribute else rb"[\s/>]"
    if opening.endswith(b":") and ":" in element:
        after = b"(?!)"
    # Looking back need not spell the name out again.
    like = rb"(?<=%b.{%d})%b" % (re.escape(opening), len(element), after)
    other = rb"(?<!%b.{%d})([^\w.-])" % (re.escape(closing), len(element))
    return re.compile(rb"%b(?:%b|%b)" % (word, like, other), re.DOTALL)


def _find(pattern: re.Pattern[bytes], byte: bytes, data: bytearray, start: int, end: int) -> int:
    """Where `byte` follows its partner, or `end`. A lone byte is found some twenty times faster."""
    at = data.find(byte, start + 1, end)
    match = pattern.search(data, at, end) if at >= 0 else None
    return match.start() if match else end


def _skip_section_at_hand(window: Window) -> bool:
    for opening, closing, _ in _SKIPPED:
        if window.data.startswith(opening, window.start, window.end):
            found = window.data.find(closing, window.start + len(opening), window.end)
            if found >= 0:
                window.start = found + len(closing)
            return found >= 0
    return False


def _skip_section(window: Window) -> bool:
    """Step over a comment, CDATA section or instruction of any length. False if none begins here."""
    for opening, closing, kind in _SKIPPED:
        if window.peek(len(opening)) == opening:
            window.start += len(opening)
            while (found := window.data.find(closing, window.start, window.end)) < 0:
                window.start = max(window.start, window.end - len(closing))
                if not window.more():
                    raise window.damage(f"the XML ends inside a {kind}")
            window.start = found + len(closing)
            return True
    return False


def _take_doctype(window: Window) -> bytes | None:
    """Step over a DOCTYPE. It is returned if it declares what can change the count."""
    if window.peek(9) != b"<!DOCTYPE":
        raise window.damage("'<!' begins no comment, CDATA section or DOCTYPE")
    while not (match := _DOCTYPE.match(window.data, window.start, window.end)):
        if not window.more():
            raise window.damage("the XML's DOCTYPE has no end")
    window.start = match.end()
    return bytes(match[0]) if re.search(rb"<!(?:ENTITY|ATTLIST)", match[0]) else None


def as_bytewise(window: Window) -> Window:
    """The same content in an encoding that has a byte for each ASCII letter."""
    encoding = wide_encoding(window.peek(256))
    if not encoding:
        return window
    decoder = codecs.getincrementaldecoder(encoding)()

    def next_piece() -> bytes:
        while True:
            piece = window.take()
            try:
                text = decoder.decode(piece, not piece)
            except UnicodeError:
                raise window.damage(f"the XML is not valid {encoding.upper()}") from None
            if text or not piece:
                return text.encode()

    return Window(fill_from(next_piece), bytearray(len(window.data)))
