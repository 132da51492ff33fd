"""A seeded simulation of two publishers on one target, with faults of every kind at once.

    cd tests && python -m faults.simulation --faults 100000
    cd tests && python -m faults.simulation --seed 17        # one history again

Each command runs in a thread, but only one thread runs at a time, so a seed always gives the same history.
"""

import argparse
import itertools
import logging
import random
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress

from faults.memory import KINDS
from faults.steps import Fault
from faults.world import DAY, GRACE, HOUR, LEASE, doubts, world_of
from mefpub.errors import MefpubError

_ROUNDS = 60
_HARMLESS = [Fault.ERROR, Fault.LOST_REPLY, Fault.DISCONNECT] * 4
_FATAL = [Fault.CRASH_BEFORE, Fault.CRASH_AFTER]
_FAULTS = {
    ("target", False): [*_HARMLESS * 4, *_FATAL, Fault.REFUSAL],
    ("target", True): [*_HARMLESS, *_FATAL, Fault.REFUSAL, *[Fault.LATE] * 5],
    ("midway", False): [Fault.ERROR, Fault.ERROR, Fault.CRASH_BEFORE],
    ("ledger", False): [Fault.ERROR, *[None] * 49],
    ("ledger", True): [Fault.ERROR, Fault.LOST_REPLY, *_FATAL, *[None] * 12],
    ("spool", True): _FATAL,
}


class Command:
    """A command that can stop at any step, and go on when it is told to."""

    def __init__(self, work):
        self.done, self._error = False, None
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def resume(self):
        self._go.release()
        self._stopped.acquire()
        if self._error:
            raise self._error

    def pause(self):
        self._stopped.release()
        self._go.acquire()

    def _run(self, work):
        self._go.acquire()
        try:
            work()
        except BaseException as error:
            self._error = error
        self.done = True
        self._stopped.release()


class History:
    def __init__(self, world, dice):
        self.world, self.dice = world, dice
        self.faults = Counter()
        self.in_doubt = set()
        self.paused = {}
        self.backups = {node: [] for node in world.nodes}
        self.knows_target = set()
        self.calm = False
        # Histories differ in kind, since a fault that is always present can hide another.
        self.rate = dice.choice([0.02, 0.1, 0.2, 0.3, 0.3])
        self.pause_rate = dice.choice([0, 0.01, 0.03, 0.06])
        self.wrong_clock = dice.choice(["host_error", "target_error"])
        self.main, self.standby, self.bystander = world.nodes
        optional = [self.jump_clock, self.lose_ledger, self.restore_ledger, self.unmount, self.clear_out]
        optional += [self.run_standby, self.run_standby, self.run_without_ledger, self.make_duplicate]
        self.events = [event for event in optional if dice.random() < 0.6]
        self.events += [self.run_main] * 4 + [self.wait, self.wait, self.wake, self.wake, self.operate]

    def run(self):
        try:
            for _ in range(_ROUNDS):
                self.everyday_life()
                self.dice.choice(self.events)()
                self.world.require_promises()
            self.come_to_rest()
        finally:
            for node, command in self.paused.items():
                node.process.dead = True
                with suppress(AssertionError):
                    command.resume()

    def count(self, fault):
        self.faults[fault] += 1
        self.world.note(fault)

    def everyday_life(self):
        world, dice = self.world, self.dice
        world.time.sleep(dice.random())
        if dice.random() < 0.25:
            for _ in range(dice.randint(1, 3)):
                world.make_mef(damaged=dice.random() < 0.02)
        if world.drained and dice.random() < 0.3:
            world.consume()
        if not world.store.mounted and not self.paused and dice.random() < 0.4:
            world.note("mounted again")
            world.store.mounted = True
        node = dice.choice([self.main, self.standby])
        if self.restore_ledger in self.events and node in self.knows_target and node not in self.paused:
            self.backups[node].append(node.back_up())

    def plan(self, node, *, pausing=True):
        def fault_at(step):
            dice = self.dice
            if self.calm:
                return None
            if self.world.in_flight and dice.random() < 0.05:
                self.world.deliver_late(dice.randrange(len(self.world.in_flight)))
            if pausing and dice.random() < self.pause_rate:
                self.count("pause")
                self.paused[node].pause()
            if step.writes and self.unmount in self.events and dice.random() < 0.003:
                self.unmount(now=True)
            if step.is_on_mef("stage") and dice.random() < 0.1:
                self.beat(node.process.lease)
            if dice.random() >= self.chance(step):
                return None
            fault = dice.choice(_FAULTS[step.place, step.writes])
            if fault:
                self.faults[fault.name.lower().replace("_", " ")] += 1
            return fault

        return fault_at

    def chance(self, step):
        if step.is_on_mef("commit"):
            return 0.3
        # Reads and staging are simply repeated. After any other failure the pass starts again, so that
        # too many of those would keep it from ever getting far.
        is_repeated = step.place != "target" or not step.writes or step.action in ("stage", "remove")
        return self.rate if is_repeated else self.rate / 2

    def beat(self, lease):
        """A slow transfer, during which the heartbeat renews the lease."""
        self.world.time.sleep(LEASE / 2)
        with suppress(MefpubError), lease.target.twin() as connection:
            lease.keep(connection)

    def may_run(self, node):
        # A new ledger cannot tell an empty mount point from a new target.
        unwary = node is not self.bystander and node not in self.knows_target
        return node not in self.paused and (self.world.store.mounted or not unwary)

    def start(self, node, command, **options):
        def work():
            self.hear(node, command(self.plan(node), **options))

        if self.may_run(node):
            self.paused[node] = Command(work)
            self.resume(node)

    def hear(self, node, result):
        if result:
            self.in_doubt.update(doubts(result))
            if not result.error:
                self.knows_target.add(node)

    def resume(self, node):
        command = self.paused[node]
        try:
            command.resume()
        finally:
            if command.done:
                del self.paused[node]
        if not command.done and self.dice.random() < 0.7:
            self.world.time.sleep(LEASE + 2)

    def run_main(self, node=None):
        node = node or self.main
        usual = node.serve if node.service else node.publish
        rare = [node.publish, node.serve, node.stop_service, node.report, node.purge]
        command = usual if self.dice.random() < 0.7 else self.dice.choice(rare)
        self.start(node, command if node in self.knows_target else usual)

    def run_standby(self):
        self.run_main(self.standby)

    def run_without_ledger(self):
        self.start(
            self.bystander, self.dice.choice([self.bystander.report, self.bystander.purge]), ledger=False
        )

    def wake(self):
        if self.paused:
            self.resume(self.dice.choice(list(self.paused)))

    def wait(self):
        seconds = self.dice.choice([LEASE + 2] * 4 + [GRACE / 2, GRACE + 5, 11 * HOUR, DAY, 3 * DAY])
        self.world.note(f"{seconds} s pass")
        self.world.time.sleep(seconds)

    def operate(self):
        """Somebody watches a pass to its end, and then settles what it left in doubt."""
        node = self.dice.choice([self.main, self.standby])
        # Nothing can call off a put that was not staged, so the operator first sees that none is under way.
        under_way = self.world.store.kind == "put" and (self.paused or self.world.in_flight)
        if self.may_run(node) and not under_way and self.dice.random() < 0.5:
            result = node.publish()
            self.hear(node, result)
            if not result.error:
                node.answer_doubts(result, self.plan(node, pausing=False))

    def jump_clock(self):
        error = self.dice.choice([0, 0, 0, 90, -90, 2 * HOUR, -2 * HOUR, DAY, -DAY, 20 * DAY])
        if error != getattr(self.world.time, self.wrong_clock):
            self.count("clock jump")
            self.world.look()
            setattr(self.world.time, self.wrong_clock, error)
            self.world.look()

    def lose_ledger(self):
        node = self.dice.choice([self.main, self.standby])
        if node in self.knows_target and node not in self.paused:
            self.count("lost ledger")
            node.restore({})
            self.knows_target.remove(node)

    def restore_ledger(self):
        """From an earlier moment of its own, or from the other publisher's."""
        node, source = (
            self.dice.choice([self.main, self.standby]),
            self.dice.choice([self.main, self.standby]),
        )
        if self.backups[source] and node not in self.paused:
            self.count("restored ledger" if source is node else "copied ledger")
            node.restore(self.dice.choice(self.backups[source][-8:]))

    def unmount(self, *, now=False):
        store = self.world.store
        publishers = {node for node in (self.main, self.standby) if node in self.paused or node.service}
        can = store.mounted and store.kind not in ("put", "multipart") and publishers <= self.knows_target
        if can and (now or self.dice.random() < 0.3):
            self.count("vanished mount")
            store.mounted = False

    def clear_out(self):
        before = len(self.world.store.leftovers())
        self.world.store.clear_out(GRACE)
        if len(self.world.store.leftovers()) < before:
            self.count("janitor")

    def make_duplicate(self):
        if self.world.witness.mefs and self.dice.random() < 0.3:
            self.world.make_mef(like=self.dice.choice(list(self.world.witness.mefs.values())))

    def come_to_rest(self):
        """The faults end. Ordinary passes and the operator's answers must now finish the job."""
        world, self.calm = self.world, True
        while self.paused:
            self.wake()
        while world.in_flight:
            world.deliver_late()
        world.store.mounted = True
        world.time.host_error = world.time.target_error = 0
        world.time.sleep(HOUR)
        for _ in range(2):
            result = self.main.publish()
            assert result.error is None, result.error
            self.hear(self.main, result)
            self.main.answer_doubts(result)
        world.require_complete()


def simulate(seed):
    """Run one history, and return its counts. A failure names the seed."""
    dice = random.Random(seed)
    kind, drained = dice.choice(list(KINDS)), dice.random() < 0.7
    settings = {"batch_size": dice.choice([1, 2, 1000]), "meta_retention": dice.choice([HOUR, 2 * DAY])}
    keep = dice.choice([None, "0s", "1h"])
    with world_of(kind, seed=seed, drained=drained, keep=keep, nodes="abc", **settings) as world:
        world.consuming = drained and dice.random() < 0.7
        history = History(world, dice)
        try:
            history.run()
        except Exception as error:
            error.add_note(
                f"Seed {seed} ({kind}, drained={drained}): python -m faults.simulation --seed {seed}"
            )
            raise
        place = f"{kind}{', drained' * drained}"
        return history.faults, Counter({(place, "MEFs"): len(world.witness.arrived)}) + Counter(
            {(place, "in doubt"): len(history.in_doubt)}
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1, help="go on until this many were injected")
    parser.add_argument("--seed", type=int, default=0, help="the first history")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    faults, mefs, failed = Counter(), Counter(), []
    for seed in itertools.count(arguments.seed):
        try:
            counts = simulate(seed)
        except Exception:
            traceback.print_exc()
            failed.append(seed)
            counts = Counter({"in failed histories": 1}), Counter()
        faults += counts[0]
        mefs += counts[1]
        if seed % 50 == 49:
            print(f"{faults.total()} faults so far", file=sys.stderr)
        if faults.total() >= arguments.faults:
            break
    if failed:
        sys.exit(f"These seeds failed: {failed}")
    print(f"Seeds {arguments.seed} to {seed}: {faults.total()} faults in {time.process_time():.0f} s of CPU")
    print(*(f"  {count:7} {fault}" for fault, count in faults.most_common()), sep="\n")
    print("No MEF was lost, doubled or partial. An operator had to settle:")
    for place in sorted({place for place, _ in mefs}):
        print(f"  {mefs[place, 'in doubt']:7} of {mefs[place, 'MEFs']:6} MEFs: {place}")


if __name__ == "__main__":
    main()
