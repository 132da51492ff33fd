"""A fault at every step of a pass that has folders, done files, encryption and a drop box's settings."""

import itertools
import os
import random

import pytest

from faults.every_step import CRASHES, SCENES, SETTINGS, routine, survive_all
from faults.memory import KINDS
from faults.partner_stories import TOGETHER
from faults.paths import is_for_consumer
from faults.real import fast_disk
from faults.steps import Fault
from faults.world import LEASE, world_of

_WAYS = {
    "kept": {},
    "drained": {"drained": True},
    "waiting": {"drained": True, "waits": True},
    "control": {"drained": True, "control": "aside"},
    "direct": {"drained": True, "upload": "direct", "waits": True},
    "upload only": {"drained": True, "upload": "direct", "control": "put", "denies_looks": True},
    "no looks": {"drained": True, "control": "rename", "denies_looks": True, "waits": True},
}
# ALL_FAULTS=1 runs every combination, with every fault at every step.
_USUAL = {
    "routine": ["rename control", "multipart waiting", "put kept", "rename upload only", "rename direct"],
    "recovery": ["rename no looks", "multipart drained"],
    "rebuild": ["rename drained", "link kept"],
}
_ALL = bool(os.environ.get("ALL_FAULTS"))


def may_doubt(kind, way):
    return way != "kept" and (kind in ("link", "put") or way in ("direct", "upload only", "no looks"))


def around_commits(cases, faults=tuple(Fault), others=6):
    """Each commit of a MEF or a done file, and a sample of the other writes."""
    cases = [case for case in cases if case[2] in faults]
    commits = [case for case in cases if _shows_a_file(case[1]) and case[2] is not Fault.DISCONNECT]
    writes = [case for case in cases if case[1].writes and case not in commits]
    return cases if _ALL else commits + random.Random(len(cases)).sample(writes, others)


def crashes(cases):
    return around_commits(cases, CRASHES, others=3)


def _shows_a_file(step):
    return step.action in ("commit", "finish", "unlink") and is_for_consumer(step.name)


@pytest.mark.parametrize(
    ("scene", "kind", "way"),
    [
        pytest.param(scene, kind, way, id=f"{scene.__name__}-{kind}-{way}")
        for scene, kind, way in itertools.product(SCENES, KINDS, _WAYS)
        if _ALL or f"{kind} {way}" in _USUAL.get(scene.__name__, ())
    ],
)
def test_in_memory(scene, kind, way):
    with world_of(kind, **SETTINGS, **TOGETHER, **_WAYS[way]) as world:
        survive_all(world, scene, choose=around_commits, may_doubt=may_doubt(kind, way))


@pytest.mark.parametrize(
    ("kind", "way"),
    itertools.product(KINDS, _WAYS)
    if _ALL
    else [("rename", "kept"), ("multipart", "drained"), ("put", "waiting"), ("rename", "upload only")],
)
def test_the_ledger_is_lost_after_the_crash(kind, way):
    def lose_ledger(world):
        world.nodes[0].restore({})
        world.time.sleep(LEASE + 2)

    with world_of(kind, **SETTINGS, **TOGETHER, **_WAYS[way]) as world:
        survive_all(world, routine, choose=crashes, may_doubt=may_doubt(kind, way), meanwhile=lose_ledger)


@pytest.mark.parametrize(
    ("kind", "way", "before", "after"),
    [
        ("rename", "kept", {}, TOGETHER),
        ("rename", "drained", {}, TOGETHER),
        ("put", "drained", {}, TOGETHER),
        ("multipart", "waiting", TOGETHER, {"folders": None, "done_file": "{name}.ok"}),
        ("rename", "direct", TOGETHER, {"upload": "staged", "folders": "%Y"}),
    ],
)
def test_the_settings_change_after_the_crash(kind, way, before, after):
    with world_of(kind, **SETTINGS, **before, **_WAYS[way]) as world:
        survive_all(
            world,
            routine,
            choose=crashes,
            may_doubt=may_doubt(kind, way),
            meanwhile=lambda world: world.change_settings(**after),
        )


@pytest.mark.parametrize("way", ["kept", "waiting"])
def test_on_local_disk(way):
    with fast_disk() as disk, world_of(disk, **SETTINGS, **TOGETHER, **_WAYS[way]) as world:
        survive_all(world, routine, choose=crashes, may_doubt=False)


@pytest.mark.parametrize("way", _WAYS)
@pytest.mark.parametrize("kind", ["rename", "multipart"])
def test_a_routine_pass_lists_no_folder(kind, way):
    with world_of(kind, **TOGETHER, **_WAYS[way]) as world:
        steps = []
        for plan in (None, None, steps.append):
            world.make_mef()
            assert world.nodes[0].publish(plan).published == 1
        assert not [step for step in steps if step.action == "list" and step.name]
        world.require_complete()
