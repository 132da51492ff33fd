"""`generate`, and the functions that `recover` and `trace` build on."""

import errno
import gzip
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from clocks import FakeClock
from mefpub import GtcRange, StateError, archive_stream, count_events, generate_mefs
from mefpub.generate.api import build_mefs
from mefpub.generate.consumption import unconsumed_gtcs
from mefpub.stream.read import locate_gtcs
from mefpub.system.locks import local_lock
from mefpub.tree.files import Tree
from stream_rig import Engine, age, ids, ids_in, named_range, paths, snapshot, through


def test_the_count_limit_cuts_between_gtcs_and_ranges_join_up(cli, engine):
    engine.set("generate", max_events=4)
    for gtcs, events in (([1], 0), ([2, 3], 2), ([4, 5], 0), ([6], 3), ([7], 9), ([8], 1), ([9], 0)):
        engine.write(gtcs, events)
    made = cli("generate", "--flush", "--json").json
    expected = [(1, 5, 4), (6, 6, 3), (7, 7, 9), (8, 9, 1)]
    assert [(mef["min_gtc"], mef["max_gtc"], mef["events"]) for mef in made["mefs"]] == expected
    assert [mef.name for mef in engine.mefs()] == [mef["name"] for mef in made["mefs"]]
    assert [count_events(mef).events for mef in engine.mefs()] == [4, 3, 9, 1]
    assert cli("generate", "--flush", "--json").json["mefs"] == []


@settings(max_examples=30)
@given(
    rounds=st.lists(st.tuples(st.sets(st.integers(1, 40)), st.booleans()), min_size=1, max_size=3),
    max_events=st.integers(2, 20),
    max_size=st.integers(200, 900),
)
def test_each_event_is_in_one_mef_within_the_limits(tmp_path_factory, rounds, max_events, max_size):
    engine = Engine(tmp_path_factory.mktemp("any"))
    engine.set("generate", max_events=max_events, max_size=max_size, max_age="1h")
    for gtcs, flush in [*rounds, (set(), True)]:
        engine.write(sorted(gtcs))
        generate_mefs(engine.config, flush=flush)
    written = sorted(set().union(*(gtcs for gtcs, _ in rounds)))
    assert [gtc for pair in engine.mef_ranges() for gtc in through(*pair)] == written
    for mef in engine.mefs():
        assert ids_in(mef) == ids(through(*named_range(mef)))
        assert count_events(mef).events == len(ids_in(mef)) <= max_events
        assert len(gzip.decompress(mef.read_bytes())) <= max_size


def test_the_last_mef_waits_for_max_age_without_being_read_again(engine, monkeypatch):
    engine.write(through(1, 4))
    clock = FakeClock(time.time())
    assert generate_mefs(engine.config, clock=clock).waiting == GtcRange(1, 4)
    clock.advance(20)
    engine.write(through(5, 8))
    assert generate_mefs(engine.config, clock=clock).waiting == GtcRange(1, 8)
    before = snapshot(engine.folder)
    with monkeypatch.context() as patch:
        patch.delattr(Tree, "open")
        assert generate_mefs(engine.config, clock=clock).waiting == GtcRange(1, 8)
    assert snapshot(engine.folder) == before and engine.mefs() == []
    clock.advance(11)
    assert generate_mefs(engine.config, clock=clock).waiting is None
    assert [mef.name for mef in engine.mefs()] == [f"mef_{int(clock.time())}_1_8.xml.gz"]


def test_an_old_file_or_a_full_mef_does_not_wait(engine):
    engine.write([1, 2])
    age(engine.tree, 31)
    generate_mefs(engine.config)
    engine.set("generate", max_events=3)
    engine.write([3, 4, 5])
    generate_mefs(engine.config)
    assert engine.mef_ranges() == [(1, 2), (3, 5)]


def test_a_gap_ends_a_mef_and_its_fill_gets_its_own_at_once(engine):
    engine.write([1, 2, 4, 5])
    generate_mefs(engine.config, flush=True)
    engine.write([3])
    generate_mefs(engine.config)
    assert engine.mef_ranges() == [(1, 2), (3, 3), (4, 5)]
    assert count_events(engine.mefs()[1]).events == 0


def test_the_open_file_is_not_consumed(engine):
    engine.write(through(1, 15))
    last = engine.tree / paths(engine.tree)[-1]
    last.rename(engine.tree / "cur_events" / last.name.replace("evt", "mtx"))
    generate_mefs(engine.config, flush=True)
    assert engine.mef_ranges() == [(1, 10)]


@pytest.mark.parametrize("rule", ["auto", "cmdc"])
def test_cmdc_events_are_counted_right(cli, engine, rule):
    engine.set("events", format=rule)
    event = "<1,4,0,-6,5222,2>[7,<1,1,0,-7,5222,2>[1],(5:a]\nb[),{10,20}]"
    sent = [
        {"gtc": gtc, "time": 1, "events": [event] * count} for gtc, count in ((1, 0), (2, 2), (3, 1), (5, 0))
    ]
    cli("stream", "write", input="\n".join(map(json.dumps, sent)))
    cli("generate", "--flush")
    assert gzip.decompress(engine.mefs()[0].read_bytes()) == f"{event}\n".encode() * 3
    assert [count_events(mef, engine.config.events).events for mef in engine.mefs()] == [3, 0]


def test_a_change_of_format_ends_a_mef(cli, engine):
    engine.write([1, 2])
    cli("stream", "write", input=json.dumps({"gtc": 3, "time": 1, "events": ["<1,1,0,-7,5222,2>[1]"]}))
    cli("generate", "--flush")
    assert [(each.format, each.events) for each in map(count_events, engine.mefs())] == [
        ("xml", 3),
        ("cmdc", 1),
    ]


def test_the_archive_stands_in_for_a_lost_or_damaged_local_copy(cli, engine):
    engine.write(through(1, 60))
    archive_stream(engine.config)
    shutil.rmtree(engine.tree / "sef_1537400001_1_30")
    (engine.tree / paths(engine.tree)[1]).write_bytes(b"\x1f\x8b junk")
    outcome = cli("generate", "--flush")
    assert (outcome.code, "_41_50.gz" in outcome.out) == (3, True)
    assert (engine.mef_ranges(), engine.billed()) == ([(1, 60)], ids(through(1, 60)))


def test_an_unreachable_archive_delays_no_local_file(cli, engine):
    engine.write([1, 2])
    engine.archive.rmdir()
    assert cli("generate", "--flush").code == 1
    assert engine.mef_ranges() == [(1, 2)]


@pytest.mark.parametrize("mishap", ["lost", "damaged", "restored", "copy lost"])
def test_one_copy_of_the_state_is_enough(engine, mishap):
    state = engine.spool / ".mefpub/generate.json"
    for gtcs in ([1, 2], [3, 4]):
        backup = state.read_bytes() if state.exists() else None
        engine.write(gtcs)
        generate_mefs(engine.config, flush=True)
    for mef in engine.mefs():
        mef.unlink()
    if mishap.endswith("lost"):
        shutil.rmtree(engine.spool if mishap == "lost" else engine.tree / ".mefpub")
    else:
        state.write_bytes(backup if mishap == "restored" else b"{")
    engine.write([5])
    if mishap == "lost":
        with pytest.raises(StateError, match="the spool is gone"):
            generate_mefs(engine.config, flush=True)
        engine.spool.mkdir()
    generate_mefs(engine.config, flush=True)
    assert engine.mef_ranges() == [(5, 5)]


def test_with_no_state_at_all_the_spool_and_the_targets_tell(cli, engine):
    target = engine.folder / "target"
    target.mkdir()
    engine.set("targets", billing={"url": "target"})
    for gtcs in ([1, 2], [3, 4], [5, 6]):
        engine.write(gtcs)
        cli("generate", "--flush")
    reported, present, _ = engine.mefs()
    (target / "cmr_1681455600_14Apr2023").write_text(f"1,2,3,{reported.name}\n")
    reported.unlink()
    present.rename(target / present.name)
    for folder in (engine.spool, engine.tree):
        shutil.rmtree(folder / ".mefpub")
    engine.write([7])
    target.rename(engine.folder / "unmounted")
    refused = cli("generate", "--flush")
    assert (refused.code, "has no state" in refused.err, engine.mef_ranges()) == (1, True, [(5, 6)])
    (engine.folder / "unmounted").rename(target)
    assert cli("generate", "--flush").code == 0
    assert engine.mef_ranges() == [(5, 6), (7, 7)]


@pytest.mark.parametrize(("data", "cause"), [(b'{"version": 3}', "newer mefpub"), (b"", "damaged")])
def test_a_state_that_cannot_be_trusted_stops_everything(cli, engine, data, cause):
    engine.write([1])
    (engine.spool / ".mefpub").mkdir(parents=True)
    (engine.spool / ".mefpub/generate.json").write_bytes(data)
    outcome = cli("generate", "--flush")
    assert (outcome.code, cause in outcome.err, engine.mefs()) == (1, True, [])


def test_a_dry_run_changes_nothing_and_a_second_generate_is_busy(cli, engine):
    engine.write(through(1, 9))
    before = snapshot(engine.folder)
    assert "would make 1 MEF with 9 events" in cli("generate", "--flush", "--dry-run").out
    assert snapshot(engine.folder) == before
    (engine.spool / ".mefpub").mkdir(parents=True)
    with local_lock(engine.spool / ".mefpub/generate.lock", ""):
        assert cli("generate").code == 4


def test_a_range_is_located_and_rebuilt_without_touching_the_state(engine):
    standby = Engine(engine.folder / "standby")
    standby.write(through(31, 36))
    engine.set("stream", fill_from=["standby/tree", "nowhere"])
    engine.set("generate", max_events=5)
    engine.write([*through(1, 30), 40])
    archive_stream(engine.config)
    generate_mefs(engine.config, flush=True)
    wanted = GtcRange(28, 38)
    located = locate_gtcs(engine.config, wanted)
    assert located.present == (GtcRange(28, 36),)
    assert "nowhere" in located.unreachable[0]
    before = snapshot(engine.spool)
    built = build_mefs(engine.config, wanted, engine.folder / "out")
    assert [str(entry.mef.gtcs) for entry in built.mefs] == ["28-31", "32-36"]
    assert built.missing == (GtcRange(37, 38),)
    mefs = sorted((engine.folder / "out").iterdir(), key=named_range)
    assert [each for mef in mefs for each in ids_in(mef)] == ids(through(28, 36))
    assert snapshot(engine.spool) == before
    assert unconsumed_gtcs(engine.config, GtcRange(1, 45)) == (GtcRange(31, 39), GtcRange(41, 45))


def test_a_file_that_cannot_be_opened_delays_no_other(cli, engine, monkeypatch):
    engine.write(through(1, 30))
    usual = Path.open

    def guarded(path, *given, **more):
        if path.name.endswith("_11_20.gz"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return usual(path, *given, **more)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", guarded)
        outcome = cli("generate", "--flush")

    assert (outcome.code, engine.mef_ranges()) == (3, [(1, 10), (21, 30)])
    assert "_11_20.gz: cannot be read: Permission denied" in outcome.out
    assert cli("generate", "--flush").code == 0
    assert engine.billed() == ids(through(1, 30))


def test_a_new_spool_with_no_target_to_ask_is_warned_of(cli, engine):
    engine.write(through(1, 10))
    assert "another spool" not in cli("generate", "--flush").err
    engine.set("spool", path="new")
    assert "another spool" in cli("generate", "--flush").err


def test_a_range_that_the_tree_has_is_read_without_the_archive(cli, engine):
    engine.write(through(1, 10))
    engine.archive.rmdir()
    assert cli("stream", "read", "--from", 3, "--to", 4).code == 0
    assert cli("stream", "read", "--from", 3, "--to", 11).code == 1


def test_a_resumed_hand_over_is_in_both_copies_of_the_state_first(engine, monkeypatch):
    engine.write(through(1, 10))
    rename = os.rename

    def run_until(is_last):
        def renaming(source, destination):
            rename(source, destination)
            if is_last(Path(destination)):
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "rename", renaming)
            generate_mefs(engine.config, flush=True)

    run_until(lambda path: path.name == "generate.json" and b"mef_" in path.read_bytes())
    run_until(lambda path: path.name.startswith("mef_"))
    shutil.rmtree(engine.spool)
    engine.spool.mkdir()

    assert generate_mefs(engine.config, flush=True).mefs == ()
