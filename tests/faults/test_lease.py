"""Who may write to a target: the lease, the local locks, and a standby."""

import errno
import fcntl
import json
from unittest.mock import patch

import pytest

from clocks import ClockedDisk, FakeClock
from faults.steps import Fault, at
from faults.stories import finish, first_delivery, interrupted, on, on_mef
from faults.world import DAY, LEASE, NOON, doubts, world_of
from mefpub import make_config, open_target, publish_spool
from mefpub.errors import BusyError
from mefpub.ledger.state import StateFolder
from mefpub.publish.ownership import Ownership
from mefpub.publish.session import Session
from samples import mef_name, write_mef
from servers import wait_until

kinds = pytest.mark.parametrize("kind", ["rename", "aside", "multipart", "put"])


@kinds
def test_a_standby_sends_only_what_the_first_publisher_had_not_and_hands_back(kind):
    with world_of(kind, drained=True, nodes="ab") as world:
        main, standby = world.nodes
        for node in (main, standby, main):
            world.make_mef()
            result = finish(world, node)
            assert (result.published, result.findings) == (1, ())


@kinds
def test_a_standby_waits_for_a_dead_publishers_lease_and_then_takes_over(kind):
    with world_of(kind, nodes="ab") as world:
        standby = world.nodes[1]
        interrupted(world, Fault.CRASH_BEFORE)

        world.time.sleep(LEASE - 5)
        refused = standby.publish().error
        assert isinstance(refused, BusyError)
        assert "it is free in 5 s" in str(refused)

        world.time.sleep(7)
        assert finish(world, standby).published == 1
        assert world.store.leftovers() == []


@kinds
def test_a_restart_with_the_same_ledger_waits_for_no_lease(kind):
    with world_of(kind) as world:
        interrupted(world, Fault.CRASH_BEFORE)
        assert finish(world).published == 1


def test_the_service_keeps_its_lease_until_it_stops():
    with world_of("rename", nodes="ab") as world:
        main, standby = world.nodes
        for _ in range(4):
            assert main.serve().error is None
            world.time.sleep(LEASE / 2)
            assert isinstance(standby.publish().error, BusyError)
            assert isinstance(standby.report(ledger=False).error, BusyError)
        main.stop_service()
        assert standby.publish().error is None


def test_a_report_without_a_ledger_leaves_an_interrupted_batch_to_its_publisher():
    with world_of("rename", drained=True, nodes="ab") as world:
        interrupted(world, Fault.CRASH_BEFORE)
        world.time.sleep(LEASE + 2)
        assert world.nodes[1].report(ledger=False).error is None

        result = finish(world)
        assert (result.published, doubts(result)) == (1, [])


def test_a_lease_from_the_far_future_blocks_nobody():
    with world_of("rename", nodes="ab") as world:
        world.time.target_error = DAY
        interrupted(world, Fault.CRASH_BEFORE, on_mef("stage"))
        world.time.target_error = 0
        assert finish(world, world.nodes[1]).published == 1


@pytest.mark.parametrize("kind", ["rename", "aside", "put"])
def test_of_two_that_take_a_free_lease_at_once_one_gives_way(kind):
    with world_of(kind, drained=True, nodes="ab") as world:
        main, standby = world.nodes
        first_delivery(world)
        world.make_mef()

        result = main.publish(at(on("stage", ".mefpub-lease"), standby.serve))

        assert isinstance(result.error, BusyError)
        world.require_complete()


def test_a_lease_that_is_moved_aside_is_not_taken_for_a_new_targets():
    with world_of("aside", nodes="ab") as world:
        main, standby = world.nodes
        world.make_mef()

        def main_dies_with_its_lease_aside():
            main.publish(at(on("commit", ".mefpub-lease"), Fault.CRASH_BEFORE, skip=1))

        result = standby.publish(at(on("stage", ".mefpub-lease"), main_dies_with_its_lease_aside))

        assert isinstance(result.error, BusyError)
        assert finish(world).published == 1


@pytest.mark.parametrize("damage", [b"", b"\xff\x00", b"[]", b'{"serial": "x"}', b"[" * 50_000])
def test_a_damaged_lease_is_replaced_and_nothing_is_sent_again(damage):
    with world_of("rename", drained=True) as world:
        first_delivery(world)
        world.store.put(".mefpub-lease", damage)
        world.make_mef()

        assert finish(world).published == 1
        assert json.loads(world.store.files[".mefpub-lease"].data)["holder"] is None


def test_a_lease_with_an_unknown_zone_is_refused_by_name():
    with world_of("rename") as world:
        first_delivery(world)
        world.store.put(".mefpub-lease", world.store.files[".mefpub-lease"].data.replace(b"America", b"Mars"))

        assert "Mars/Los_Angeles" in str(world.nodes[0].publish().error)


def test_a_deleted_lease_is_replaced_and_nothing_is_sent_again():
    with world_of("rename", drained=True) as world:
        first_delivery(world)
        world.store.remove(".mefpub-lease")
        world.make_mef()
        assert finish(world).published == 1


def test_a_lease_of_a_newer_format_stops_the_pass_and_is_left_alone(cli, spool, local_store):
    write_mef(spool, 1, 9)
    local_store.put(".mefpub-lease", b'{"format": 3}')

    outcome = cli("publish", "--spool", spool, "--to", local_store.url)

    assert outcome.code == 1
    assert ".mefpub-lease was written by a newer mefpub" in outcome.err
    assert local_store.all_names() == [".mefpub-lease"]
    assert local_store.get(".mefpub-lease") == b'{"format": 3}'


def test_exit_4_while_another_holds_the_lease(cli, spool, local_store, tmp_path):
    write_mef(spool, 1, 9)
    other = Ownership(open_target(local_store.url), None)
    with Session(other.target, StateFolder(tmp_path / "other"), None, other) as session:
        next(session.attempts())
    assert other.has_lease

    publish = ("publish", "--spool", spool, "--to", local_store.url)
    for command in (publish, ("report", local_store.url), ("purge", local_store.url)):
        outcome = cli(*command)
        assert (outcome.code, "owns the lease" in outcome.err) == (4, True)
    assert local_store.names() == []

    other.release()
    assert cli(*publish).code == 0
    assert local_store.names("mef_") == [mef_name(1, 9)]


def test_exit_4_while_another_holds_the_state_directory(cli, spool, local_store):
    write_mef(spool, 1, 9)
    with StateFolder(spool / ".mefpub").as_publisher():
        outcome = cli("publish", "--spool", spool, "--to", local_store.url)

    assert (outcome.code, "state directory" in outcome.err) == (4, True)
    assert local_store.all_names() == []


def test_nothing_is_sent_where_locks_are_refused(cli, spool, local_store):
    write_mef(spool, 1, 9)
    with patch.object(fcntl, "flock", side_effect=OSError(errno.ENOLCK, "No locks available")):
        outcome = cli("publish", "--spool", spool, "--to", local_store.url)

    assert (outcome.code, "cannot lock: No locks available" in outcome.err) == (1, True)
    assert local_store.all_names() == []


def test_the_heartbeat_keeps_the_lease_during_a_long_transfer(spool, local_store, tmp_path):
    clock = FakeClock(NOON)
    write_mef(spool, 1, 9)

    def target():
        url = f"clocked://{local_store.folder}"
        return open_target(url, plugins=[ClockedDisk(clock)], clock=clock, lease="300ms")

    slow, errors = target(), []
    stage = slow.uploads.stage

    def slow_stage(uploads, *more):
        for _ in range(3 if uploads and uploads[0].name.startswith("mef_") else 0):
            clock.advance(10)
            wait_until(lambda: local_store.mtime(".mefpub-lease") == clock.time(), "a renewal")
            standby = make_config({"spool": {"path": spool}, "state": tmp_path / "standby"})
            errors.append(publish_spool(standby, [target()]).targets[0].error)
        return stage(uploads, *more)

    slow.uploads.stage = slow_stage
    [result] = publish_spool(make_config({"spool": {"path": spool}}), [slow]).targets

    assert (result.error, result.published) == (None, 1)
    assert [type(error) for error in errors] == [BusyError] * 3
