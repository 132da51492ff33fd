"""Whether events can go into a MEF without damaging it or hiding their neighbours."""

import re
from collections.abc import Sequence
from xml.parsers import expat

from stringzilla import bytesum, count, find, translate

from mefpub.config.settings import EventSettings
from mefpub.errors import DamagedFileError
from mefpub.events.counter import EventCounter
from mefpub.formats.limits import MAX_TOKEN_BYTES
from mefpub.registry.plugins import Registry
from mefpub.tree.compression import member
from mefpub.tree.runs import (
    joined,
)

_is_cmdc = re.compile(r"\s*<[0-9]").match
_opening = re.compile(rb"<([A-Za-z_][\w.:-]*)[\s>]").match
_DECLARATION = re.compile(r"\A\ufeff?\s*<\?xml\s[^<>]*\?>")
# A parser refuses these in some places, but they hide no other event, so they are the consumer's to judge.
_HARMLESS = re.compile("[&\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f]")


class EventCheck:
    def __init__(self, rule: EventSettings, plugins: Registry | None) -> None:
        self._format = rule.format
        self.counter = EventCounter(rule, plugins)

    def is_xml(self, event: str) -> bool:
        return not _is_cmdc(event) if self._format == "auto" else self._format == "xml"

    def passes(self, events: Sequence[str], data: bytes) -> bool:
        """A quick test of many events, joined in `data`. False only means that `fault` must look."""
        if self.is_xml(events[0]):
            return _is_plain_xml(data, len(events))
        try:
            return self.counter.count_whole(member(data)) == len(events)
        except DamagedFileError:
            return False

    def fault(self, events: Sequence[str]) -> str | None:
        """What is wrong with one transaction's events."""
        if not events or self.passes(events, data := joined(events)):
            return None
        if self.is_xml(events[0]):
            for number, event in enumerate(events, 1):
                if cause := _xml_fault(event):
                    return f"event {number} is not well-formed XML ({cause})"
            if len(data) <= MAX_TOKEN_BYTES:
                return None
            data = b"<events>%b</events>" % data
        try:
            self.counter.count_whole(member(data))
        except DamagedFileError as error:
            return f"its events cannot be counted ({error})"
        return None


def _is_plain_xml(data: bytes, events: int) -> bool:
    """Whole elements of one name, with as many end tags as start tags. A parser takes ten times as long."""
    opening = _opening(data)
    if not opening or len(data) > MAX_TOKEN_BYTES:
        return False
    closing = b"</%b>" % opening[1]
    return bool(
        data.endswith(closing)
        and count(data, b"%b\n<%b" % (closing, opening[1])) == events - 1
        and not any(mark in data and find(data, b"<" + mark) >= 0 for mark in (b"!", b"?"))
        and not (b'"' in data and _count_byte(data, b'"') % 2)
        and _count_byte(data, b"<") == _count_byte(data, b">") == 2 * count(data, b"</") + count(data, b"/>")
    )


def _count_byte(data: bytes, byte: bytes) -> int:
    """Maps the byte to 1 and all others to 0. `count` stops at each match, and takes over twice as long."""
    return int(bytesum(translate(data, (bytes(byte[0]) + b"\1").ljust(256, b"\0"))))


def _xml_fault(event: str) -> str | None:
    try:
        expat.ParserCreate().Parse(
            f"<events>{_HARMLESS.sub('_', _DECLARATION.sub('', event))}</events>", True
        )
    except expat.ExpatError as error:
        return expat.ErrorString(error.code)
    return None
