"""Decides which fault strikes at each step, and counts those that did."""

from collections import Counter

from faults.paths import is_for_consumer, mef_at
from faults.steps import Fault
from faults.world import LEASE

# A broken connection fails a whole batch, so that few would ever get through if it were as common.
_PASSING = [*[Fault.ERROR, Fault.LOST_REPLY] * 8, Fault.DISCONNECT]
_REPEATED = ("stat", "read", "list", "list uploads", "find_staged", "stage", "remove", "discard")
_FATAL = [Fault.CRASH_BEFORE, Fault.CRASH_AFTER]
# What ends a pass, with its chance at each step of a place that reads or writes.
_GRAVE = {
    ("target", False): (0.002, [*_FATAL, Fault.REFUSAL]),
    ("target", True): (0.008, [*_FATAL, Fault.REFUSAL]),
    ("midway", False): (0.002, [Fault.CRASH_BEFORE]),
    ("ledger", False): (0.001, [Fault.ERROR]),
    ("ledger", True): (0.012, [Fault.ERROR, Fault.LOST_REPLY, *_FATAL]),
    ("spool", True): (0.03, _FATAL),
    ("disk", True): (0.02, [Fault.ERROR, *_FATAL]),
}
_NAMES = {fault: fault.name.lower().replace("_", " ") for fault in Fault}
# Far more than any history needs.
_MOST_STEPS = 300_000


class Injector:
    """Lets every step pass. Its subclasses choose faults, until it is `calm`."""

    def __init__(self, dice):
        self.dice, self.world = dice, None
        self.counts = Counter()
        self.places = Counter()
        """What the faults at steps struck."""
        self.calm = False
        self._steps = 0

    def at(self, process, step):
        self._steps += 1
        if self._steps > _MOST_STEPS:
            self.world.witness.broken.append(f"stuck: {process.name} never ends")
            process.dead = True
        fault = None if self.calm else self.choose(process, step)
        if fault is None or process.dead:
            return None
        self.counts[_NAMES[fault]] += 1
        self.places[_place_of(step)] += 1
        return fault

    def choose(self, process, step):
        raise NotImplementedError

    def strikes(self, name, chance):
        """Whether the store tells this lie now."""
        if self.calm or self.dice.random() >= chance:
            return False
        self.count(name)
        return True

    def count(self, name):
        self.counts[name] += 1
        self.world.note(name)

    def pause(self):
        self.count("pause")
        self.world.time.freeze()

    def restart_gateway(self):
        if self.world.store.forgets_uploads and self.world.store.uploads:
            self.count("forgotten uploads")
            self.world.store.uploads.clear()


class ManyFaults(Injector):
    """Histories differ in their rates, since a fault that is always present can hide another."""

    def __init__(self, dice, setup):
        super().__init__(dice)
        self._rate = dice.choice([0.02, 0.1, 0.3] if setup.retries < 5 else [0.4, 0.55, 0.7])
        self._commit_rate = dice.choice([0.2, 0.5, 0.7])
        self._gravity = dice.choice([0.3, 1, 1, 2])
        self._pause_rate = dice.choice([0, 0.001, 0.003, 0.01])
        self._late_rate = dice.choice([0.02, 0.05, 0.3])
        self._has_one_publisher = setup.has_one_publisher
        self.unmount = None

    def choose(self, process, step):
        world, dice = self.world, self.dice
        if process.may_pause and dice.random() < self._pause_rate:
            self.pause()
        if dice.random() < 0.1:
            self._meanwhile(step)
        if world.in_flight and dice.random() < self._late_rate:
            world.deliver_late(dice.randrange(len(world.in_flight)))
        if self.calm:
            return None
        chance, faults = _GRAVE[step.place, step.writes]
        if dice.random() < self._gravity * (0.06 if _shows_a_mef(step) else chance):
            return dice.choice(faults)
        if step.place not in ("target", "midway") or dice.random() >= self._chance(step):
            return None
        if step.place == "midway":
            return Fault.REFUSAL if step.action == "delete" and dice.random() < 0.5 else Fault.ERROR
        fault = dice.choice(_PASSING + [Fault.LATE] * 5 if step.writes else _PASSING)
        # Without a condition, nothing keeps a put that arrives late from replacing a newer file.
        is_unguarded = self._has_one_publisher and not is_for_consumer(step.name)
        # Nor a removal from taking a newer file.
        is_unguarded |= step.action == "remove" and is_for_consumer(step.name)
        return Fault.LOST_REPLY if fault is Fault.LATE and is_unguarded else fault

    def _meanwhile(self, step):
        world, throw = self.world, self.dice.random()
        if throw < 0.2:
            # Any other thread that is ready gets a turn.
            world.time.sleep(0.01)
        elif throw < 0.3 and world.drained:
            world.consume()
            world.store.remove_empty_folders()
        elif throw < 0.32 and step.writes and self.unmount:
            self.unmount()
        elif throw < 0.42 and step.is_on_mef("stage"):
            world.note("a slow transfer")
            world.time.sleep(self.dice.choice([LEASE / 2, LEASE * 1.5]))
        elif throw > (0.3 if step.is_on_mef("commit") else 0.95):
            self.restart_gateway()

    def _chance(self, step):
        if _shows_a_mef(step):
            return self._commit_rate
        # Reads and staging are simply repeated. After any other failure the pass starts again, so that
        # too many of those would keep it from ever getting far.
        is_repeated = step.action in _REPEATED
        return self._rate if is_repeated and step.place == "target" else min(self._rate / 2, 0.08)


class OneFault(Injector):
    """Strikes once for each call of `aim`."""

    def __init__(self, dice):
        super().__init__(dice)
        self.calm, self.fault = True, None
        self._is_wanted, self._skip = None, 0

    def aim(self, mefs):
        self.calm, self.fault = False, None
        if self.dice.random() < 0.6:
            self._is_wanted, self._skip = _shows_a_mef, self.dice.randrange(mefs)
        else:
            self._is_wanted, self._skip = (lambda step: step.writes), self.dice.randrange(15 + 4 * mefs)

    def choose(self, process, step):
        if not self._is_wanted(step):
            return None
        self._skip -= 1
        if self._skip >= 0:
            return None
        self.calm = True
        others = [Fault.ERROR, Fault.LOST_REPLY, Fault.DISCONNECT] if step.place == "target" else []
        self.fault = self.dice.choice([*_FATAL * 4, *others])
        return self.fault

    def strikes(self, name, chance):
        return False


def _shows_a_mef(step):
    return step.action in ("commit", "unlink", "delete", "finish") and is_for_consumer(step.name)


def _place_of(step):
    if step.place not in ("target", "midway"):
        return "the ledger, the spool or the tree"
    if _shows_a_mef(step):
        return "the commit of a MEF" if mef_at(step.name) else "the commit of a done file"
    return "another write to the target" if step.writes or step.place == "midway" else "a read or a login"
