"""Reads a MEF once, to check its gzip and count its events."""

import io
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

from mefpub.errors import ConfigError, DamagedFileError, StateError
from mefpub.events.cmdc import count_containers, looks_like_cmdc
from mefpub.events.gunzip import Gunzip, inflate_whole
from mefpub.events.window import Window
from mefpub.events.xml import ELEMENT_PATTERN, XmlCounter, has_records, looks_like_xml

if TYPE_CHECKING:
    from mefpub.backend.event_format import EventFormat
    from mefpub.config.settings import EventSettings
    from mefpub.registry.plugins import Registry

# A small MEF fits whole, and a piece of a large one is still in the processor's cache when it is scanned.
_WINDOW_BYTES = 384 * 1024
_HEAD_BYTES = 4096
# Some dozens of real events.
_SAMPLE_BYTES = 128 * 1024
_BLANK = b"\xef\xbb\xbf \t\r\n"
_thread = threading.local()


@dataclass(frozen=True, slots=True)
class Count:
    events: int
    format: str
    """The format that counted them, or `empty` where `auto` found no content."""
    size: int
    """Bytes as stored."""
    is_suspect: bool = False
    """The rule found no events in XML that repeats an element, so it is probably the wrong rule."""


class UncountableError(DamagedFileError):
    """The gzip is valid to its end, but its content cannot be counted."""


class EventCounter:
    """One counting rule. Threads may share it. An unknown format is a `ConfigError` here."""

    def __init__(self, rule: "EventSettings", plugins: "Registry | None" = None) -> None:
        # Not at the top: a counting process gets its counter ready-made, and starts twice as fast.
        from mefpub.config.schema import suggestion
        from mefpub.registry.plugins import installed

        self._format, self._element = rule.format, rule.element
        self._plugins: dict[str, EventFormat] = {}
        if rule.format not in ("xml", "cmdc"):
            self._plugins = {each.name: each for each in (plugins or installed()).event_formats}
        known = ["auto", "xml", "cmdc", *self._plugins]
        if rule.format not in known:
            raise ConfigError(f"events.format: is unknown; {suggestion(rule.format, known)}")
        if rule.format in ("auto", "xml") and not re.fullmatch(ELEMENT_PATTERN, rule.element):
            raise ConfigError("events.element: is not an XML name in ASCII letters and digits")
        self._xml = XmlCounter(rule.element)

    @property
    def rule(self) -> "EventSettings":
        from mefpub.config.settings import EventSettings

        return EventSettings(format=self._format, element=self._element)

    @property
    def is_portable(self) -> bool:
        """Whether it can be sent to another process. A plugin's objects may not be picklable."""
        return not self._plugins

    def count(self, stream: BinaryIO) -> Count:
        """Raises `DamagedFileError` with the cause. The caller adds the file's name.

        An error of the stream itself passes through unchanged.
        """
        content = Gunzip(stream)
        with opened_content(content) as window:
            name, count = self._choose(window)
            sample = window.data[window.start : min(window.start + _SAMPLE_BYTES, window.end)]
            events = count(window)
        is_suspect = not events and name == "xml" and has_records(bytes(sample))
        return Count(events, name, content.stored.size, is_suspect)

    def count_whole(self, stored: bytes) -> int:
        """The events of a file that is in memory. A small one of plain XML takes a third less time so."""
        if self._format in ("auto", "xml") and not self._plugins:
            buffer = _thread.buffer = _take_buffer()
            size = inflate_whole(stored, buffer)
            if size and (events := self._xml.count_plain(buffer, size)) is not None:
                return events
        return self.count(io.BytesIO(stored)).events

    def _choose(self, window: Window) -> tuple[str, Callable[[Window], int]]:
        name = self._format
        if name == "auto" and self._plugins:
            head = window.peek(_HEAD_BYTES)
            name = next((each for each in self._plugins if self._recognises(each, head)), name)
        if name in self._plugins:
            return name, lambda window: self._count_by_plugin(name, window)
        head = first_content(window)
        if not head:
            return "empty" if name == "auto" else name, lambda window: 0
        found = "cmdc" if looks_like_cmdc(head) else "xml" if looks_like_xml(head) else None
        if found is None or name not in ("auto", found):
            what = "neither XML nor CMDC" if name == "auto" else f"not {name.upper()}"
            raise DamagedFileError(
                f"its content is {what}: it begins {head[:24]!r}; "
                "if the file is valid, set format under [events] to the format that it has"
            )
        return found, count_containers if found == "cmdc" else self._xml.count

    def _recognises(self, name: str, head: bytes) -> bool:
        try:
            return self._plugins[name].recognises(head)
        except (Exception, SystemExit) as error:
            raise _plugin_failure(name, error) from error

    def _count_by_plugin(self, name: str, window: Window) -> int:
        try:
            events = self._plugins[name].count(iter(window.take, b""), self._element)
        except DamagedFileError:
            raise
        except (Exception, SystemExit) as error:
            raise _plugin_failure(name, error) from error
        if type(events) is not int or not 0 <= events < 2**63:
            raise DamagedFileError(
                f"the event format {name!r} gave {events!r:.40} for a count; fix its plugin"
            )
        return events


@contextmanager
def opened_content(content: Gunzip) -> Iterator[Window]:
    """A window on the content, after which the rest is read so that the whole gzip is checked.

    An error of the stream or its gzip takes precedence over one in the content.
    """
    buffer = _take_buffer()
    content_error = None
    try:
        try:
            yield Window(content.fill, buffer)
        except DamagedFileError as error:
            content_error = error
        while content.fill(memoryview(buffer)):
            pass
    finally:
        _thread.buffer = buffer
    if content_error:
        raise UncountableError(str(content_error)) from content_error.__cause__


def _take_buffer() -> bytearray:
    return _thread.__dict__.pop("buffer", None) or bytearray(_WINDOW_BYTES)


def count_events(
    path: str | os.PathLike[str], rule: "EventSettings | None" = None, plugins: "Registry | None" = None
) -> Count:
    """Check one MEF on this machine, and count its events by `rule`, or else by the default one."""
    from mefpub.config.settings import EventSettings

    counter = EventCounter(rule or EventSettings(), plugins)
    try:
        with open(path, "rb", buffering=0) as stream:
            return counter.count(stream)
    except DamagedFileError as error:
        raise DamagedFileError(f"{os.fspath(path)}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise ConfigError(f"{os.fspath(path)}: {error.strerror}; give the path of a MEF") from None
    except OSError as error:
        raise StateError(f"{os.fspath(path)}: cannot be read: {error.strerror}") from None


def first_content(window: Window) -> bytes:
    """The head of the content, from its first byte that is not blank."""
    head = window.peek(256)
    # Blanks before UTF-16's zeros stay, or its pairs would be cut in two.
    while head[:1] and head[0] in _BLANK and b"\0" not in head:
        piece = bytes(window.data[window.start : window.end])
        window.start += len(piece) - len(piece.lstrip(_BLANK))
        head = window.peek(256)
    return head


def _plugin_failure(name: str, error: BaseException) -> DamagedFileError:
    return DamagedFileError(f"the event format {name!r} failed on it with {type(error).__name__}: {error}")
