"""Runs one pass again and again, each time with another fault at another step, and then lets it recover."""

import os

from faults.paths import is_for_consumer
from faults.steps import Fault, at
from faults.world import DAY, LEASE, doubts

CRASHES = (Fault.CRASH_BEFORE, Fault.CRASH_AFTER)
_UNHEARD = (Fault.LOST_REPLY, Fault.DISCONNECT)


def first_pass(world):
    world.make_mef()


def routine(world):
    """Two new MEFs in one batch, beside a damaged one."""
    world.make_mef()
    world.nodes[0].publish()
    world.make_mef(damaged=True)
    world.make_mef()
    world.make_mef()


def new_day(world):
    """One day has to be closed, another has two reports to merge, and a meta file has expired."""
    world.make_mef()
    world.make_mef()
    for _ in range(2):
        world.nodes[0].publish()
        world.time.sleep(DAY)
        last = world.make_mef()
    [(closed, file)] = [each for each in world.store.snapshot().items() if each[0].startswith("cmr_")]
    one, other = file.data.splitlines(keepends=True)
    world.store.put(closed, one)
    world.store.put(f"rep{closed[3:]}", other)
    world.look()
    assert not world.witness.has_arrived(last.name)


def recovery(world):
    """The pass before crashed between the two MEFs of its batch."""
    world.make_mef()
    world.make_mef()
    world.nodes[0].publish(at(lambda step: step.is_on_mef("commit"), Fault.CRASH_AFTER))


def rebuild(world):
    """As `recovery`, after a first batch, and with the ledger lost as well."""
    world.make_mef()
    world.nodes[0].publish()
    recovery(world)
    world.nodes[0].restore({})
    world.time.sleep(LEASE + 2)


SCENES = [first_pass, routine, new_day, recovery, rebuild]
SETTINGS = {"keep": "0s", "meta_retention": 1.5 * DAY}


def faults_for(step):
    """A read changes nothing, so a crash after it is a crash before it, and its lost reply is an error."""
    if step.writes and step.place != "spool":
        more = [Fault.DISCONNECT, Fault.REFUSAL] if is_for_consumer(step.name) else []
        return [*CRASHES, Fault.ERROR, Fault.LOST_REPLY, *more]
    return {"spool": CRASHES, "ledger": [Fault.ERROR]}.get(step.place, [Fault.CRASH_BEFORE, Fault.ERROR])


def cases(world):
    """Each step of the pass that `world` is ready for, by its number, with each fault. This runs the pass."""
    steps = []
    assert world.nodes[0].publish(steps.append).error is None
    return [(number, step, fault) for number, step in enumerate(steps) for fault in faults_for(step)]


def survive(world, case, *, may_doubt, meanwhile=lambda world: None, recovered=None):
    """The witness checks the promises after every write. This adds what must hold at the end.

    `meanwhile` runs between the fault and the next pass. `recovered` gathers the states that faults have
    left, so that the same recovery does not run twice: a crash before each of several reads leaves just one.
    """
    number, step, fault = case
    node, is_repeat = world.nodes[0], step.name in world.store.leftovers()
    try:
        result = node.publish(at(lambda _: True, fault, skip=number))
        assert any(injected is fault for _, _, injected in world.trace)
        if step.place == "target" and fault not in (*CRASHES, Fault.REFUSAL):
            is_cut_off = world.witness.allows_parts and doubts(result)
            assert result.error is None or is_cut_off, "one passing error ended the pass"

        if recovered is not None:
            is_unheard = is_repeat and fault in _UNHEARD and step
            state = world.state(), is_unheard, fault is Fault.REFUSAL
            if state in recovered:
                return
            recovered.add(state)
        meanwhile(world)
        result = node.publish()
        assert result.error is None
        # A second completion of an upload can void it, so one that then goes unanswered proves nothing.
        is_unheard_repeat = is_repeat and step.is_on_mef("commit") and fault in _UNHEARD
        assert may_doubt or is_unheard_repeat or not doubts(result)
        damaged = world.made.keys() - world.witness.mefs.keys()
        assert {each.file for each in result.findings if each.kind != "in-doubt"} == damaged
        node.answer_doubts(result)

        world.require_complete()
        assert len(world.witness.reported) == len(world.witness.mefs), "a MEF is listed on two days"
        is_unheard_repeat |= is_repeat and step.is_on_done("commit") and fault in _UNHEARD
        is_once = max(world.witness.announced.values(), default=1) == 1
        assert may_doubt or is_unheard_repeat or is_once, "a done file showed twice"
        # What was only inferred, or is known from the lost ledger's report, stays until it is released.
        is_comparable = not (world.drained or world.settings.encrypts)
        if not is_comparable and set(os.listdir(node.spool)) != damaged:
            assert node.decide(release=True).error is None
        node.publish()
        assert {path.name for path in node.spool.iterdir()} == damaged
        if world.store.control and fault is Fault.REFUSAL:
            # A drop box may refuse a removal, which the next full reconcile then tries again.
            node.report()
        # The last lease write of a pass, and an upload that no meta file names, are cleared away later.
        assert world.store.denies_looks or not [
            name
            for name in world.store.leftovers()
            if not (is_for_consumer(name) or name.startswith(".mefpub-witness") or "lease" in name)
        ]
        assert not list(node.state.glob("*.encrypted/*")), "ciphertext is left"
    except AssertionError as error:
        error.add_note(f"The fault was {fault.name} at step {number}: {step}")
        raise


def survive_all(world, scene, *, choose=list, **options):
    scene(world)
    go_back = world.checkpoint()
    go_back()
    chosen = choose(cases(world))
    assert chosen
    recovered = set()
    for case in chosen:
        go_back()
        survive(world, case, recovered=recovered, **options)
