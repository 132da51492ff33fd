"""A fault at every step of a pass, on the target, the ledger and the spool."""

import itertools
import os
import random
from functools import partial

import pytest

from faults import every_step
from faults.every_step import CRASHES, SCENES, SETTINGS, cases, survive, survive_all
from faults.memory import KINDS
from faults.real import Bucket, RealStore, fast_disk
from faults.steps import Fault, Process
from faults.world import world_of
from mefpub import open_target, publish_spool
from servers.store import FolderStore

# Each scene with the kinds of store that it treats differently. ALL_FAULTS=1 runs every combination.
_USUAL = {
    "first_pass": ["multipart drained"],
    "routine": [f"{kind} drained" for kind in KINDS] + ["put kept"],
    "new_day": ["rename drained", "aside kept", "put kept"],
    "recovery": ["rename drained", "multipart drained", "link kept"],
    "rebuild": ["rename drained", "multipart kept"],
}
_DISK = ["routine drained", "new_day kept", "recovery drained", "rebuild kept"]
_WAYS = {"kept": False, "drained": True}
_ALL = bool(os.environ.get("ALL_FAULTS"))


@pytest.mark.parametrize(
    ("scene", "kind", "drained"),
    [
        pytest.param(scene, kind, drained, id=f"{scene.__name__}-{kind}-{way}")
        for scene, kind, (way, drained) in itertools.product(SCENES, KINDS, _WAYS.items())
        if _ALL or f"{kind} {way}" in _USUAL[scene.__name__]
    ],
)
def test_in_memory(scene, kind, drained):
    may_doubt = drained and kind in ("link", "put")
    with world_of(kind, drained=drained, **SETTINGS) as world:
        survive_all(world, scene, may_doubt=may_doubt)


def test_while_the_next_batch_is_staged_ahead():
    def backlog(world):
        world.make_mef()
        world.nodes[0].publish()
        world.make_mef()
        world.make_mef()

    with world_of("rename", drained=True, batch_size=1, **SETTINGS) as world:
        survive_all(world, backlog, may_doubt=False)


def survive_some(make_store, scene, drained, choose):
    with world_of(make_store(), drained=drained, **SETTINGS) as world:
        scene(world)
        chosen = choose(cases(world))
    assert chosen
    for case in chosen:
        with world_of(make_store(), drained=drained, **SETTINGS) as world:
            scene(world)
            survive(world, case, may_doubt=False)


@pytest.mark.parametrize(
    ("scene", "drained"),
    [
        pytest.param(scene, drained, id=f"{scene.__name__}-{way}")
        for scene, (way, drained) in itertools.product(SCENES, _WAYS.items())
        if _ALL or f"{scene.__name__} {way}" in _DISK
    ],
)
def test_on_local_disk(scene, drained):
    def writes(cases):
        faults = Fault if _ALL else (Fault.CRASH_AFTER, Fault.LOST_REPLY)
        return [case for case in cases if (_ALL or case[1].writes) and case[2] in faults]

    with fast_disk() as disk, world_of(disk, drained=drained, **SETTINGS) as world:
        survive_all(world, scene, choose=writes, may_doubt=False)


@pytest.mark.parametrize("drained", _WAYS.values(), ids=_WAYS)
@pytest.mark.parametrize("server", ["openssh", "minio"])
def test_on_a_server(request, server, drained):
    """Around each MEF's commit, and at a sample of the other writes."""

    def sample(cases):
        commits = [case for case in cases if case[1].is_on_mef("commit")]
        others = [case for case in cases if case[1].writes and case not in commits]
        chosen = [case for case in commits if case[2] in (*CRASHES, Fault.LOST_REPLY)]
        return chosen[: 6 if drained else 3] + random.Random(drained).sample(
            others, 2 if server == "minio" else 8
        )

    store = request.getfixturevalue(f"{server}_store")
    survive_some(
        partial(Bucket if server == "minio" else RealStore, store), every_step.routine, drained, sample
    )


def test_a_target_that_dies_at_any_step_holds_up_no_other():
    with world_of("rename") as world:
        [node] = world.nodes
        names = {world.make_mef().name, world.make_mef().name}
        node.state.mkdir()
        go_back = world.checkpoint()
        steps = []
        node.publish(steps.append)
        for number in range(sum(step.place in ("target", "midway") for step in steps) - 4):
            go_back()
            count = itertools.count()
            dying = Process(
                world, "dying", lambda _, n=number, c=count: Fault.ERROR if next(c) >= n else None
            )
            other = FolderStore(world.folder / str(number))

            dead, alive = publish_spool(node.config, [world.target(dying), open_target(other.url)]).targets

            assert dead.error
            assert alive.error is None
            assert set(other.names("mef_")) == names
            assert node.publish().error is None
            world.require_complete()
