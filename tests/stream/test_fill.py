"""`stream fill`."""

import pytest

from mefpub import archive_stream, expire_stream, generate_mefs
from stream_rig import DAY, Engine, age, lines, named_range, paths, plant, snapshot, stored, through


@pytest.fixture
def standby(engine):
    engine.set("stream", fill_from=["standby/tree"])
    return Engine(engine.folder / "standby")


def pairs(ranges):
    return [(each["min_gtc"], each["max_gtc"]) for each in ranges]


def test_only_the_missing_gtcs_are_taken(cli, engine, standby):
    standby.write(through(1, 60))
    engine.write([*through(3, 7), *through(24, 40), 43])
    before = snapshot(engine.folder)
    assert pairs(cli("stream", "fill", "--dry-run", "--json").json["filled"]) == [(8, 23), (41, 42)]
    assert snapshot(engine.folder) == before
    outcome = cli("stream", "fill", "--json")
    assert (outcome.code, pairs(outcome.json["filled"])) == (0, [(8, 23), (41, 42)])
    assert stored(engine.tree) == through(3, 43)
    assert cli("stream", "check").code == 0


@pytest.mark.parametrize("obstacle", ["max_fill", "past retention"])
def test_a_wide_or_old_gap_is_filled_only_when_asked(cli, engine, standby, obstacle):
    standby.write(through(1, 10))
    engine.write([1, 7])
    engine.set("stream", max_fill=4 if obstacle == "max_fill" else 5)
    age(engine.tree, 0 if obstacle == "max_fill" else DAY + 1)
    outcome = cli("stream", "fill")
    assert (outcome.code, obstacle in outcome.out, stored(engine.tree)) == (3, True, [1, 7])
    assert cli("stream", "fill", "--from", 2, "--to", 99).code == 0
    assert stored(engine.tree) == through(1, 7)


def test_a_gap_as_wide_as_max_fill_is_filled_as_far_as_it_can_be(cli, engine, standby):
    standby.write([2, 3, 6])
    engine.write([1, 7])
    engine.set("stream", max_fill=5)
    outcome = cli("stream", "fill", "--json")
    assert (outcome.code, pairs(outcome.json["gaps"])) == (3, [(4, 5)])
    assert "transaction log" in outcome.json["findings"][0]["message"]


def test_a_dead_tree_and_a_damaged_copy_are_passed_over(cli, engine, standby):
    third = Engine(engine.folder / "third")
    for each in (standby, third):
        each.write(through(1, 30))
    damaged = standby.tree / paths(standby.tree)[1]
    damaged.write_bytes(damaged.read_bytes()[:-5])
    engine.set("stream", fill_from=["nowhere", "standby/tree", "third/tree"])
    engine.write([10, 21])
    outcome = cli("stream", "fill", "--json")
    assert (outcome.code, "nowhere" in outcome.err) == (1, True)
    assert [finding["file"] for finding in outcome.json["findings"]] == [str(damaged)]
    assert stored(engine.tree) == through(10, 21)


def test_opaque_files_are_taken_whole_or_not_at_all(cli, engine, standby):
    plant(engine.tree, "cur_events/evt_1_1_10.gz", "cur_events/evt_1_26_30.gz")
    plant(standby.tree, "sef_5_11_30/sef_5_11_20.gz", "sef_5_11_30/sef_5_21_30.gz")
    outcome = cli("stream", "fill", "--json")
    assert (outcome.code, pairs(outcome.json["gaps"])) == (3, [(21, 25)])
    assert [finding["kind"] for finding in outcome.json["findings"]] == ["unknown-layout", "gap"]
    copy = engine.tree / "rdy_5_11_20/evt_5_11_20.gz"
    assert copy.read_bytes() == (standby.tree / "sef_5_11_30/sef_5_11_20.gz").read_bytes()


def test_what_came_from_the_archive_is_not_archived_again(cli, engine, standby):
    standby.set("stream", archive=str(engine.archive))
    standby.write(through(1, 30))
    archive_stream(standby.config)
    engine.write([4, 25])
    assert cli("stream", "fill").code == cli("stream", "archive").code == 0
    assert (stored(engine.tree), stored(engine.archive)) == (through(4, 25), through(1, 30))


def test_a_log_fills_any_gap_and_on_request_what_has_expired(cli, engine):
    engine.set("stream", retention="0s", max_fill=0)
    engine.write([*through(1, 30), 55])
    generate_mefs(engine.config, flush=True)
    archive_stream(engine.config)
    expire_stream(engine.config)
    (engine.folder / "log").write_bytes(lines(reversed(through(1, 70))) + b"?\n")
    outcome = cli("stream", "fill", "--log", "log")
    assert (outcome.code, "line 71" in outcome.out) == (3, True)
    assert list(map(named_range, paths(engine.tree))) == [(31, 40), (41, 50), (51, 54), (55, 55)]
    cli("stream", "fill", "--log", "log", "--from", 5, "--to", 6)
    assert stored(engine.tree) == [5, 6, *through(31, 55)]
    generate_mefs(engine.config)
    assert engine.mef_ranges() == [(1, 30), (31, 54), (55, 55)]


def test_a_range_above_the_tree_is_not_passed_over_in_silence(cli, engine):
    engine.write(through(1, 10))
    outcome = cli("stream", "fill", "--log", "-", "--from", 21, "--to", 30, input=lines(through(21, 30)))
    assert (outcome.code, "`mefpub stream write <" in outcome.out) == (3, True)
    assert "the tree ends at GTC 10" in cli("stream", "fill", "--from", 5, "--to", 30).err
