"""A history of backlogs that each meet one fault, to count what one fault can leave in doubt."""

from faults.steps import Fault
from faults.world import LEASE

_HONEST_AND_ATOMIC = ("rename", "aside", "multipart")


class History:
    def __init__(self, world, dice):
        self.world, self.dice = world, dice
        self.most_in_doubt = 0

    def run(self):
        for node in self.world.publishers:
            node.publish().wait()
        for _ in range(2 if self.world.setup.window > 4 else 5):
            self.deliver_backlog()
            self.world.require_promises()

    def deliver_backlog(self):
        world, dice, faults = self.world, self.dice, self.world.faults
        mefs = world.setup.window + dice.randint(1, min(2 * world.setup.window, 20))
        for _ in range(mefs):
            world.engine.make_mef()
        before, first = set(world.in_doubt), dice.choice(world.publishers)
        faults.aim(mefs)
        first.publish().wait()
        faults.calm = True
        if faults.fault is Fault.CRASH_BEFORE:
            # The power cut that ended the publisher has restarted the gateway too.
            faults.restart_gateway()
        world.consume()
        world.time.sleep(LEASE + 2)
        second = dice.choice([first, *world.publishers, *(n for n in world.publishers if n is not first)])
        if second is first and dice.random() < 0.2:
            faults.count("lost ledger")
            second.restore({})
        second.publish().wait()
        second.status().wait()
        self.judge(world.in_doubt - before)
        for node in dict.fromkeys([second, first]):
            if node is not second:
                node.publish().wait()
            world.operator.attend(node)

    def judge(self, in_doubt):
        setup = self.world.setup
        self.most_in_doubt = max(self.most_in_doubt, len(in_doubt))
        is_exact = setup.store in _HONEST_AND_ATOMIC and self.world.is_fenced
        if len(in_doubt) > (0 if is_exact else setup.window):
            self.world.witness.broken.append(f"in doubt: {len(in_doubt)} MEFs after one fault")
        if is_exact and max(self.world.witness.announced.values(), default=1) > 1:
            self.world.witness.broken.append("twice: a done file, after one fault")
