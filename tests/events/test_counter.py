import gzip
import io
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzz.properties import check_whole
from mefpub import ConfigError, DamagedFileError, EventSettings
from mefpub.backend import EventFormat, hookimpl
from mefpub.events.counter import Count, EventCounter
from mefpub.formats.limits import MAX_GZIP_HEADER_BYTES
from mefpub.registry.plugins import Registry
from samples import mef_bytes, write_config, write_mef

GOOD = mef_bytes(50)
NOISE = gzip.compress(b"ROWS\n" + random.Random(1).randbytes(500_000).hex().encode() + b"\n", 1)


def count(data, plugins=None, **rule):
    counter = EventCounter(EventSettings(**rule), plugins)
    if isinstance(data, bytes):
        check_whole(data, counter)
        data = io.BytesIO(data)
    return counter.count(data)


class Trickle:
    """Gives a few bytes at a time, and may fail once they are used up."""

    def __init__(self, data, size, error=None):
        self.stream, self.size, self.error = io.BytesIO(data), size, error

    def read(self, size):
        data = self.stream.read(min(size, self.size))
        if not data and self.error:
            raise self.error
        return data


def rows_plugin(counting):
    class Rows(EventFormat):
        name = "rows"

        def recognises(self, head):
            return head.startswith(b"ROWS")

        def count(self, chunks, element):
            return counting(chunks)

    class Plugin:
        @hookimpl
        def mefpub_event_formats(self):
            return [Rows()]

    return Registry([Plugin()])


def lines_in(chunks):
    return sum(chunk.count(b"\n") for chunk in chunks)


def swallowing(chunks):
    try:
        return lines_in(chunks)
    except Exception:
        return 0


@pytest.mark.parametrize("size", [1, 2, 7, 1 << 20])
def test_the_count_and_size_cover_every_member_however_the_stream_cuts_them(size):
    named = io.BytesIO()
    with gzip.GzipFile("a-name.xml", "wb", fileobj=named) as file:
        file.write(b"<MtxEventRecordData/>")
    data = GOOD + gzip.compress(b"") + named.getvalue() + b"\0" * 9
    assert count(Trickle(data, size)) == count(data) == Count(51, "xml", len(data))


def test_every_truncation_is_damage():
    for end in range(len(GOOD)):
        with pytest.raises(DamagedFileError, match="cut short" if end else "empty"):
            count(GOOD[:end])
    for end in range(1, len(GOOD)):
        with pytest.raises(DamagedFileError):
            count(GOOD + GOOD[:end])


def test_no_flipped_bit_changes_the_count_unnoticed():
    for at in range(10, len(GOOD)):
        data = bytearray(GOOD)
        data[at] ^= 1
        try:
            assert count(bytes(data)).events == 50
        except DamagedFileError as error:
            assert "gzip" in str(error)
        else:
            assert gzip.decompress(data) == gzip.decompress(GOOD)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"<events/>", "not a gzip file"),
        (GOOD + b"some trailing text", "other bytes follow"),
        (GOOD + b"x", "gzip"),
        (GOOD[:-8] + bytes(4) + GOOD[-4:], "corrupt: CRC"),
        (GOOD[:-4] + b"\1\0\0\0", "corrupt: Incorrect length"),
        (gzip.compress(b'{"json": 1}'), r"neither XML nor CMDC.*json.*\[events\]"),
        (gzip.compress(GOOD), "neither XML nor CMDC"),
        (GOOD[:3] + b"\x08" + GOOD[4:10] + b"n" * MAX_GZIP_HEADER_BYTES + b"\0" + GOOD[10:], "header"),
        (gzip.compress(b"<a" + "<r/>".encode("utf-16-le") * 30 + b"<r/>"), "neither XML nor CMDC"),
    ],
    ids=range(9),
)
def test_damage_is_named(data, cause):
    with pytest.raises(DamagedFileError, match=cause):
        count(data)


@pytest.mark.parametrize("over", [-1, 0, 1, 21, 22])
def test_content_that_ends_near_the_end_of_the_window(over):
    event = b"<MtxEventRecordData/>"
    content = event + b" " * (384 * 1024 + over - 2 * len(event)) + event
    # A gzip's last bytes give the size of only its last member.
    for stored in (gzip.compress(content), gzip.compress(content[:-99]) + gzip.compress(content[-99:])):
        assert count(stored).events == 2
        with pytest.raises(DamagedFileError, match="CRC"):
            count(stored[:-8] + bytes(4) + stored[-4:])
        with pytest.raises(DamagedFileError, match="other bytes follow"):
            count(stored + b"some trailing text\0\0\0\0")


def test_a_named_format_refuses_the_other():
    with pytest.raises(DamagedFileError, match="not CMDC"):
        count(GOOD, format="cmdc")
    with pytest.raises(DamagedFileError, match="not XML"):
        count(gzip.compress(b"<1,1,0,1,1,1>[]"), format="xml")


@pytest.mark.parametrize("error", [OSError("link down"), EOFError(), gzip.BadGzipFile(), TimeoutError()])
@pytest.mark.parametrize(
    ("data", "counting"), [(GOOD, None), (NOISE, lines_in), (NOISE, swallowing)], ids=range(3)
)
def test_an_error_of_the_stream_passes_through(error, data, counting):
    with pytest.raises(type(error)) as raised:
        count(Trickle(data[:-20], 50_000, error), rows_plugin(counting))
    assert raised.value is error


@pytest.mark.parametrize("name", ["auto", "rows"])
def test_a_plugin_counts_its_format(name):
    assert count(NOISE, rows_plugin(lines_in), format=name) == Count(2, "rows", len(NOISE))


@pytest.mark.parametrize("counting", [lambda chunks: 1, swallowing])
def test_the_gzip_is_checked_whatever_a_plugin_reads(counting):
    with pytest.raises(DamagedFileError, match="cut short"):
        count(NOISE[:-1], rows_plugin(counting))


@pytest.mark.parametrize(
    ("counting", "cause"), [(lambda chunks: 1 // 0, "ZeroDivisionError"), (lambda chunks: None, "gave None")]
)
def test_a_failing_plugin_costs_only_that_file(counting, cause):
    counter = EventCounter(EventSettings(), rows_plugin(counting))
    with pytest.raises(DamagedFileError, match=f"'rows'.*{cause}"):
        counter.count(io.BytesIO(NOISE))
    assert counter.count(io.BytesIO(GOOD)).events == 50


def test_an_unknown_format_suggests_the_nearest():
    with pytest.raises(ConfigError, match="did you mean 'cmdc'"):
        EventCounter(EventSettings(format="cmcd"))


def test_threads_share_a_counter():
    counter, sizes = EventCounter(EventSettings()), range(0, 20_000, 1000)
    files = [io.BytesIO(mef_bytes(size)) for size in sizes]
    with ThreadPoolExecutor(4) as pool:
        assert [each.events for each in pool.map(counter.count, files)] == list(sizes)


def test_the_command_prints_each_count_and_the_total(cli, tmp_path):
    outcome = cli("count", write_mef(tmp_path, 1, 5, 3).name, write_mef(tmp_path, 6, 9, 4).name)
    assert outcome.code == 0
    assert [row.split()[-1] for row in outcome.out.splitlines()] == ["events", "3", "4", "7"]


def test_the_command_goes_on_after_a_damaged_file(cli, tmp_path):
    (tmp_path / "bad.gz").write_bytes(GOOD[:30])
    outcome = cli("count", "--json", "bad.gz", write_mef(tmp_path, 1, 5, 3))
    assert (outcome.code, outcome.json["events"]) == (3, 3)
    assert outcome.json["files"][0] == {"file": "bad.gz", "error": "bad.gz: the gzip data is cut short"}
    assert "bad.gz" in outcome.err


@pytest.mark.parametrize("arguments", [(), ("absent.gz",), (".",)])
def test_the_command_needs_files(cli, arguments):
    assert cli("count", *arguments).code == 2


def test_the_command_follows_the_configured_rule(cli, tmp_path):
    write_config(tmp_path / "mefpub.toml", {"events": {"element": "events"}})
    assert cli("count", "--json", write_mef(tmp_path, 1, 5, 3)).json["events"] == 1
