"""A history in which faults of every kind strike at once, with publishers from cron or as services."""

from faults.world import DAY, GRACE, HOUR, LEASE
from mefpub.backend import Visibility
from simulation.setup import Partner

_ROUNDS = 50


class History:
    def __init__(self, world, dice):
        self.world, self.dice, self.count = world, dice, world.faults.count
        self.backups = {node: [] for node in world.publishers}
        self.wrong_clock = dice.choice(["host_error", "target_error"])
        self.has_services = world.setup.sort == "service"
        self.most_mefs = dice.choice([3, 8, 14]) if world.setup.batch_size > 2 else 3
        optional = [self.jump_clock, self.lose_ledger, self.restore_ledger, self.unmount, self.clear_out]
        optional += [self.run_standby, self.run_standby, self.run_without_ledger, self.make_duplicate]
        optional += [self.change_settings] if world.partner != Partner() else []
        self.events = [event for event in optional if dice.random() < 0.6]
        self.events += [self.run_main] * 5 + [self.wait, self.operate] * 2
        self.events += [self.take_receipts] * 3 if world.setup.receipts else []
        self.events += [self.ask_again, self.operate] if world.setup.resends else []
        self.events += [self.put_back] * 3 if world.setup.prunes else []
        if self.has_services:
            self.events += [self.run_standby, self.run_standby, self.pause_service, self.end_service]
        if self.unmount in self.events:
            world.faults.unmount = lambda: self.unmount(now=True)

    def run(self):
        for _ in range(_ROUNDS):
            self.everyday_life()
            self.dice.choice(self.events)()
            self.world.require_promises()

    def everyday_life(self):
        world, dice = self.world, self.dice
        world.time.sleep(dice.random() * (15 if self.has_services else 1))
        # A backlog that only grows would make each pass dearer, and show nothing new.
        if dice.random() < 0.5 and world.engine.last_gtc - len(world.witness.events) < 40:
            self.make_events()
        if world.drained and dice.random() < 0.3:
            world.consume()
        if world.setup.receipts and dice.random() < 0.3:
            world.consumer.answer()
        if not world.store.mounted and self.is_quiet() and dice.random() < 0.4:
            world.note("mounted again")
            world.store.mounted = True
        if dice.random() < 0.25:
            self.wake()
        node = dice.choice(world.publishers)
        if self.restore_ledger in self.events and node.knows_target and self.is_quiet():
            self.backups[node].append(node.back_up())

    def is_quiet(self):
        return self.world.time.is_idle

    def make_events(self):
        engine, dice = self.world.engine, self.dice
        if not self.world.setup.stream:
            if self.world.setup.overlaps and engine.mefs and dice.random() < 0.25:
                self.count("engine failover")
                engine.fail_over(dice)
            for _ in range(dice.randint(1, self.most_mefs)):
                engine.make_mef(damaged=dice.random() < 0.005)
            return
        engine.make_transactions(dice.randint(1, 20))
        for node in self.world.publishers:
            if engine.is_behind(node) and dice.random() < 0.8:
                node.write_stream().wait()

    def may_run(self, node):
        # A new ledger cannot tell an empty mount point from a new target.
        is_wary = node.knows_target or node is self.world.bystander
        is_busy = any(command.paused or command is not node.service for command in node.commands)
        return not is_busy and (self.world.store.mounted or is_wary)

    def watch(self, command):
        """Mostly to its end. Otherwise it runs beside whatever comes next."""
        if self.dice.random() < 0.1 and not self.world.setup.has_one_publisher:
            return
        command.wait()
        if command.succeeded and command.name.endswith("publish"):
            command.node.knows_target = True
        if command.paused and self.dice.random() < 0.7:
            self.world.time.sleep(LEASE + 2)

    def run_main(self, node=None):
        node, dice = node or self.world.publishers[0], self.dice
        if not self.may_run(node):
            return
        if node.knows_target and dice.random() < 0.2:
            self.watch(dice.choice([node.publish, node.report, node.purge, node.repair])())
        elif not self.has_services:
            if self.world.setup.stream:
                self.watch(node.generate(flush=dice.random() < 0.5))
            self.watch(node.publish())
        elif node.service:
            status = node.status().wait().result
            node.knows_target |= bool(status and status.last_success)
        else:
            node.start_service()

    def run_standby(self):
        self.run_main(self.world.publishers[-1])

    def run_without_ledger(self):
        node = self.world.bystander
        if self.may_run(node) and not self.world.setup.has_one_publisher:
            self.watch(self.dice.choice([node.report, node.purge])(ledger=False))

    def take_receipts(self):
        node = self.dice.choice([self.world.publishers[0], *self.world.publishers])
        self.world.consumer.answer()
        if node.knows_target and self.may_run(node):
            self.watch(node.take_receipts())

    def ask_again(self):
        if received := sorted(self.world.witness.received):
            self.world.operator.requests.setdefault(self.dice.choice(received[: self.dice.choice([2, None])]))

    def pause_service(self):
        service = self.dice.choice(self.world.publishers).service
        if service and not service.paused:
            self.count("pause")
            service.paused = True
            self.world.time.sleep(LEASE + 15)

    def end_service(self):
        node = self.dice.choice(self.world.publishers)
        if node.service and self.dice.random() < 0.5:
            self.count("kill")
            node.service.kill()
        else:
            node.stop_service()

    def wake(self):
        if paused := [command for command in self.world.commands if command.paused]:
            command = self.dice.choice(paused)
            self.world.note(f"{command.name} wakes")
            command.paused = False
            if command is not command.node.service:
                self.watch(command)

    def put_back(self):
        """Somebody copies old MEFs into a spool, from a backup. Or days pass, and a pass may prune."""
        world, node = self.world, self.dice.choice(self.world.publishers)
        old = (name for name in world.engine.mefs if name in world.pruned | world.recalled)
        gone = [name for name in old if not (node.spool / name).exists()]
        if gone and self.dice.random() < 0.7:
            self.count("pruned MEFs put back")
            for name in gone[self.dice.randrange(len(gone)) :][:4]:
                world.note(f"{name} is put back on {node.name}")
                world.engine.write(node.spool, name)
        else:
            self.wait([2 * DAY])
            self.operate()

    def wait(self, choices=(*[LEASE + 2] * 4, GRACE / 2, GRACE + 5, 11 * HOUR, DAY, 3 * DAY)):
        seconds = self.dice.choice(choices)
        self.world.note(f"{seconds} s pass")
        self.world.time.sleep(LEASE + 2)
        # For the rest of it no machine runs, as after a suspend.
        self.world.time.true += seconds - LEASE - 2

    def operate(self):
        """Somebody sees that a pass has finished, and then deals with what it left."""
        world, node = self.world, self.dice.choice(self.world.publishers)
        # Nothing can call off a put that was not staged, so the operator first sees that none is under way.
        is_under_way = not world.is_fenced and (world.in_flight or not self.is_quiet())
        if not self.may_run(node) or is_under_way:
            return
        if node.service:
            finished = node.status().wait().succeeded
        else:
            finished = node.publish(faulty=self.dice.random() < 0.5, pausing=False).wait().succeeded
            node.knows_target |= finished
        if finished and (world.is_fenced or (self.is_quiet() and not world.in_flight)):
            world.operator.attend(node)

    def change_settings(self):
        world = self.world
        # A plain put to the old path could arrive beside the one to the new.
        is_put = world.store.visibility is Visibility.PUT and not world.drained
        if not is_put or (all(map(self.stopped, world.nodes)) and not world.in_flight):
            self.count("changed settings")
            world.change_partner(world.partner.changed(self.dice, world.drained))

    def jump_clock(self):
        error = self.dice.choice([0, 0, 0, 90, -90, 2 * HOUR, -2 * HOUR, DAY, -DAY, 20 * DAY])
        if error != getattr(self.world.time, self.wrong_clock):
            self.count("clock jump")
            self.world.look()
            setattr(self.world.time, self.wrong_clock, error)
            self.world.look()

    def lose_ledger(self):
        node = self.dice.choice(self.world.publishers)
        if node.knows_target and self.stopped(node):
            self.count("lost ledger")
            node.restore({})

    def restore_ledger(self):
        """From an earlier moment of its own, or from the other publisher's."""
        node, source = self.dice.choice(self.world.publishers), self.dice.choice(self.world.publishers)
        if self.backups[source] and self.stopped(node):
            self.count("restored ledger" if source is node else "copied ledger")
            node.restore(self.dice.choice(self.backups[source][-8:]))

    def stopped(self, node):
        node.stop_service()
        return not node.commands

    def unmount(self, *, now=False):
        store = self.world.store
        are_wary = all(node.knows_target for node in self.world.publishers if node.commands)
        can = store.mounted and store.kind not in ("put", "multipart") and are_wary
        # A direct upload has no staged copy whose absence could stop it.
        can &= not self.world.witness.allows_parts or self.is_quiet()
        if can and (now or self.dice.random() < 0.3):
            self.count("vanished mount")
            store.mounted = False

    def clear_out(self):
        before = len(self.world.store.leftovers())
        self.world.store.clear_out(GRACE)
        if len(self.world.store.leftovers()) < before:
            self.count("janitor")

    def make_duplicate(self):
        engine = self.world.engine
        if engine.mefs and self.dice.random() < 0.3:
            engine.make_mef(like=self.dice.choice(engine.mefs))
