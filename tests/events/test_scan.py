"""What a spool file's one read tells beside its count."""

import gzip
import hashlib
import random

import pytest

from mefpub import EventSettings
from mefpub.events.counter import EventCounter
from mefpub.events.scan import Scan, scan_files
from mefpub.formats.limits import MAX_GZIP_HEADER_BYTES
from samples import mef_bytes

NOISE = random.Random(1).randbytes(500_000).hex()
RECORD = "<UsageRecord><id>1</id></UsageRecord>"
UNCOUNTABLE = pytest.mark.parametrize(
    "content",
    ['{"id": 1}', "<a><!-- open", "<1,1,0,1,1,1>[(9:short)]", "{" + NOISE, "<a><!--" + NOISE],
    ids=range(5),
)


@pytest.fixture
def scan(tmp_path):
    def scan(stored):
        (tmp_path / "mef.gz").write_bytes(stored)
        return scan_files([str(tmp_path / "mef.gz")], EventCounter(EventSettings()))[0]

    return scan


@UNCOUNTABLE
@pytest.mark.parametrize("padding", [b"", bytes(300_000)], ids=["plain", "padded"])
def test_a_valid_gzip_that_cannot_be_counted_has_its_digest(scan, content, padding):
    stored = gzip.compress(content.encode(), 1) + padding
    unfit = scan(stored)
    assert (unfit.is_damage, unfit.digest) == (True, hashlib.sha256(stored).digest())


@UNCOUNTABLE
def test_an_invalid_gzip_has_no_digest_whatever_its_content(scan, content):
    good = gzip.compress(content.encode(), 1)
    for stored in (
        b"",
        content.encode(),
        good[:-1],
        good + b"trailing text",
        good[:-8] + bytes(4) + good[-4:],
        good[:-4] + b"\1\0\0\0",
        good[:3] + b"\x08" + good[4:10] + b"n" * MAX_GZIP_HEADER_BYTES + b"\0" + good[10:],
    ):
        unfit = scan(stored)
        assert (unfit.is_damage, unfit.digest) == (True, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("content", "events", "is_suspect"),
    [
        (f"<?xml version='1.0'?><records>{RECORD * 3}</records>", 0, True),
        ("<UsageRecord/>" * 50, 0, True),
        ("<struct id='1' name='Usage'/>" * 3, 0, True),
        (f"<records>{RECORD * 3}<a>{NOISE}</a></records>", 0, True),
        ("", 0, False),
        (" \n", 0, False),
        ("<?xml version='1.0'?>\n<events>\n</events>\n", 0, False),
        (
            "<file><head><time>1</time><host>a</host></head><events/><tail><time>2</time></tail></file>",
            0,
            False,
        ),
        ("<head><field name='a'/><field name='b'/><field name='c'/></head>", 0, False),
        (f"<events><!--{RECORD * 3}--><![CDATA[{RECORD * 3}]]></events>", 0, False),
        (f"<MtxEventRecordData>{RECORD * 3}</MtxEventRecordData>", 1, False),
    ],
    ids=range(11),
)
def test_no_events_among_records_is_suspect(scan, content, events, is_suspect, encoding):
    stored = gzip.compress(content.encode(encoding) if content.strip() else content.encode(), 1)
    assert scan(stored) == Scan(events, hashlib.sha256(stored).digest(), is_suspect)


def test_the_command_warns_once_of_a_rule_that_finds_nothing(cli, tmp_path):
    for name in ("a.gz", "b.gz"):
        (tmp_path / name).write_bytes(gzip.compress(RECORD.encode() * 100))
    (tmp_path / "empty.gz").write_bytes(mef_bytes(0))
    assert cli("count", "empty.gz").err == ""
    [warning] = cli("count", "empty.gz", "a.gz", "b.gz").err.splitlines()
    assert warning.startswith("warning: a.gz (and 1 more)") and "`mefpub count --learn`" in warning
    (tmp_path / "mefpub.toml").write_text('events.element = "UsageRecord"')
    assert cli("count", "a.gz").err == ""
