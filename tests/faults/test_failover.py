"""What a standby, or a new ledger, makes of the batch that a dead publisher left on a drained target."""

import json

import pytest

from faults.steps import Fault, at
from faults.stories import finish, first_delivery, interrupted, on, on_mef
from faults.world import GRACE, LEASE, doubts, world_of
from mefpub.publish.batch import WINDOW

BATCH = 2 * WINDOW + 6
can_tell = pytest.mark.parametrize("kind", ["rename", "aside", "multipart"])


def crash_in_a_batch(world, number, fault=Fault.CRASH_AFTER):
    first_delivery(world)
    for _ in range(BATCH):
        world.make_mef()
    world.nodes[0].publish(at(on_mef("commit"), fault, skip=number))
    world.time.sleep(LEASE + 2)


@can_tell
@pytest.mark.parametrize("number", [0, WINDOW + 3, BATCH - 1])
def test_a_standby_resolves_the_batch_and_the_old_publisher_learns_of_it(kind, number):
    with world_of(kind, drained=True, nodes="ab") as world:
        crash_in_a_batch(world, number)
        for node in reversed(world.nodes):
            assert finish(world, node).findings == ()
        assert world.store.leftovers() == []


@can_tell
def test_a_crash_at_any_write_leaves_the_standby_no_doubt(kind):
    with world_of(kind, drained=True, nodes="ab", keep="0s") as world:
        main, standby = world.nodes
        first_delivery(world)
        standby.publish()
        main.publish()
        world.make_mef()
        world.make_mef()
        go_back, steps = world.checkpoint(), []
        main.publish(steps.append)
        for number in (number for number, step in enumerate(steps) if step.writes and step.place == "target"):
            go_back()
            main.publish(at(lambda _: True, Fault.CRASH_AFTER, skip=number))
            world.time.sleep(LEASE + 2)
            assert finish(world, standby).findings == (), steps[number]


@can_tell
def test_a_second_standby_carries_on_from_the_first(kind):
    with world_of(kind, drained=True, nodes="abc") as world:
        crash_in_a_batch(world, WINDOW + 3)
        world.nodes[1].publish(at(on_mef("commit"), Fault.CRASH_AFTER, skip=2))
        world.time.sleep(LEASE + 2)
        assert finish(world, world.nodes[2]).findings == ()


@pytest.mark.parametrize("heir", [0, 1], ids=["restart", "standby"])
@pytest.mark.parametrize("kind", ["link", "put"])
def test_where_the_store_cannot_tell_one_window_is_in_doubt(kind, heir):
    with world_of(kind, drained=True, nodes="ab") as world:
        crash_in_a_batch(world, WINDOW, Fault.CRASH_BEFORE)
        assert len(doubts(finish(world, world.nodes[heir]))) == WINDOW


@can_tell
@pytest.mark.parametrize("heir", [0, 1], ids=["restart", "standby"])
def test_so_it_is_where_the_store_has_forgotten_its_staged_copies(kind, heir):
    with world_of(kind, drained=True, nodes="ab", keep="0s") as world:
        crash_in_a_batch(world, 3)
        world.store.clear_out(-1)
        assert len(doubts(finish(world, world.nodes[heir]))) == WINDOW


@can_tell
def test_a_store_that_forgets_under_a_live_publisher_gets_the_later_windows_anew(kind):
    with world_of(kind, drained=True) as world:
        for _ in range(BATCH):
            world.make_mef()
        result = world.nodes[0].publish(at(on_mef("commit"), lambda: world.store.clear_out(-1), skip=2))
        assert (result.error, len(doubts(result))) == (None, WINDOW - 2)
        assert result.published == BATCH - WINDOW + 2
        finish(world)


def test_after_the_grace_only_what_has_no_staged_copy_is_in_doubt():
    with world_of("rename", drained=True, nodes="ab") as world:
        crash_in_a_batch(world, WINDOW + 2)
        world.time.sleep(GRACE)
        assert len(doubts(finish(world, world.nodes[1]))) == 3


@pytest.mark.parametrize("damage", [None, b"", b"\xff", b'{"gtcs": 7}'])
def test_without_its_journal_the_whole_batch_is_in_doubt(damage):
    with world_of("rename", drained=True, nodes="ab") as world:
        crash_in_a_batch(world, 3)
        world.store.remove(".mefpub-journal")
        if damage is not None:
            world.store.put(".mefpub-journal", damage)
        assert len(doubts(finish(world, world.nodes[1]))) == BATCH


def test_a_journal_of_a_newer_format_stops_the_pass_and_is_left_alone():
    with world_of("rename", drained=True) as world:
        first_delivery(world)
        world.store.put(".mefpub-journal", b'{"format": 2}')
        assert ".mefpub-journal was written by a newer mefpub" in str(world.nodes[0].publish().error)
        assert world.store.files[".mefpub-journal"].data == b'{"format": 2}'


def test_a_journal_that_is_moved_aside_still_counts():
    with world_of("aside", drained=True, nodes="ab") as world:
        first_delivery(world)
        interrupted(world, Fault.CRASH_BEFORE, on("commit", ".mefpub-journal"))
        assert ".mefpub-journal" not in world.store.files
        world.time.sleep(LEASE + 2)
        assert (finish(world, world.nodes[1]).findings, world.store.leftovers()) == ((), [])


def test_an_old_lease_that_is_put_back_lets_no_restored_ledger_resend():
    with world_of("rename", drained=True) as world:
        [node] = world.nodes
        first_delivery(world)
        backup, lease = node.back_up(), world.store.files[".mefpub-lease"].data
        first_delivery(world)
        node.restore(backup)
        world.store.put(".mefpub-lease", lease)
        assert finish(world).published == 0


def test_the_journal_stays_small_beside_any_number_of_gaps():
    with world_of("rename", drained=True) as world:
        for _ in range(300):
            world.make_mef()
            world.next_gtc += 1
        finish(world)
        first_delivery(world)
        assert len(json.loads(world.store.files[".mefpub-journal"].data)["gtcs"]) == 257


def test_a_journal_that_another_release_left_behind_never_counts_again():
    with world_of("rename", drained=True, nodes="ab") as world:
        first_delivery(world)
        old = world.store.files[".mefpub-journal"].data
        mef = interrupted(world, Fault.CRASH_AFTER)
        lease = json.loads(world.store.files[".mefpub-lease"].data) | {"drained": False, "holder": None}
        world.store.put(".mefpub-lease", json.dumps(lease).encode())
        world.store.put(".mefpub-journal", old)

        world.nodes[1].publish(at(on("list"), Fault.CRASH_BEFORE))

        assert doubts(finish(world, world.nodes[1])) == [mef.name]
