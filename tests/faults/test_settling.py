"""What becomes of a MEF whose commit was interrupted: each row of the table in docs/guarantees.md."""

import pytest

from faults.steps import Fault, at
from faults.stories import finish, interrupted, on_mef
from faults.world import GRACE, HOUR, LEASE, doubts, world_of


def commits(world):
    return sum(step.is_on_mef("commit") for _, step, _ in world.trace if not isinstance(step, str))


def uploads(world):
    return sum(step.is_on_mef("stage") for _, step, _ in world.trace if not isinstance(step, str))


@pytest.mark.parametrize("kind", ["rename", "link", "put"])
def test_the_final_name_with_our_content_is_delivered(kind):
    with world_of(kind) as world:
        interrupted(world, Fault.CRASH_AFTER)
        world.time.sleep(GRACE + 1)
        assert (finish(world).findings, commits(world)) == ((), 1)


def test_both_names_of_a_link_are_delivered_and_the_staged_one_goes():
    with world_of("link") as world:
        interrupted(world, Fault.CRASH_BEFORE, on_mef("unlink"))
        assert (finish(world).findings, commits(world), world.store.leftovers()) == ((), 1, [])


def test_a_report_line_is_delivered():
    with world_of("put", drained=True, nodes="ab") as world:
        world.consuming = False
        interrupted(world, Fault.CRASH_AFTER)
        world.time.sleep(LEASE + 2)
        assert world.nodes[1].report(ledger=False).reported == 1
        world.consume()
        assert (finish(world).findings, commits(world)) == ((), 1)


def test_the_final_name_with_other_content_is_a_conflict():
    with world_of("rename") as world:
        mef = interrupted(world, Fault.CRASH_BEFORE)
        world.store.put(mef.name, bytes(len(mef.data)))
        world.witness.files = world.store.snapshot()

        result = world.nodes[0].publish()

        assert {(finding.kind, finding.file) for finding in result.findings} == {("conflict", mef.name)}
        assert world.store.files[mef.name].data == bytes(len(mef.data))

        world.store.remove(mef.name)
        world.witness.taken(mef.name)
        assert finish(world).findings == ()


@pytest.mark.parametrize(("kind", "drained"), [("rename", True), ("multipart", True), ("link", False)])
def test_a_staged_copy_is_committed_without_another_upload(kind, drained):
    with world_of(kind, drained=drained) as world:
        interrupted(world, Fault.CRASH_BEFORE)
        world.time.sleep(GRACE + 1)
        assert (finish(world).findings, uploads(world)) == ((), 1)


def test_a_staged_copy_is_in_doubt_where_a_rename_is_a_link_and_a_consumer_takes_files():
    with world_of("link", drained=True) as world:
        mef = interrupted(world, Fault.CRASH_BEFORE)
        assert doubts(finish(world)) == [mef.name]


@pytest.mark.parametrize("kind", ["rename", "multipart"])
def test_no_staged_copy_within_the_grace_is_delivered(kind):
    with world_of(kind, drained=True) as world:
        interrupted(world, Fault.CRASH_AFTER)
        world.time.sleep(GRACE - 5)
        assert (finish(world).findings, commits(world)) == ((), 1)


def test_no_copy_at_all_within_the_grace_is_in_doubt_where_no_consumer_was_declared():
    with world_of("rename") as world:
        world.consuming = True
        mef = interrupted(world, Fault.CRASH_AFTER)
        assert doubts(finish(world)) == [mef.name]


def test_no_staged_copy_past_the_grace_is_sent_again():
    with world_of("rename") as world:
        interrupted(world, Fault.CRASH_BEFORE)
        world.time.sleep(GRACE + 1)
        world.store.clear_out(GRACE)
        assert (finish(world).findings, uploads(world)) == ((), 2)


@pytest.mark.parametrize("fault", [Fault.CRASH_BEFORE, Fault.CRASH_AFTER])
@pytest.mark.parametrize("slow_clock", [None, "host_error", "target_error"])
def test_no_staged_copy_past_the_grace_by_either_clock_is_in_doubt_if_drained(fault, slow_clock):
    with world_of("rename", drained=True) as world:
        mef = interrupted(world, fault)
        world.time.sleep(GRACE + 1)
        world.store.clear_out(GRACE)
        if slow_clock:
            setattr(world.time, slow_clock, -HOUR)
        assert doubts(finish(world)) == [mef.name]


@pytest.mark.parametrize("fault", [Fault.ERROR, Fault.LOST_REPLY, Fault.CRASH_AFTER])
def test_a_put_of_unknown_fate_stays_in_doubt_until_an_operator_decides(fault):
    with world_of("put", drained=True, keep="0s") as world:
        mef = interrupted(world, fault)
        other = world.make_mef()
        for _ in range(2):
            assert doubts(world.nodes[0].publish()) == [mef.name]
        assert world.witness.has_arrived(other.name)
        assert [path.name for path in world.nodes[0].spool.iterdir()] == [mef.name]

        finish(world)
        assert finish(world).findings == ()


def test_a_refused_put_is_simply_sent_by_the_next_pass():
    with world_of("put", drained=True) as world:
        interrupted(world, Fault.REFUSAL)
        assert finish(world).findings == ()


def test_a_staged_copy_that_the_commit_missed_is_never_taken_for_delivered():
    with world_of("rename", drained=True) as world:
        mef = world.make_mef()
        early_janitor = at(on_mef("commit"), lambda: world.store.clear_out(-1))
        crash = at(on_mef("find_staged"), Fault.CRASH_BEFORE)
        world.nodes[0].publish(lambda step: early_janitor(step) or crash(step))
        assert doubts(finish(world)) == [mef.name]


@pytest.mark.parametrize("kind", ["rename", "multipart"])
@pytest.mark.parametrize("before", ["find_staged", "stat", "commit"])
def test_a_commit_that_arrives_late_delivers_once(kind, before):
    with world_of(kind, drained=True) as world:
        world.make_mef()
        delay = at(on_mef("commit"), Fault.LATE)
        arrive = at(lambda step: world.in_flight and step.is_on_mef(before), world.deliver_late)
        result = world.nodes[0].publish(lambda step: arrive(step) or delay(step))

        assert (result.published, result.findings, world.in_flight) == (1, (), [])
        world.require_complete()
