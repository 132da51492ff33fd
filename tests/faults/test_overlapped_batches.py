"""Faults with two batches in flight on an object store that is not drained."""

import random
from datetime import date

import pytest

from faults.every_step import SETTINGS, survive_all
from faults.steps import Fault, at
from faults.stories import finish, first_delivery, on_mef
from faults.witness import ZONE
from faults.world import LEASE, world_of
from mefpub.formats.names import ReportName
from mefpub.publish import side_commit


def _at_once(commit):
    answers = commit()
    return lambda: answers


@pytest.fixture(params=[_at_once, lambda commit: commit], ids=["commit first", "commit last"], autouse=True)
def order(request, monkeypatch):
    """The two ends of what the threads can do. The simulation has the orders in between."""
    monkeypatch.setattr(side_commit, "_FEWEST_FILES", 1)
    monkeypatch.setattr(side_commit, "_in_a_thread", request.param)


def backlog(world):
    first_delivery(world)
    return [world.make_mef() for _ in range(3)]


def steps_of_a_pass(world):
    steps = []
    world.nodes[0].publish(steps.append)
    return steps


def test_a_fault_at_each_commit_and_at_other_writes():
    def sample(cases):
        commits = [case for case in cases if case[1].is_on_mef("commit")]
        others = [case for case in cases if case[1].writes and case not in commits]
        return commits + random.Random(0).sample(others, 20)

    with world_of("put", batch_size=1, done_file="{name}.done", **SETTINGS) as world:
        survive_all(world, backlog, choose=sample, may_doubt=False)


def test_a_standby_takes_over_from_a_crash_or_a_pause_at_any_write():
    def take_over():
        world.time.sleep(LEASE + 2)
        assert finish(world, standby).findings == ()

    with world_of("put", batch_size=1, nodes="ab") as world:
        main, standby = world.nodes
        backlog(world)
        go_back = world.checkpoint()
        for number, step in enumerate(steps_of_a_pass(world)):
            if step.action in ("commit", "replace"):
                for fault in (Fault.CRASH_AFTER, take_over):
                    go_back()
                    main.publish(at(lambda _: True, fault, skip=number))
                    take_over()
                    assert finish(world, main).findings == (), step


def test_a_publisher_that_has_lost_the_lease_starts_no_other_batch():
    def take_the_lease():
        world.time.sleep(LEASE + 2)
        assert world.nodes[1].report(ledger=False).error is None

    with world_of("put", batch_size=1, nodes="ab") as world:
        mefs = backlog(world)
        result = world.nodes[0].publish(at(on_mef("commit"), take_the_lease))
        assert "taken the lease over" in str(result.error)
        assert [world.witness.has_arrived(mef.name) for mef in mefs] == [True, False, False]
        assert finish(world, world.nodes[0]).findings == ()


def test_a_day_is_not_closed_before_the_batch_that_is_on_its_way():
    def plan(step):
        closed.update(file.data for name, file in world.store.files.items() if name.startswith("cmr_"))
        return pass_midnight(step)

    with world_of("put", batch_size=1) as world:
        world.time.true = ReportName.of(date(2023, 4, 15), ZONE).epoch - 10
        backlog(world)
        closed, pass_midnight = set(), at(on_mef("commit"), lambda: world.time.sleep(15), skip=1)

        assert world.nodes[0].publish(plan).error is None

        assert len(closed) == 1
        world.require_complete()
