"""A fault at every write of a pass that trims, and then a restart, or a standby with its own ledger."""

import gzip
import os
import re
from collections import Counter

import pytest

from faults.cipher import MAGIC, decrypted
from faults.every_step import cases
from faults.memory import KINDS
from faults.paths import mef_at
from faults.steps import Fault, at
from faults.stories import on_mef
from faults.world import LEASE, NOON, world_of
from overlaps.rig import numbers_in, once, xml
from samples import mef_name

ALL = bool(os.environ.get("ALL_FAULTS"))
RANGES = [(1, 10), (8, 15), (14, 15), (15, 20)]
WAYS = {"kept": {}, "drained": {"drained": True}, "encrypted": {"encrypt_to": ("key",)}}
USUAL = ["multipart drained b", "aside kept a"]


class Consumer:
    """Takes the place of the world's witness, which knows only MEFs that arrive as they were made."""

    def __init__(self, world):
        self._world, world.look = world, self.look
        self.events, self.loaded = Counter(), {}

    def look(self, spools=False):
        for path, file in self._world.store.snapshot().items():
            if name := mef_at(path):
                numbers = numbers_in(decrypted(file.data) if file.data.startswith(MAGIC) else file.data)
                if self._world.drained:
                    self._world.store.remove(path)
                if self._world.drained or name not in self.loaded:
                    self.events.update(numbers)
                self.loaded[name] = len(numbers)


def write(node, low, high, age=60):
    path = node.spool / mef_name(low, high, NOON - age)
    path.write_bytes(gzip.compress(xml(range(low, high + 1)), mtime=0))
    os.utime(path, (NOON - 60, NOON - 60))
    return path.name


def follow_advice(node, consumer):
    """An honest operator, until a pass finds nothing."""
    for _ in RANGES:
        result = node.publish()
        assert result.error is None
        if not result.findings:
            return
        doubts = {each.file for each in result.findings if each.kind == "in-doubt"}
        text = " ".join(each.message for each in result.findings if each.kind == "held")
        unproved = re.findall(r"once the consumer confirms it run `mefpub recover --delivered (\S+)", text)
        delivered = sorted({*doubts, *unproved} & consumer.loaded.keys())
        assert node.decide(resend=sorted(doubts - consumer.loaded.keys()), delivered=delivered).error is None
    assert node.publish().findings == ()


@pytest.mark.parametrize(
    ("kind", "way", "successor"),
    [(k, w, n) for k in KINDS for w in WAYS for n in "ab" if ALL or f"{k} {w} {n}" in USUAL],
)
def test_each_event_arrives_once(kind, way, successor):
    with world_of(kind, nodes="ab", keep="0s", overlaps="trim", **WAYS[way]) as world:
        consumer, (active, standby) = Consumer(world), world.nodes
        for node in world.nodes:
            node.state.mkdir()
            for low, high in RANGES:
                mef = gzip.compress(xml(range(low, high + 1)), mtime=0)
                (node.spool / mef_name(low, high, NOON)).write_bytes(mef)
        go_back = world.checkpoint()
        writes = [c for c in cases(world) if ALL or (c[1].writes and c[2] is Fault.CRASH_AFTER)]
        assert any("-trim-" in step.name for _, step, _ in writes)
        for number, step, fault in writes if ALL else [c for c in writes if c[1].action != "stage"]:
            go_back()
            consumer = Consumer(world)

            active.publish(at(lambda _: True, fault, skip=number))
            world.time.sleep(LEASE + 2)
            follow_advice(standby if successor == "b" else active, consumer)

            assert consumer.events == once(20), (str(step), fault)
            [report] = (file.data for name, file in world.store.snapshot().items() if name.startswith("rep_"))
            lines = (line.split(",") for line in report.decode().split())
            assert {name: int(events) for _, _, events, name in lines} == consumer.loaded, (str(step), fault)


def test_a_mef_that_an_operator_has_said_to_send_waits_for_a_later_doubt_that_overlaps_it():
    def at_a_commit(fault):
        return at(lambda step: step.is_on_mef("commit"), fault)

    with world_of("put", drained=True, overlaps="trim") as world:
        [node], consumer = world.nodes, Consumer(world)
        decided = write(node, 5, 10)
        node.publish(at_a_commit(Fault.CRASH_BEFORE))
        node.decide(at(lambda step: step.is_on_mef("stage"), Fault.CRASH_BEFORE), resend=[decided])
        write(node, 1, 8)

        node.publish(at_a_commit(Fault.CRASH_AFTER))
        follow_advice(node, consumer)

        assert consumer.events == once(10)


def test_a_trimmed_and_encrypted_mef_whose_commit_arrives_late_is_reported_with_the_events_that_it_has():
    with world_of("put", overlaps="trim", encrypt_to=("key",)) as world:
        [node], consumer = world.nodes, Consumer(world)
        write(node, 1, 8)
        node.publish()
        late = write(node, 5, 10)
        delay = at(on_mef("commit"), Fault.LATE)
        # After the look that finds it missing, and before the one that precedes the next try.
        arrive = at(lambda step: world.in_flight and step.is_on_mef("stat"), world.deliver_late, skip=1)

        assert node.publish(lambda step: arrive(step) or delay(step)).findings == ()

        assert (consumer.events, consumer.loaded[late]) == (once(10), 2)
        [report] = (file.data for name, file in world.store.snapshot().items() if name.startswith("rep_"))
        assert f"5,10,2,{late}" in report.decode().split()
