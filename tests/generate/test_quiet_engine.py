"""Events of a file that stays open reach a MEF and the archive in time, and once."""

import random
import shutil
import time
from contextlib import contextmanager
from itertools import pairwise

import pytest

from clocks import FakeClock
from instances import SteppedClock
from mefpub import archive_stream, check_stream, expire_stream, generate_mefs
from mefpub.backend import Transaction
from mefpub.formats.ranges import GtcRange
from mefpub.generate import resets
from mefpub.generate.backlog import waiting_in_tree
from mefpub.stream.write import write_batches
from mefpub.stream.writer import Writer
from mefpub.tree.arrivals import Arrivals
from mefpub.tree.store import open_store
from stream_rig import Engine, ids, paths, plant, snapshot, stored, through, transaction


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path, gtcs_per_file=None, files_per_dir=None)


@pytest.fixture
def clock():
    # Behind the mtimes, so that only the record of arrivals can make anything due.
    return FakeClock(time.time() - 30 * 24 * 3600)


@contextmanager
def writing(engine, clock):
    """Gives a function that stores GTCs. The writer ends as if it was killed."""
    with open_store(engine.config, clock=clock) as store, store.lock("write"):
        writer = Writer(store)
        writer.resume()

        def send(gtcs=(), events=None):
            given = [transaction(gtc, None if isinstance(events, tuple) else events) for gtc in gtcs]
            own = events if isinstance(events, tuple) else None
            if run := [Transaction(t["gtc"], t["time"], own or tuple(t["events"])) for t in given]:
                writer.write(run, clock.monotonic())
            writer.tick(clock.monotonic())
            writer.sync()

        try:
            yield send
        finally:
            writer.close()


def generate(engine, clock, after=0, **more):
    clock.advance(after)
    return generate_mefs(engine.config, clock=clock, **more)


@pytest.mark.parametrize("compress", [True, False])
def test_a_trickle_is_billed_within_max_age_from_one_open_file(engine, clock, compress):
    engine.set("stream", compress=compress)
    with writing(engine, clock) as send:
        for gtc in through(1, 30):
            send([gtc])
            assert not generate(engine, clock, after=3).findings
            assert (waiting_in_tree(engine.config, clock.time()).oldest_age or 0) < 27
    assert engine.mef_ranges() == [(1, 8), (9, 16), (17, 24)]
    assert [path[:15] for path in paths(engine.tree)] == ["cur_events/mtx_"]


def test_the_first_run_from_cron_bills_what_is_old_in_a_file_that_still_grows(engine, clock):
    with writing(engine, clock) as send:
        send([1])
        clock.advance(60)
        send([2])
        generate(engine, clock)
    assert engine.mef_ranges() == [(1, 2)]


def test_young_events_wait_and_flush_takes_them(engine, clock):
    with writing(engine, clock) as send:
        send(through(1, 5))
        assert generate(engine, clock, after=10).waiting == GtcRange(1, 5)
        assert not engine.mefs()
        assert generate(engine, clock, flush=True).waiting is None
    assert engine.billed() == ids(through(1, 5))


def test_events_of_a_file_that_is_closed_at_its_first_sync_are_due_as_early(engine, clock):
    engine.set("stream", gtcs_per_file=2)
    with writing(engine, clock) as send:
        send([1, 2])
    assert not generate(engine, clock, after=20).mefs
    generate(engine, clock, after=5)
    assert engine.mef_ranges() == [(1, 2)]


@pytest.mark.parametrize("gtcs_per_file", [2, 10], ids=["closed", "open"])
def test_the_service_wakes_when_events_are_due(engine, start, gtcs_per_file, monkeypatch):
    monkeypatch.chdir(engine.folder)
    engine.set("stream", gtcs_per_file=gtcs_per_file, archive=None)
    engine.set("generate", max_age=100)
    clock = SteppedClock(began := time.time() - 30 * 24 * 3600)
    with writing(engine, clock) as send:
        send([1, 2])
        assert generate(engine, clock).due == pytest.approx(began + 80, abs=0.001)
        clock.follow(start(engine.settings | {"service": {"rescan": "1h"}}, clock=clock))
        clock.pass_time(79.9)
        assert not engine.mefs()
        clock.pass_time(0.11)
        assert engine.mef_ranges() == [(1, 2)]


def test_the_wait_for_an_earlier_gtc_counts_towards_max_age(engine, clock):
    def batches():
        yield [Transaction(5, 1, tuple(transaction(5)["events"]))]
        clock.advance(2)
        yield []
        assert generate(engine, clock, after=21).waiting == GtcRange(5, 5)
        generate(engine, clock, after=1.1)
        assert engine.mef_ranges() == [(5, 5)]

    with open_store(engine.config, clock=clock) as store:
        assert write_batches(store, batches()).stored == 1


def test_rotation_does_not_start_the_wait_again(engine, clock):
    engine.set("stream", gtcs_per_file=5)
    with writing(engine, clock) as send:
        send([1, 2])
        clock.advance(20)
        send([3, 4, 5])
        assert not generate(engine, clock).mefs
        generate(engine, clock, after=7)
    assert engine.mef_ranges() == [(1, 5)]


def test_a_killed_writers_events_are_billed_once_and_its_torn_end_is_not(engine, clock):
    with writing(engine, clock) as send:
        send(through(1, 5))
    with (engine.tree / paths(engine.tree)[0]).open("ab") as file:
        file.write(b"\x1f\x8b\x08torn")
    assert not generate(engine, clock, after=30).findings
    assert engine.mef_ranges() == [(1, 5)]
    engine.write(through(3, 9))
    assert not generate(engine, clock, flush=True).findings
    assert engine.billed() == ids(through(1, 9))


def test_status_counts_an_open_file_and_its_oldest_event(cli, engine):
    engine.set("targets", billing={"url": "archive"})
    engine.spool.mkdir()
    with writing(engine, clock := FakeClock(time.time() - 500)) as send:
        send([1, 2])
        clock.advance(499)
        send([3])
        late = cli("status", "--json")
        assert (late.code, late.json["tree_gtcs"], late.json["tree_overdue"]) == (1, 3, True)
        assert late.json["oldest_tree_age"] >= 500
        cli("generate")
        assert cli("status", "--json").json["tree_gtcs"] == 0


def test_a_new_sequence_in_an_open_file_is_not_billed_as_the_old(engine, clock):
    with writing(engine, clock) as send:
        send(through(1, 5))
        generate(engine, clock, flush=True)
    shutil.rmtree(engine.tree)
    with writing(engine, clock) as send:
        send(through(1, 40), events=3)
        assert [each.kind for each in generate(engine, clock, after=30).findings] == ["gtc-reset"]
    assert engine.mef_ranges() == [(1, 5)]


def test_a_file_that_only_grew_is_not_compared_again(engine, clock, monkeypatch):
    engine.set("stream", gtcs_per_file=10)
    monkeypatch.delattr(resets, "compare")
    with writing(engine, clock) as send:
        for first in (1, 5, 9, 13):
            send(through(first, first + 3))
            generate(engine, clock, after=30)
    assert engine.billed() == ids(through(1, 16))


def test_an_invalid_event_in_an_open_file_makes_no_other_due(engine, clock):
    with writing(engine, clock) as send:
        send([1], events=("<MtxEventRecordData>",))
        generate(engine, clock, after=30)
        for gtc in (2, 3, 4):
            send([gtc])
            assert [each.kind for each in generate(engine, clock, after=10).findings] == ["invalid-event"]
    assert engine.mef_ranges() == [(2, 4)]


def test_a_standby_goes_on_where_its_peer_ended_amid_an_open_file(engine, clock, tmp_path):
    standby = Engine(tmp_path / "standby", gtcs_per_file=None)
    with writing(engine, clock) as send, writing(standby, clock) as copy:
        send(through(1, 5))
        copy(through(1, 9))
        generate(engine, clock, after=30)
        assert not generate(standby, clock, billed=[GtcRange(1, 5)]).findings
    assert engine.billed() + standby.billed() == ids(through(1, 9))


def test_an_hour_of_trickle_is_archived_every_ten_minutes(engine, clock):
    with writing(engine, clock) as send:
        for minute in through(1, 60):
            send([minute])
            archive_stream(engine.config, clock=clock)
            assert set(stored(engine.archive)) >= set(through(1, minute - 10))
            clock.advance(60)
        clock.advance(600)
        send()
        archive_stream(engine.config, clock=clock)
        clock.advance(7200)
        send()
        assert not archive_stream(engine.config, clock=clock).directories
    assert stored(engine.archive) == through(1, 60)
    assert len(paths(engine.archive)) == len(paths(engine.tree)) == 6
    assert not check_stream(engine.config).findings + check_stream(engine.config, "archive").findings
    generate(engine, clock, flush=True)
    expire_stream(engine.config, clock=clock)
    assert engine.billed() == ids(through(1, 60))


def test_without_an_archive_a_file_stays_open_for_an_hour(engine, clock):
    engine.set("stream", archive=None)
    with writing(engine, clock) as send:
        for gtc in through(1, 14):
            send([gtc])
            clock.advance(600)
    assert [path.rpartition("/")[2][:3] for path in paths(engine.tree)] == ["evt", "evt"]


def test_the_archive_takes_a_dead_writers_file_and_leaves_a_live_ones(engine, clock):
    with writing(engine, clock) as send:
        send(through(1, 5))
        clock.advance(700)
        assert not archive_stream(engine.config, clock=clock).directories
    before = snapshot(engine.folder)
    planned = archive_stream(engine.config, clock=clock, dry_run=True)
    assert snapshot(engine.folder) == before
    assert archive_stream(engine.config, clock=clock) == planned
    assert stored(engine.archive) == stored(engine.tree) == through(1, 5)


def test_an_engines_own_tree_is_neither_sealed_nor_read_while_open(engine):
    plant(engine.tree, "dir_1_1_10/evt_1_1_10.gz", "cur_events/mtx_1_11_12.gz")
    later, before = FakeClock(time.time() + 7200), paths(engine.tree)
    archive_stream(engine.config, clock=later)
    assert ["mtx_" in each.file for each in generate(engine, later, flush=True).findings] == [False]
    assert paths(engine.tree) == before


def test_a_record_of_arrivals_that_a_power_cut_emptied_falls_back_on_the_mtime(engine, clock):
    with writing(engine, clock) as send:
        send([1])
    (engine.tree / ".mefpub/arrivals.json").write_bytes(b"")
    generate(engine, FakeClock(time.time() + 30))
    assert engine.mef_ranges() == [(1, 1)]


def test_arrivals_stay_few_and_never_understate_an_age():
    arrivals = Arrivals()
    for gtc in range(3000):
        arrivals = arrivals.with_stored(GtcRange(gtc, gtc), gtc)
    assert len(arrivals.stored) < 150
    assert all(2999 - gtc <= 2999 - arrivals.time_of(gtc) <= (2999 - gtc) * 1.1 + 1 for gtc in range(3000))


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_kills_and_runs_bills_each_event_once(engine, clock, seed):
    chance, last = random.Random(seed), 0
    engine.set("stream", gtcs_per_file=12, files_per_dir=3)
    for _ in range(5):
        with writing(engine, clock) as send:
            for _ in range(5):
                send(through(last + 1, last := last + chance.randint(0, 5)))
                clock.advance(chance.choice([1, 20, 400]))
                assert not chance.choice([generate_mefs, archive_stream])(engine.config, clock=clock).findings
        assert not chance.choice([generate_mefs, archive_stream])(engine.config, clock=clock).findings
    generate(engine, clock, flush=True)
    assert engine.billed() == ids(through(1, last))
    assert all(one[1] + 1 == other[0] for one, other in pairwise(engine.mef_ranges()))
    assert not check_stream(engine.config).findings
