"""Cuts a MEF's content into its events and what lies between them, keeping every byte."""

import functools
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from mefpub.errors import DamagedFileError
from mefpub.events.cmdc import looks_like_cmdc, next_container, skip_container
from mefpub.events.counter import first_content
from mefpub.events.gunzip import Gunzip
from mefpub.events.window import Window, fill_from
from mefpub.events.xml import WHOLE_TAG, XmlCounter, as_bytewise, looks_like_xml, skip_section, take_doctype
from mefpub.formats.limits import MAX_TOKEN_BYTES
from mefpub.formats.text import wide_encoding

_WINDOW_BYTES = 384 * 1024
_TAG_NAME = re.compile(rb"<([^\s/>]*)")


class Piece(NamedTuple):
    before: bytes
    """What lies between the previous event and this one."""
    event: bytes
    """With any events that are nested in it. It is empty in the last piece, which has the rest."""


class _KeepingWindow(Window):
    """Keeps the bytes that a scanner has passed, until they are cut off."""

    def __init__(self, source: Window) -> None:
        super().__init__(fill_from(source.take), bytearray(_WINDOW_BYTES))
        self._kept, self._mark = b"", 0

    def more(self) -> bool:
        self._kept, self._mark = self._kept + self.data[self._mark : self.start], 0
        if len(self._kept) > MAX_TOKEN_BYTES:
            raise self.damage(
                f"an event, or the text between two, is longer than the limit of {MAX_TOKEN_BYTES:,} bytes"
            )
        return super().more()

    def cut(self) -> bytes:
        piece = self._kept + self.data[self._mark : self.start]
        self._kept, self._mark = b"", self.start
        return piece


class Content:
    """The content of a MEF in XML or compact MDC. Reading it raises `DamagedFileError` with the cause."""

    def __init__(self, stream: BinaryIO, element: str) -> None:
        source = Window(Gunzip(stream).fill, bytearray(_WINDOW_BYTES))
        self.encoding = wide_encoding(source.peek(256))
        """UTF-16 or UTF-32, if the file has that. Its pieces are then in UTF-8."""
        self._window, self._element = _KeepingWindow(as_bytewise(source)), element
        head = first_content(self._window)
        self.is_cmdc = looks_like_cmdc(head)
        if head and not (self.is_cmdc or looks_like_xml(head)):
            raise DamagedFileError("its content is neither XML nor CMDC")

    def pieces(self) -> Iterator[Piece]:
        return _containers(self._window) if self.is_cmdc else _elements(self._window, self._element)

    def rest(self) -> Iterator[bytes]:
        """All that follows the last piece that was taken, cut anywhere."""
        while True:
            self._window.start = self._window.end
            yield self._window.cut()
            if not self._window.more():
                return


def _containers(window: _KeepingWindow) -> Iterator[Piece]:
    before = window.cut()
    while next_container(window):
        skip_container(window)
        piece = window.cut()
        event = piece.lstrip()
        yield Piece(before + piece[: len(piece) - len(event)], event)
        before = b""
    yield Piece(before + window.cut(), b"")


def _elements(window: _KeepingWindow, element: str) -> Iterator[Piece]:
    starts = re.compile(rb"<[!?]|" + XmlCounter(element).event_start.pattern)
    while tag := _next_tag(window, starts):
        before = window.cut()
        window.start += len(tag)
        depth, name = int(not tag.endswith(b"/>")), _TAG_NAME.findall(tag, 0, 256)[0]
        while depth:
            if not (tag := _next_tag(window, _tags_named(name))):
                raise window.damage("an event has no end tag")
            window.start += len(tag)
            depth += -1 if tag.startswith(b"</") else not tag.endswith(b"/>")
        yield Piece(before, window.cut())
    yield Piece(window.cut(), b"")


@functools.lru_cache(maxsize=16)
def _tags_named(name: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"<(?:/?%b[\s/>]|[!?])" % re.escape(name))


def _next_tag(window: Window, wanted: re.Pattern[bytes]) -> bytes | None:
    """Move to the next such tag that is in no comment or the like. `wanted` must find those too."""
    while True:
        data = window.data
        if match := wanted.search(data, window.start, window.end):
            window.start = match.start()
            if data[window.start + 1] in b"!?":
                if not skip_section(window) and take_doctype(window):
                    raise DamagedFileError("its DOCTYPE declares entities or attributes")
            elif tag := WHOLE_TAG.match(data, window.start, window.end):
                return bytes(tag[0])
            elif not window.more():
                raise window.damage("a tag has no end")
            continue
        last = data.rfind(b"<", window.start, window.end)
        window.start = window.end if last < 0 else last
        if not window.more():
            window.start = window.end
            return None
