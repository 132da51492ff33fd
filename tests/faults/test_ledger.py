"""A ledger that is lost, old, damaged or too new, a target that is not the same, and `spool.keep`."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from faults.steps import Fault
from faults.stories import finish, first_delivery, interrupted
from faults.world import HOUR, LEASE, doubts, world_of
from samples import mef_name, write_config, write_mef


@pytest.fixture
def publish(cli, spool, local_store, tmp_path):
    """Publishes to a drained target that has had one MEF, and has another waiting."""
    settings = {"spool": {"path": spool}, "targets": {"billing": local_store.settings(drained=True)}}
    write_config(tmp_path / "mefpub.toml", settings)
    write_mef(spool, 1, 9)
    assert cli("publish").code == 0
    local_store.remove(mef_name(1, 9))
    write_mef(spool, 10, 19)
    return lambda: cli("publish")


def ledger_in(spool):
    [path] = spool.glob(".mefpub/*.ledger.sqlite")
    return path


def in_spool(world):
    return {path.name for path in world.nodes[0].spool.iterdir()}


@pytest.mark.parametrize("kind", ["rename", "multipart", "put"])
def test_a_restored_ledger_catches_up_and_doubts_only_what_the_store_cannot_tell(kind):
    with world_of(kind, drained=True) as world:
        first_delivery(world)
        backup = world.nodes[0].back_up()
        first_delivery(world)
        unreported = interrupted(world, Fault.CRASH_AFTER)
        world.nodes[0].restore(backup)
        world.make_mef()

        result = finish(world)
        assert (result.published, doubts(result)) == ((1, [unreported.name]) if kind == "put" else (2, []))


def test_after_a_lost_ledger_a_named_mef_that_is_absent_is_sent_where_no_consumer_takes_files():
    with world_of("rename") as world:
        interrupted(world, Fault.CRASH_BEFORE)
        world.nodes[0].restore({})
        world.time.sleep(LEASE + 2)
        result = finish(world)
        assert (result.published, result.findings) == (1, ())


@pytest.mark.parametrize(
    "damage", [lambda data: b"no database" * 500, lambda data: data[:4096] + b"\xff" * 20000]
)
def test_a_damaged_ledger_stops_the_pass_until_it_is_moved_away(publish, spool, local_store, damage):
    ledger = ledger_in(spool)
    ledger.write_bytes(damage(ledger.read_bytes()))

    outcome = publish()
    assert (outcome.code, local_store.names("mef_")) == (1, [])
    assert str(ledger) in outcome.err
    assert "move it away" in outcome.err

    ledger.unlink()
    assert (publish().code, local_store.names("mef_")) == (0, [mef_name(10, 19)])


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE standing SET json = '{\"id'",
        "UPDATE standing SET json = '{\"odd\": 1}'",
        "DELETE FROM standing",
        "UPDATE mefs SET day = 'never'",
    ],
)
def test_so_does_one_with_a_row_that_cannot_be_read(publish, spool, local_store, edit):
    with closing(sqlite3.connect(ledger_in(spool))) as database, database:
        database.execute(edit)
    (spool / mef_name(1, 9)).touch()

    outcome = publish()
    assert (outcome.code, local_store.names("mef_")) == (1, [])
    assert "move it away" in outcome.err


def test_an_emptied_ledger_and_a_damaged_cache_are_rebuilt(publish, spool, local_store):
    ledger_in(spool).write_bytes(b"")
    next(spool.glob(".mefpub/*.cache")).write_bytes(b"no database" * 500)
    assert (publish().code, local_store.names("mef_")) == (0, [mef_name(10, 19)])


def test_a_ledger_of_a_newer_format_stops_the_pass(publish, spool, local_store):
    with closing(sqlite3.connect(ledger_in(spool))) as database:
        database.execute("PRAGMA user_version = 99")

    outcome = publish()
    assert (outcome.code, local_store.names("mef_")) == (1, [])
    assert "written by a newer mefpub" in outcome.err


def test_an_empty_mount_point_is_left_empty_until_the_mount_is_back(publish, local_store, tmp_path):
    local_store.folder.rename(tmp_path / "away")
    local_store.folder.mkdir()

    outcome = publish()
    assert (outcome.code, local_store.all_names()) == (1, [])
    assert "Is it mounted?" in outcome.err

    (tmp_path / "away").replace(local_store.folder)
    assert (publish().code, local_store.names("mef_")) == (0, [mef_name(10, 19)])


def test_an_emptied_target_is_used_once_adopted_and_gets_its_report_back(publish, cli, local_store):
    shutil.rmtree(local_store.folder)
    local_store.folder.mkdir()
    assert cli("report").code == 1

    assert cli("report", "--adopt").code == 0
    assert (publish().code, local_store.names("mef_")) == (0, [mef_name(10, 19)])
    assert cli("audit", "--json").json["files"] == 2


def test_another_engines_target_in_the_same_place_is_refused(publish, cli, local_store, tmp_path):
    shutil.rmtree(local_store.folder)
    local_store.folder.mkdir()
    (tmp_path / "other").mkdir()
    write_mef(tmp_path / "other", 500, 599)
    assert cli("publish", "--spool", tmp_path / "other").code == 0

    assert (publish().code, local_store.names("mef_")) == (1, [mef_name(500, 599)])


def test_keep_counts_from_the_delivery():
    with world_of("rename", drained=True, keep="1h") as world:
        mef = world.make_mef()
        world.time.sleep(2 * HOUR)
        for pause, left in [(0, {mef.name}), (HOUR - 5, {mef.name}), (10, set())]:
            world.time.sleep(pause)
            finish(world)
            assert in_spool(world) == left


@pytest.mark.parametrize("drained", [False, True], ids=["kept", "drained"])
def test_after_a_rebuild_keep_removes_only_what_it_could_compare(drained):
    with world_of("rename", drained=drained, keep="1h") as world:
        mef = first_delivery(world)
        world.nodes[0].restore({})
        for _ in range(2):
            finish(world)
            world.time.sleep(2 * HOUR)
        assert in_spool(world) == ({mef.name} if drained else set())


def test_after_a_rebuild_keep_spares_a_file_that_differs_from_the_targets():
    with world_of("rename", keep="1h") as world:
        [node], mef = world.nodes, first_delivery(world)
        node.restore({})
        (node.spool / mef.name).write_bytes(mef.data[:4] + b"\x01" + mef.data[5:])
        for _ in range(2):
            assert [finding.kind for finding in node.publish().findings] == ["conflict"]
            world.time.sleep(2 * HOUR)
        assert in_spool(world) == {mef.name}


@pytest.mark.parametrize("known", [False, True], ids=["never reached", "reached before"])
def test_keep_waits_for_a_second_target_that_is_down(cli, spool, local_store, tmp_path, known):
    second = tmp_path / "second"
    targets = {"first": local_store.settings(), "second": {"url": second}}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool, "keep": "0s"}, "targets": targets})
    second.mkdir()
    assert not known or cli("publish").code == 0
    second.rename(tmp_path / "away")
    mef = write_mef(spool, 1, 9)

    assert cli("publish", "--to", "first").code == 0
    assert cli("publish").code == 1
    assert mef.exists()

    (tmp_path / "away").rename(second)
    assert cli("publish").code == 0
    assert (mef.exists(), (second / mef.name).exists()) == (False, True)
