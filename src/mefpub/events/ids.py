"""Finds the ids in one event, by the setting `[events] id`."""

import io
import re
from collections.abc import Iterator

from mefpub.events.cmdc import next_container, skip_container, skip_string
from mefpub.events.window import Window
from mefpub.events.xml import WHOLE_TAG

POSITION_PATTERN = r"[1-9][0-9]{0,5}(?:\.[1-9][0-9]{0,5})*"

_SECTION = re.compile(rb"<!--.*?-->|<\?.*?\?>|<!\[CDATA\[(.*?)]]>", re.DOTALL)
_NAME = re.compile(rb"<((?:[^\s/>:]++:)?([^\s/>]*+))")
_ATTRIBUTE = re.compile(rb"""\s([^\s=]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')""")
_TEXT = re.compile(rb"([^<]*+)</")
_SEPARATOR = re.compile(rb"[][,(<{}]")


def xml_ids(event: bytes, name: bytes) -> list[bytes]:
    """Those of its secondary events too. None at all if one of them is empty or is not plain text."""
    if b"<!" in event or b"<?" in event:
        event = _SECTION.sub(lambda section: (section[1] or b"").replace(b"<", b"&lt;"), event)
    ids, at = [], 0
    while (mention := event.find(name, at)) >= 0:
        tag = WHOLE_TAG.match(event, max(event.rfind(b"<", 0, mention), 0))
        at = max(mention + 1, tag.end() if tag else 0)
        if tag and mention < tag.end() and not tag[0].startswith(b"</"):
            value = _value(event, tag, name)
            ids += [] if value is None else [value.strip()]
    return ids if all(ids) else []


def _value(event: bytes, tag: re.Match[bytes], name: bytes) -> bytes | None:
    attributes: dict[bytes, bytes] = {
        key: double or single for key, double, single in _ATTRIBUTE.findall(tag[0])
    }
    if name in attributes:
        return attributes[name]
    whole, local = _NAME.findall(tag[0])[0]
    if name not in (whole, local, attributes.get(b"name")):
        return None
    text = None if tag[0].endswith(b"/>") else _TEXT.match(event, tag.end())
    return attributes.get(b"value", text[1] if text else b"")


def cmdc_ids(event: bytes, position: list[int]) -> list[bytes]:
    """Compact MDC has no field names. The position `[2, 1]` is the first field of the second."""
    for number in position:
        fields = enumerate(_fields(event), 1) if event.startswith(b"<") else ()
        event = next((field for at, field in fields if at == number), b"")
    return [] if event in (b"", b"()", b"(0:)", b"{}") else [event]


def _fields(container: bytes) -> Iterator[bytes]:
    window = Window(io.BytesIO(container).readinto, bytearray(len(container)))
    next_container(window)
    start, lists = window.offset, 0
    while match := _SEPARATOR.search(window.data, window.start, window.end):
        mark, window.start = match[0], match.start()
        if mark == b"(":
            skip_string(window)
        elif mark == b"<":
            next_container(window)
            skip_container(window)
        else:
            lists += (mark == b"{") - (mark == b"}")
            if mark in b",]" and not lists:
                yield container[start : window.offset]
                start = window.offset + 1
            window.start += 1
