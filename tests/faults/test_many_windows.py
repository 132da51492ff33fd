"""Faults in a long batch on a drained object store, whose journal is replaced without a look before it."""

import pytest

from faults.every_step import SETTINGS, survive_all
from faults.lying import LookingFirst
from faults.steps import at
from faults.stories import finish, first_delivery
from faults.world import LEASE, world_of
from mefpub.publish import batch
from mefpub.storage.lease import Lease

JOURNAL = ".mefpub-journal"


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(batch, "WINDOW", 1)


def backlog(world):
    first_delivery(world)
    return [world.make_mef() for _ in range(6)]


def on_the_journal(world):
    """What a pass does with the journal from its first write of it on."""
    steps = []
    assert world.nodes[0].publish(steps.append).error is None
    actions = [step.action for step in steps if step.name == JOURNAL and step.action in ("read", "replace")]
    return actions[actions.index("replace") :]


def test_a_window_takes_one_request_for_the_journal():
    with world_of("multipart", drained=True) as world:
        backlog(world)
        assert on_the_journal(world) == ["replace"] * 6


def test_a_store_that_ignores_versions_is_still_looked_at():
    with world_of("multipart", drained=True) as world:
        backlog(world)
        world.store.backend_class = LookingFirst
        assert on_the_journal(world) == ["replace", *["read", "replace"] * 5]


def test_a_fault_at_each_write_of_the_lease_or_the_journal():
    def own_writes(cases):
        return [case for case in cases if case[1].action == "replace" and case[1].name.startswith(".mefpub")]

    with world_of("multipart", drained=True, **SETTINGS) as world:
        survive_all(world, backlog, choose=own_writes, may_doubt=False)


def test_a_publisher_whose_clock_stood_still_in_a_pause_is_stopped_by_the_standbys_journal(monkeypatch):
    def take_over():
        world.time.sleep(LEASE + 2)
        assert finish(world, standby).findings == ()

    monkeypatch.setattr(Lease, "was_just_seen", lambda lease: bool(lease.compares_versions))
    with world_of("multipart", drained=True, nodes="ab") as world:
        main, standby = world.nodes
        backlog(world)
        go_back = world.checkpoint()
        for window in range(6):
            go_back()
            pause = at(lambda step: (step.action, step.name) == ("replace", JOURNAL), take_over, skip=window)
            result = main.publish(pause)
            assert result.published == window
            assert finish(world, main).findings == ()
