"""What must be true of any bytes. The fuzzer and the seeded tests both run these."""

import gzip
import io
import re
from collections import Counter
from xml.parsers import expat

from mefpub.config.settings import EventSettings
from mefpub.errors import DamagedFileError
from mefpub.events.cmdc import count_containers
from mefpub.events.counter import EventCounter
from mefpub.events.window import Window, fill_from
from mefpub.events.xml import XmlCounter
from mefpub.formats.lines import BadLine, Entry, merge_report, read_columns, read_lines
from mefpub.formats.lines.reader import normalised
from mefpub.formats.names import MefName, MetaName, ReportName
from mefpub.formats.ranges import MAX_GTC, GtcRange

ELEMENT = "Ev"
_XML = XmlCounter(ELEMENT)
_COUNTER = EventCounter(EventSettings(element=ELEMENT))
_NEW = Entry(MefName.of(987654321, GtcRange(50, 60)), 7)


def in_pieces(count, data, size):
    """The count of `data` when it comes `size` bytes at a time, or None if it is refused."""
    stream = io.BytesIO(data)
    # The head is always read whole, so blanks go first where they may, to let borders fall everywhere.
    lead = [b" " * 256] if data.isascii() and b"\0" not in data else []
    try:
        return count(Window(fill_from(lambda: lead.pop() if lead else stream.read(size)), bytearray(256)))
    except DamagedFileError:
        return None


def parsed_count(data, element=ELEMENT):
    """What expat finds in a document, or None if it is not well-formed."""
    found = []
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: found.append(
        element in (tag, re.sub("^[^:]+:", "", tag), attributes.get("name"))
    )
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, LookupError, ValueError):
        return None
    return sum(found)


def check_whole(stored, counter=_COUNTER):
    """The shortcut for a file in memory gives the same count, or the same damage."""

    def outcome(count):
        try:
            return count(stored)
        except DamagedFileError as error:
            return str(error)

    assert outcome(counter.count_whole) == outcome(lambda data: counter.count(io.BytesIO(data)).events)


def check_xml(data):
    check_whole(gzip.compress(data, 1))
    counts = {in_pieces(_XML.count, data, size) for size in (1 + len(data) % 13, 4096)}
    expected = parsed_count(data)
    assert expected is None or counts == {expected}


def check_cmdc(data):
    counts = {in_pieces(count_containers, data, size) for size in (1 + len(data) % 13, 4096)}
    assert len(counts) == 1
    if b"\\" not in data:
        assert counts == {_descended_count(data)}


def _descended_count(data):
    """The grammar, followed a byte at a time."""
    header = re.compile(rb"<(-?\d{0,20},){5}-?\d{0,20}>\[")
    at, events, awaited = 0, 0, []
    while at < len(data):
        byte = data[at : at + 1]
        if match := header.match(data, at):
            events += not awaited
            awaited.append(b"]")
            at = match.end() - 1
        elif not awaited:
            if not byte.isspace():
                return None
        elif match := re.compile(rb"\((\d{1,20}):").match(data, at):
            at = match.end() + int(match[1])
            if data[at : at + 1] != b")":
                return None
        elif data.startswith(b"()", at):
            at += 1
        elif byte == b"{":
            awaited.append(b"}")
        elif byte in b"<>[]{}()" and awaited.pop() != byte:
            return None
        if len(awaited) > 1000:
            return None
        at += 1
    return None if awaited else events


def check_gzip(data):
    """A file that is counted is one that the standard library unpacks, and an error has our type."""
    check_whole(data)
    try:
        count = _COUNTER.count(io.BytesIO(data))
    except DamagedFileError:
        return
    assert count.size == len(data)
    assert parsed_count(gzip.decompress(data)) in (None, count.events)


def check_names(data):
    text = data.decode(errors="surrogateescape")
    for kind in (MefName, MetaName, ReportName):
        if name := kind.parse(text):
            assert str(name) == text
            assert re.fullmatch(r"[a-z][A-Za-z0-9._+-]{1,254}", text)
            assert kind is ReportName or 0 <= name.gtcs.min_gtc <= name.gtcs.max_gtc <= MAX_GTC


def check_lines(data):
    lines = list(read_lines(data))
    entries = [line for line in lines if isinstance(line, Entry)]
    bad = [line for line in lines if isinstance(line, BadLine)]
    assert all(MefName.parse(entry.mef.text) == entry.mef for entry in entries)
    assert all(str(line).isprintable() for line in bad)

    columns = read_columns(data)
    assert columns.bad_lines == bad
    assert list(zip(columns.min_gtcs, columns.max_gtcs, columns.events, columns.names, strict=True)) == [
        (each.mef.gtcs.min_gtc, each.mef.gtcs.max_gtc, each.events, each.mef.text) for each in entries
    ]

    assert merge_report([data], entries) == data
    if any(entry.mef == _NEW.mef for entry in entries):
        return
    merged = merge_report([data], [_NEW])
    assert Counter(line for line in read_lines(merged) if isinstance(line, Entry)) == Counter(
        [*entries, _NEW]
    )
    before, after = b"".join(normalised(data)).split(b"\n"), merged.split(b"\n")
    assert not Counter(before[number - 1] for number in {line.number for line in bad}) - Counter(after)
    assert merge_report([merged], [_NEW, *entries]) == merged
    assert _filled(merge_report([merged, data], [_NEW])) == _filled(merged)


def _filled(report):
    return sorted(line for line in report.split(b"\n") if line.strip(b" \t\v\f,;|\"'\x1a"))


_CLEAN = b"1,1033,1000,mef_16_1_1033.xml.gz\n999,5033,0,mef_16_999_5033.gz\n"
_DOCUMENT = (
    b'<?xml version="1.0"?><!DOCTYPE r [<!-- ] --><!ELEMENT r ANY>]>'
    b'<r><Ev a=">"><!-- <Ev> --><![CDATA[<Ev>]]></Ev>'
    b'<x name=\'Ev\'/><p:Ev name="Ev" /><?pi <Ev>?><y id=\'1\' name = "&#69;&#x76;">name="Ev"</y><Eve/></r>'
)
_DECLARING = b'<!DOCTYPE r [<!ENTITY e "<Ev/>"><!ATTLIST x name CDATA "Ev">]><r>&e;<x/></r>'

CHECKS = {
    "names": (
        check_names,
        [b"mef_16_1_1033.xml.gz", b"lst_1_6183_16.txt", b"rep_1681455600_14Apr2023", b"cmr_-1_01Jan1970"],
    ),
    "lines": (
        check_lines,
        [
            _CLEAN,
            b"Report\r\n\r\nmin;max;count;name\r\n" + _CLEAN.replace(b",", b";"),
            b'# note\n"1","2","1.000","../mef_1_1_2.gz"\nmef_1_3_4.gz 3 4 5\n1E+3,7,1,mef_1_6_7.gz\nnoise\n',
            _CLEAN.decode().encode("utf-16"),
        ],
    ),
    "xml": (
        check_xml,
        [
            _DOCUMENT,
            _DECLARING,
            b'<r><Ev>1</Ev><Ev/><a name="Ev"/></r>',
            b'<?xml version="1.0"?>\n<r><Ev>1</Ev>\n<Ev>2!</Ev>\n<Ev a=">">3?</Ev><x name="&#69;v"/></r>\n',
            _DOCUMENT.decode().encode("utf-16"),
        ],
    ),
    "cmdc": (
        check_cmdc,
        [
            b"<1,4,0,-6,5222,2>[7,,(5:a]>)b),{10,20}]\n<1,1,0,1,1,1>[{<1,1,1,1,1,1>[(12:abcdefghijkl)]},(2:\\)a)]"
        ],
    ),
    "gzip": (check_gzip, [gzip.compress(b"<r><Ev/>", mtime=0) + gzip.compress(b"<Ev/></r>", mtime=0)]),
}
"""Each parser's property, and inputs to start from."""
