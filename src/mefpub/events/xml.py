"""Counts events in XML by searching its bytes, and gets the number that a parser would.

Outside comments, CDATA sections, processing instructions and the DOCTYPE, every `<` begins a tag.
So those four are stepped over, and between them only tags that contain the element's name are looked at.
"""

import codecs
import functools
import re
from collections import Counter

from stringzilla import count

from mefpub.events.window import Window, fill_from
from mefpub.formats.text import wide_encoding

ELEMENT_PATTERN = r"[A-Za-z_][A-Za-z0-9_.:-]{0,199}"

_SAMPLE = 16 * 1024
_LONGEST_SEPARATOR = 512
# A header and a trailer may both have an element, so two of a kind are no records yet.
_FEWEST_RECORDS = 3
_QUOTED = rb""""[^"<]*+"|'[^'<]*+'"""
WHOLE_TAG = re.compile(rb"""<(?:[^<>"']++|%b)*+>""" % _QUOTED)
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
_PLAIN_START = re.compile(rb"(?:<\?xml [^<>?]*+\?>[ \t\r\n]*+)?(?=<[A-Za-z_])")
_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!utf)""", re.IGNORECASE)
_BANG, _QUERY, _REFERENCE = (re.compile(each) for each in (rb"!(?<=<!)", rb"\?(?<=<\?)", rb"#(?<=&#)"))


def looks_like_xml(head: bytes) -> bool:
    text = head.decode(wide_encoding(head) or "utf-8", "replace").lstrip("\ufeff \t\r\n")
    # XML has no zeros, so many of them are damage, such as a change of encoding midway.
    return re.match(r"<(?:[!?:_A-Za-z]|[^\0-\x7f])", text) is not None and text.count("\0") * 4 <= len(text)


def has_records(head: bytes) -> bool:
    """Whether XML that begins so repeats an element, as records do and an empty envelope does not."""
    text = head.decode(wide_encoding(head) or "latin-1", "replace")
    text = re.sub(r"(?s)<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)|<\?.*?(?:\?>|\Z)", "", text)
    kinds = Counter(re.findall(r"""<([^\s<>/!]++)(?:[^<>]*?\sname=["']([^<>"']*+))?""", text))
    return max(kinds.values(), default=0) >= _FEWEST_RECORDS


class XmlCounter:
    """Counts the elements whose tag, less any namespace prefix, or whose `name` attribute is `element`."""

    def __init__(self, element: str) -> None:
        self._element = element
        self._literal = element.encode()
        self._word = re.escape(self._literal)
        prefix = b"" if ":" in element else rb"[\w.-]{1,80}:"
        self._opening = re.compile(
            rb"""<(?:(?P<prefix>%b)?%b[\s/>]|[\w.:-]{1,80} name=(?P<quote>["'])%b(?P=quote))"""
            % (prefix, self._word, self._word)
        )
        self._mention = re.compile(rb"%b(?![\w.-])(?<!</%b)" % (self._word, self._word))

    @functools.cached_property
    def event_start(self) -> re.Pattern[bytes]:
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
        # Only ASCII matters to the count, so Latin-1 can stand in for every 8-bit encoding.
        encoding = "ISO-8859-1" if _ENCODING.search(window.peek(200)) else "UTF-8"
        events = 0
        while True:
            events += self._count_buffered(window)
            if not window.data.startswith((b"<!", b"<?"), window.start, window.end):
                if window.more():
                    continue
                if window.start < window.end:
                    raise window.damage("the XML ends inside a tag")
                return events
            if not skip_section(window) and (doctype := take_doctype(window)):
                from mefpub.events.xml_parser import count_with_parser

                return events + count_with_parser(doctype, window, self._element, encoding)

    def count_plain(self, data: bytearray, end: int) -> int | None:
        """The same for a whole document that has only a declaration, tags and text. None for any other."""
        head = _PLAIN_START.match(data, 0, end)
        if not head or data.find(0, 0, min(end, 256)) >= 0:
            return None
        start = head.end()
        if _find(_BANG, b"!", data, start, end) < end or _find(_QUERY, b"?", data, start, end) < end:
            return None
        is_whole = WHOLE_TAG.match(data, data.rfind(b"<", start, end), end)
        return self._count_tags(data, start, end) if is_whole else None

    def _count_buffered(self, window: Window) -> int:
        """Count up to the end of the buffer, or up to markup that needs more than that."""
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
            if not _skip_buffered_section(window):
                return events
        last = data.rfind(b"<", start, end)
        window.start = end if last < 0 or WHOLE_TAG.match(data, last, end) else last
        return events + self._count_tags(data, start, window.start)

    def _count_alike(self, data: bytearray, start: int, end: int) -> int | None:
        """The events, if each mention of the name opens one just as the first does, or closes one.

        Counting a few literals with vector instructions is far faster than one pass of any pattern.
        """
        word = self._literal
        at = data.find(word, start, end)
        if at >= 0 and data.endswith(b"</", start, at):
            at = data.find(word, at + 1, end)
        match = self._opening.match(data, max(data.rfind(b"<", start, at), start), end) if at >= 0 else None
        closing = b"</" + (match["prefix"] or b"" if match else b"") + word
        events = 0
        stretches = [(start, end)]
        if match and (run := _uniform_run(data, start, end, match[0], closing, word)):
            first, last, events = run
            stretches = [(start, first), (last, end)]
        for low, high in stretches:
            openings = count(data, match[0], low, high) if match else 0
            others = count(data, word, low, high) - openings
            if others and others != count(data, closing, low, high):
                return None
            events += openings
        return events

    def _count_tags(self, data: bytearray, start: int, end: int) -> int:
        """The events in a stretch that has only text and whole tags."""
        references = _find(_REFERENCE, b"#", data, start, end)
        if references == end and (events := self._count_alike(data, start, end)) is not None:
            return events
        mentions = [match.start() for match in self._mention.finditer(data, start, end)]
        mentions += [match.start() for match in _REFERENCE.finditer(data, references, end)]
        events, seen = 0, start
        for mention in sorted(mentions):
            opening, seen = data.rfind(b"<", seen, mention), mention
            events += opening >= 0 and self.event_start.match(data, opening, end) is not None
        return events


def _uniform_run(
    data: bytearray, start: int, end: int, opening: bytes, closing: bytes, word: bytes
) -> tuple[int, int, int] | None:
    """The start, end and events of a stretch whose events are all separated by the same bytes.

    A separator contains two mentions, so this usual case takes two passes and not three.
    """
    first = data.find(closing, start, min(start + _SAMPLE, end))
    second = data.find(opening, first, min(first + _LONGEST_SEPARATOR, end)) if first >= 0 else -1
    if second < 0:
        return None
    separator = bytes(data[first : second + len(opening)])
    # The last pair, as a cheap sign that the passes are worth making.
    last = data.rfind(separator, max(end - _SAMPLE, first), end)
    if last < 0 or separator.count(word) != 2:
        return None
    last += len(separator)
    separators = count(data, separator, first, last)
    return (first, last, separators) if count(data, word, first, last) == 2 * separators else None


def _find(pattern: re.Pattern[bytes], byte: bytes, data: bytearray, start: int, end: int) -> int:
    """Where `byte` follows its partner, or `end`. A lone byte is found some twenty times faster."""
    at = data.find(byte, start + 1, end)
    match = pattern.search(data, at, end) if at >= 0 else None
    return match.start() if match else end


def _skip_buffered_section(window: Window) -> bool:
    for opening, closing, _ in _SKIPPED:
        if window.data.startswith(opening, window.start, window.end):
            found = window.data.find(closing, window.start + len(opening), window.end)
            if found >= 0:
                window.start = found + len(closing)
            return found >= 0
    return False


def skip_section(window: Window) -> bool:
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


def take_doctype(window: Window) -> bytes | None:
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
