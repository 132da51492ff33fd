"""From a seed to its history and its counts."""

import itertools
import random
import zlib
from collections import Counter
from dataclasses import dataclass

from simulation import many_faults, single_faults
from simulation.ending import come_to_rest
from simulation.injection import ManyFaults, OneFault
from simulation.setup import Setup
from simulation.world import simulated_world

# A fault costs several times more CPU under the service, and more again where it is the only one.
_SORTS = ["cron"] * 7 + ["service"] * 2 + ["single fault"]


@dataclass(frozen=True)
class Outcome:
    setup: Setup
    faults: Counter
    places: Counter
    counts: Counter
    """Of events, and of MEFs by what became of them."""
    most_in_doubt: int
    """From one fault."""
    is_drop_box: bool
    """It had direct uploads at some time, or denies looks."""
    checksum: int
    """Of the last steps, to show that a history is the same as another."""


def seeds_of(count, **wanted):
    """The first seeds whose setups have these values."""
    fitting = (seed for seed in itertools.count() if wanted.items() <= vars(_begin(seed)[0]).items())
    return itertools.islice(fitting, count)


def _begin(seed):
    dice = random.Random(seed)
    return Setup.choose(_SORTS[seed % len(_SORTS)], dice), dice


def simulate(seed):
    """Run one history. A failure names the seed."""
    setup, dice = _begin(seed)
    is_single = setup.sort == "single fault"
    faults = OneFault(dice) if is_single else ManyFaults(dice, setup)
    with simulated_world(setup, dice, faults) as world:
        history = (single_faults if is_single else many_faults).History(world, dice)
        try:
            history.run()
            come_to_rest(world)
        except Exception as error:
            error.add_note(f"python -m simulation --seed {seed}  # {setup}")
            raise
    oracle = world.witness
    counts = {
        "events": oracle.events,
        "MEFs": oracle.received,
        "in doubt": world.in_doubt,
        "inferred": oracle.inferred,
        "inferred wrongly": oracle.inferred_wrongly,
        "done files": oracle.announced,
        "shown again": [name for name, times in oracle.announced.items() if times > 1],
        "cut off": oracle.cut_off,
        "doubled by the library": oracle.doubled_by_library,
        "receipts": world.consumer.told,
        "proved by a receipt": oracle.receipted,
        "trimmed": oracle.trimmed,
        "sent whole on advice": oracle.sent_whole,
        "sent again on purpose": oracle.resent,
        "pruned": world.pruned,
        "recalled": world.recalled,
    }
    steps = [(who, step) for who, step, _ in world.trace if who != "world"]
    return Outcome(
        setup,
        faults.counts,
        faults.places,
        Counter({name: len(each) for name, each in counts.items()}),
        history.most_in_doubt if is_single else 0,
        oracle.allows_parts or setup.partner.denies_looks,
        zlib.crc32(repr((steps, world.time.true)).encode()),
    )
