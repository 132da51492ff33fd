"""`recover --resend` for an engine's MEF in doubt, whose events other MEFs have or may have brought."""

import json

import pytest

from faults.steps import Fault, at
from faults.stories import on_mef
from faults.world import NOON, doubts, world_of
from overlaps.rig import once
from overlaps.test_crashes import Consumer, write


def in_doubt(node, *ranges):
    """All that publishers leave which died around their commits, and kept no journal."""
    names = [write(node, low, high, 60 + number) for number, (low, high) in enumerate(ranges)]
    for number, ((low, high), name) in enumerate(zip(ranges, names, strict=True)):
        line = f"{low},{high},{high - low + 1},{name}\n"
        node.world.store.put(f"lst_{low}_{high}_{NOON - number}.txt", line.encode())
    assert sorted(set(doubts(node.publish()))) == sorted(names)
    return names


def held(result):
    return [each.file for each in result.findings if each.kind == "held"]


@pytest.mark.parametrize("is_one_command", [True, False])
@pytest.mark.parametrize(
    ("overlaps", "second", "events"),
    [("send", (1, 6), 6), ("send", (2, 3), 6), ("hold", (1, 9), 9), ("trim", (4, 9), 9)],
)
def test_two_that_the_consumer_lacks_bring_no_event_twice(overlaps, second, events, is_one_command):
    with world_of("put", drained=True, overlaps=overlaps) as world:
        [node], consumer = world.nodes, Consumer(world)
        names = in_doubt(node, (1, 6), second)
        planned = node.decide(resend=names, dry_run=True).planned

        for command in [names] if is_one_command else [names[:1], names[1:]]:
            assert node.decide(resend=command).error is None
        result = node.publish()

        assert consumer.events == once(events)
        assert held(result) == [name for name in names if name not in consumer.loaded]
        assert not is_one_command or sorted(planned) == sorted(consumer.loaded)


def test_one_that_comes_back_to_the_spool_after_its_events_have_gone_is_held():
    with world_of("put", drained=True) as world:
        [node], consumer = world.nodes, Consumer(world)
        [name] = in_doubt(node, (1, 6))
        (node.spool / name).unlink()
        node.decide(resend=[name])
        write(node, 1, 6, age=10)
        assert node.publish().published == 1
        write(node, 1, 6)

        assert (held(node.publish()), consumer.events) == ([name], once(6))


def test_one_with_no_copy_holds_back_no_other():
    with world_of("put", drained=True, overlaps="trim") as world:
        [node], consumer = world.nodes, Consumer(world)
        [name] = in_doubt(node, (1, 6))
        (node.spool / name).unlink()
        node.decide(resend=[name])
        write(node, 1, 9)

        assert (node.publish().findings, consumer.events) == ((), once(9))


@pytest.mark.parametrize("overlaps", ["send", "trim"])
def test_a_command_that_crashes_leaves_no_word_to_send_a_later_duplicate(overlaps):
    with world_of("put", drained=True, overlaps=overlaps) as world:
        [node], consumer = world.nodes, Consumer(world)
        [name] = in_doubt(node, (1, 6))
        node.decide(at(on_mef("stage"), Fault.CRASH_BEFORE), resend=[name])
        write(node, 1, 6, age=100)

        node.publish()

        assert consumer.events == once(6)


def test_the_done_file_of_a_trimmed_one_has_its_checksum_after_a_standby_has_had_the_lease():
    with world_of("put", drained=True, overlaps="trim", done_file="{name}.done", nodes="ab") as world:
        (node, standby), _ = world.nodes, Consumer(world)
        write(node, 1, 8)
        node.publish()
        name = write(node, 5, 10)
        assert doubts(node.publish(at(on_mef("commit"), Fault.LOST_REPLY))) == [name]
        standby.publish()
        write(standby, 11, 12)
        assert standby.publish().published == 1

        assert node.decide(delivered=[name]).error is None

        files = world.store.snapshot()
        sent = json.loads(files[f".mefpub-trim-{name}.json"].data)["sent"]
        assert files[f"{name}.done"].data.decode() == f"{sent['sha256']}  {name}\n"
        assert node.publish().findings == ()
