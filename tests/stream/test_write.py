"""`stream write` and `stream read`."""

import codecs
import gzip
import io
import json
import random
import re
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from clocks import FakeClock
from mefpub import DamagedFileError, GtcRange, fill_stream, generate_mefs, read_stream, write_stream
from mefpub.backend import hookimpl
from mefpub.formats.limits import MAX_TRANSACTION_BYTES
from mefpub.registry.plugins import Registry
from stream_rig import Engine, ids, lines, named_range, paths, plant, snapshot, stored, through, transaction


class Trickle:
    """A source that gives some bytes at a time, and calls a function wherever one stands between them."""

    def __init__(self, parts):
        self._parts = iter(parts)

    def read(self, size):
        for part in self._parts:
            if not callable(part):
                return part
            part()
        return b""


def ranges(engine):
    return list(map(named_range, paths(engine.tree)))


def printed(outcome):
    return [json.loads(line)["gtc"] for line in outcome.out.splitlines()]


def test_files_rotate_directories_seal_and_the_next_run_continues(cli, engine):
    assert cli("stream", "write", input=lines(through(1, 45))).code == 0
    assert cli("stream", "write", "--json", input=lines(through(41, 50))).json["skipped"] == 5
    assert paths(engine.tree) == [
        "rdy_1537400001_1_30/evt_1537400001_1_10.gz",
        "rdy_1537400001_1_30/evt_1537400011_11_20.gz",
        "rdy_1537400001_1_30/evt_1537400021_21_30.gz",
        "rdy_1537400031_31_50/evt_1537400031_31_40.gz",
        "rdy_1537400031_31_50/evt_1537400041_41_45.gz",
        "rdy_1537400031_31_50/evt_1537400046_46_50.gz",
    ]
    engine.write([51])
    assert paths(engine.tree)[-1] == "dir_1537400051_51_51/evt_1537400051_51_51.gz"
    assert cli("stream", "read").out.encode() == lines(through(1, 51))
    assert printed(cli("stream", "read", "--from", 9, "--to", 32)) == through(9, 32)
    assert cli("stream", "read", "--from", 51, "--json").json == {"transactions": [transaction(51)]}
    assert cli("stream", "check").code == 0


def test_no_file_spans_a_gap_and_late_gtcs_get_their_own(cli, engine):
    engine.write([3, 1, 2, 8, 7, 9])
    assert ranges(engine) == [(1, 3), (7, 9)]
    read = cli("stream", "read")
    assert (read.code, "4-6" in read.err) == (0, True)
    result = engine.write(through(1, 11))
    assert (result.stored, result.skipped) == (5, 6)
    assert ranges(engine) == [(1, 3), (4, 6), (7, 9), (10, 11)]
    assert cli("stream", "check").code == 0


def test_a_straggler_does_not_cut_the_open_file(engine):
    engine.set("stream", reorder_window=2)
    write_stream(engine.config, Trickle(lines([gtc]) for gtc in (1, 2, 4, 5, 6, 7, 3, 8, 9)))
    assert ranges(engine) == [(1, 2), (3, 3), (4, 9)]


def test_a_transaction_waits_no_longer_than_reorder_wait(engine):
    clock, seen = FakeClock(0), []
    parts = [lines([1]), lambda: clock.advance(1), lines([3]), lambda: seen.append("waiting")]
    parts += [lambda: clock.advance(2), b"\n", lambda: seen.append(paths(engine.tree)[-1])]
    write_stream(engine.config, Trickle(parts), clock=clock, on_stored=seen.append)
    assert seen == ["waiting", GtcRange(1, 1), GtcRange(3, 3), "cur_events/mtx_1537400003_3_3.gz"]


def test_a_fill_beside_the_writer_makes_no_overlap(engine):
    engine.write([1, 10])
    clock = FakeClock(0)

    def fill():
        assert fill_stream(engine.config, transaction_log=io.BytesIO(lines([3, 5, 6]))).filled == (
            GtcRange(5, 6),
        )

    parts = [lambda: clock.advance(1), lines([2, 3]), fill, lines(through(4, 9))]
    write_stream(engine.config, Trickle(parts), clock=clock)
    assert stored(engine.tree) == through(1, 10)


@settings(max_examples=40)
@given(
    runs=st.lists(st.lists(st.integers(0, 40), max_size=40), max_size=3),
    base=st.sampled_from([0, 2**63 - 20, 2**64 - 40]),
    window=st.integers(0, 50),
    cut=st.integers(1, 400),
    compress=st.booleans(),
)
def test_any_order_is_stored_once_and_read_back_sorted(tmp_path_factory, runs, base, window, cut, compress):
    engine = Engine(tmp_path_factory.mktemp("any"), reorder_window=window, compress=compress)
    for run in [*runs, []]:
        data = lines(base + gtc for gtc in run)
        result = write_stream(engine.config, Trickle(data[at : at + cut] for at in range(0, len(data), cut)))
        assert result.stored + result.skipped == len(run)
    expected = sorted({base + gtc for run in runs for gtc in run})
    assert stored(engine.tree) == expected
    assert [(each.gtc, list(each.events)) for each in read_stream(engine.config)] == [
        (gtc, transaction(gtc)["events"]) for gtc in expected
    ]


def test_disorder_within_the_window_leaves_whole_files(engine):
    engine.set("stream", reorder_window=20, gtcs_per_file=100)
    shuffle = random.Random(7)
    order = sorted(through(1, 300), key=lambda gtc: gtc + shuffle.uniform(0, 15))
    write_stream(engine.config, Trickle(lines([gtc]) for gtc in order), clock=FakeClock(0))
    assert ranges(engine) == [(1, 100), (101, 200), (201, 300)]


def test_thousands_of_blocks_are_read_back(engine):
    engine.set("stream", gtcs_per_file=10**6, reorder_window=0)
    gtcs = through(1, 12_000)
    write_stream(engine.config, Trickle(lines([gtc]) for gtc in gtcs), clock=FakeClock(0))
    assert [each.gtc for each in read_stream(engine.config)] == gtcs
    assert [each.gtc for each in read_stream(engine.config, GtcRange(11_000, 11_001))] == [11_000, 11_001]


def test_events_come_back_unchanged(cli, engine):
    sent = {"gtc": 2**64, "time": 0, "events": ["", "a\nb\r\x00\u2028", '\U0001f600 "é" \\']}
    cli("stream", "write", input=json.dumps(sent, ensure_ascii=False).encode())
    assert json.loads(cli("stream", "read").out) == sent


BAD = {
    b"not json": "malformed",
    b'{"gtc": 9, "time": 1, "events": ["cut': "truncated",
    b'{"gtc": 9, "time": 1, "evnts": []}': "`events`",
    b'{"gtc": 9.0, "time": 1, "events": []}': "$.gtc",
    b'{"gtc": true, "time": 1, "events": []}': "$.gtc",
    b'{"gtc": -1, "time": 1, "events": []}': "gtc must be",
    b'{"gtc": 18446744073709551617, "time": 1, "events": []}': "gtc must be",
    b'{"gtc": 9, "time": -1, "events": []}': "time must be",
    b'{"gtc": 9, "time": 1, "events": [7]}': "$.events[0]",
    b'{"gtc": 9, "time": 1, "events": ["\xe9"]}': "UTF-8",
    rb'{"gtc": 9, "time": 1, "events": ["\ud800"]}': "surrogate pair",
    b'{"x": ' + b"[" * 100_000: "nested",
    b'{"gtc": 9, "time": 1, "events": ["' + b"x" * MAX_TRANSACTION_BYTES + b'"]}': "limit",
    b"x" * (2 * MAX_TRANSACTION_BYTES): "limit",
}


@pytest.mark.parametrize(("line", "cause"), BAD.items(), ids=range(len(BAD)))
def test_a_bad_line_is_named_and_set_aside(cli, engine, line, cause):
    outcome = cli("stream", "write", "--json", input=lines([1]) + line + b"\n" + lines([2]) + b"\n?\n")
    assert outcome.code == 3
    first, second = (finding["message"] for finding in outcome.json["findings"])
    assert first.startswith("line 2: ") and cause in first and first in outcome.err
    assert second.startswith("line 5: ")
    assert Path(outcome.json["rejected_file"]).read_bytes() == line + b"\n?\n"
    assert stored(engine.tree) == [1, 2]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_input_as_people_save_it(engine, encoding, ending):
    text = '{"gtc": 1, "time": 1, "events": ["\U0001f600"]}\n\n?\n' + lines([2]).decode().strip()
    data = text.replace("\n", ending).encode(encoding)
    result = write_stream(engine.config, Trickle(data[at : at + 1] for at in range(len(data))))
    assert [finding.message[:7] for finding in result.findings] == ["line 3:"]
    assert [each.events[0][:4] for each in read_stream(engine.config)] == ["\U0001f600", "<Mtx"]


def test_joined_files_and_compressed_input(cli, engine):
    assert cli("stream", "write", input=codecs.BOM_UTF8.join([b"", lines([1]), lines([2])])).code == 0
    outcome = cli("stream", "write", input=gzip.compress(lines([3])))
    assert (outcome.code, "zcat" in outcome.err, stored(engine.tree)) == (2, True, [1, 2])


def test_zeros_at_the_start_of_a_log_cost_only_their_line(cli, engine):
    outcome = cli("stream", "write", "--json", input=bytes(64) + b"\n" + lines([1, 2, 3]))
    assert (outcome.code, outcome.json["rejected"], stored(engine.tree)) == (3, 1, [1, 2, 3])


def test_a_dry_run_changes_nothing(cli, engine):
    engine.write([1, 2])
    before = snapshot(engine.folder)
    outcome = cli("stream", "write", "--dry-run", "--json", input=lines(through(1, 25)) + b"?")
    assert [outcome.json[key] for key in ("stored", "skipped", "files", "rejected")] == [23, 2, 3, 1]
    assert snapshot(engine.folder) == before


def left_open(engine, promised, data):
    (engine.tree / "cur_events").mkdir(parents=True)
    (engine.tree / f"cur_events/mtx_1_1_{promised}.gz").write_bytes(data)


BLOCKS = gzip.compress(b'{"mefpub_sef":1}\n' + lines([1, 2])) + gzip.compress(lines([3]))


@pytest.mark.parametrize("torn", [b"", b"\x1f", gzip.compress(lines([4]))[:-3], bytes(4096)], ids=range(4))
def test_a_torn_end_is_dropped_and_whole_blocks_are_kept(engine, torn):
    left_open(engine, 2, BLOCKS + torn)
    told = []
    result = engine.write(through(1, 5), on_stored=told.append)
    assert (result.findings, told) == ((), [GtcRange(1, 3), GtcRange(4, 5)])
    assert stored(engine.tree) == through(1, 5)


def test_an_open_file_that_lost_synced_records_is_kept_and_named(engine):
    left_open(engine, 5, BLOCKS)
    [finding] = engine.write([]).findings
    assert "4-5" in finding.message
    assert (engine.tree / ".mefpub/damaged-mtx_1_1_5.gz").read_bytes() == BLOCKS
    assert stored(engine.tree) == [1, 2, 3]


def test_another_programs_open_file_is_left_alone(cli, engine):
    plant(engine.tree, "cur_events/mtx_1_1_5.gz")
    outcome = cli("stream", "write", input=lines([6]))
    assert (outcome.code, "mtx_1_1_5.gz" in outcome.err) == (3, True)
    assert paths(engine.tree) == ["cur_events/mtx_1_1_5.gz"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"<1,4,0,-6,5222,2>[7]"), "no installed record layout"),
        (gzip.compress(b'{"mefpub_sef":2}\n' + lines([11, 12])), "version 2"),
        (gzip.compress(b'{"mefpub_sef":1}\n' + lines([21, 22])), "count up from 11"),
        (gzip.compress(b'{"mefpub_sef":1}\n' + lines([11, 12]))[:-8] + bytes(8), "damaged"),
        (b"", "empty"),
    ],
    ids=range(5),
)
def test_an_unreadable_file_is_named_and_delays_no_other(cli, engine, data, cause):
    engine.write([*through(1, 10), 13, 14])
    (engine.tree / "cur_events/evt_1_11_12.gz").write_bytes(data)
    read = cli("stream", "read")
    assert (read.code, printed(read)) == (3, [*through(1, 10), 13, 14])
    assert "evt_1_11_12.gz" in read.err and cause in read.err
    assert cause in cli("stream", "read", "--json").json["error"]
    for _ in range(2):
        made = cli("generate", "--flush")
        assert made.code == 3 and "evt_1_11_12.gz" in made.out and cause in made.out
    assert engine.mef_ranges() == [(1, 10), (13, 14)]


def test_the_layout_plugin_of_the_manual(cli, engine):
    manual = (Path(__file__).parents[2] / "docs/reference/stream.md").read_text()
    module = {}
    exec(re.search(r"```python\n(.*?RecordLayout.*?)```", manual, re.DOTALL)[1], module)
    plugin = type(
        "Plugin", (), {"mefpub_record_layouts": staticmethod(hookimpl(module["mefpub_record_layouts"]))}
    )
    plugins = Registry([plugin()])
    engine.write(through(1, 5))
    engine.set("stream", layout="tabs")
    engine.write(through(6, 9), plugins=plugins)
    assert gzip.decompress((engine.tree / paths(engine.tree)[1]).read_bytes()).startswith(b"tabs 1\n6\t")
    generate_mefs(engine.config, flush=True, plugins=plugins)
    assert engine.billed() == ids(through(1, 9))
    assert "no record layout is named 'tabs'" in cli("stream", "read").err
    engine.set("stream", layout="jsonl")
    with pytest.raises(DamagedFileError, match=r"_6_9\.gz"):
        list(read_stream(engine.config))
