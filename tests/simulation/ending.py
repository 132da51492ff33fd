"""The end of every history: with no more faults, ordinary passes and the operator must finish the job."""

from faults.world import HOUR, LEASE
from simulation.month_end import require_agreement

# Rounds in which nothing arrives. A file may need a pass, an answer and another pass, on each machine.
_IDLE_ROUNDS = 5


def come_to_rest(world):
    world.note("the faults end")
    world.faults.calm = True
    for command in world.commands:
        command.paused = False
    world.time.block(lambda: world.time.is_idle, HOUR)
    while world.in_flight:
        world.deliver_late()
    world.store.mounted = True
    world.look()
    world.time.host_error = world.time.target_error = 0
    for node in world.nodes:
        node.stop_service()
    world.time.sleep(HOUR)
    problems = [] if world.setup.stream else _finish(world, [_last_to_write(world)])
    problems = problems or _finish(world, world.publishers)
    if problems and world.setup.stream:
        world.operator.is_stuck = True
        problems = _finish(world, world.publishers)
    world.witness.broken += [f"stuck: {problem}" for problem in problems]
    world.witness.require_events(world.engine.events)
    world.witness.require_complete(world.time.on_target())
    if world.setup.store == "repeated put" and world.drained and "repeated-put" not in world.kinds_found:
        world.witness.broken.append("twice: the library may repeat a put, and no finding said so")
    # The service applies `keep` less often, and a delivery that a wrong clock dated may not be due yet.
    if world.setup.keep == "0s" and world.setup.sort != "service" and not world.faults.counts["clock jump"]:
        # A machine may have copied the other's receipts only after its last pass.
        for node in world.publishers if world.setup.receipts else ():
            node.publish().wait()
        kept = (path.name for node in world.publishers for path in sorted(node.spool.glob("mef_*")))
        world.witness.broken += [f"stuck: keep leaves {name}" for name in kept if _may_go(world, name)]
    world.require_promises()
    require_agreement(world)
    world.require_promises()


def _may_go(world, name):
    is_answered = not world.setup.keep_until_receipt or name in world.consumer.told_loads()
    # Under "trim" the spool keeps the latest MEFs, for the next one to be compared with.
    is_needed = world.overlaps == "trim" or name in world.operator.accepted_conflicts
    return world.witness.has_file(name) and is_answered and not is_needed


def _last_to_write(world):
    """It must get through by itself, since a failover would end some states that it cannot."""
    writers = [who[0] for who, step, _ in world.trace if who != "world" and step.writes]
    return next((node for node in world.publishers if [node.name] == writers[-1:]), world.publishers[0])


def _finish(world, nodes):
    """Returns what stays wrong."""
    idle, before = 0, _progress(world)
    while (problems := _round(world, nodes)) and idle < _IDLE_ROUNDS:
        idle = idle + 1 if _progress(world) == before else 0
        before = _progress(world)
        if any("owns the lease" in problem for problem in problems) or idle > 1:
            # A clock that was ahead may have dated a dead publisher's lease just now.
            world.time.sleep(LEASE + 2)
    return problems


def _progress(world):
    return len(world.witness.received), len(world.witness.resent), len(world.operator.advice_taken)


def _round(world, nodes):
    problems = []
    for node in nodes:
        if world.setup.stream and world.engine.is_behind(node):
            node.write_stream().wait()
        if world.drained:
            world.consume()
        if world.setup.sort == "service":
            node.start_service()
            world.time.sleep(LEASE / 2)
        else:
            if world.setup.stream:
                node.generate(flush=True).wait()
            node.publish().wait()
        found = _take_receipts(world, node) if world.setup.receipts else []
        found += _problems(node)
        found += [
            f"{name} is not sent again" for name in (*world.operator.requests, *world.consumer.rejected)
        ]
        world.operator.attend(node)
        problems += found
        node.stop_service()
        world.require_promises()
    if not problems and len(world.witness.events) < len(world.engine.events):
        problems.append("every status is good, and events are missing")
    return problems


def _take_receipts(world, node):
    if world.drained:
        world.consume()
    world.consumer.answer(all_now=True)
    command = node.take_receipts().wait()
    if not command.succeeded:
        return [f"{node.name}: {command.error}"]
    has_news = command.result.new or command.result.resolved
    return [f"{node.name}: keep has yet to see its receipts"] if has_news else []


def _problems(node):
    command = node.status().wait()
    status = command.result
    if status is None:
        return [f"{node.name}: {command.error}"]
    problems = [finding for finding in status.findings if finding.kind != "repeated-put"]
    problems += [status.error] if status.error else []
    problems += [f"a backlog of {status.backlog}"] if status.backlog else []
    problems += ["unproved deliveries"] if status.inferred or status.unconfirmed else []
    problems += [f"the gap {gap}" for gap in status.gaps]
    return [f"{node.name}: {problem}" for problem in problems]
