"""Holds mefpub's statement, and a new ledger's receipts, against what the consumer has really loaded."""

from faults.world import LEASE


def require_agreement(world):
    if not world.witness.reported:
        return
    node, days = world.publishers[0], sorted(day for day, _ in world.witness.reported)
    command = node.statement(days[0], days[-1]).wait()
    if not command.succeeded or command.result.verdict == "incomplete":
        world.witness.broken.append(f"untrue statement: {command.error or command.result.findings}")
        return
    stated = _stated(command.result)
    lacks_counts = world.witness.is_encrypted and stated["uncounted_files"]
    _compare(world, "statement", stated, _true_figures(world, lacks_counts=lacks_counts))
    if world.setup.receipts:
        _ask_a_new_ledger(world, node)


def _stated(statement):
    [totals] = statement.totals
    overlaps = [each.message for each in statement.findings if each.kind == "overlap"]
    others = {(each.kind, each.file) for each in statement.findings if each.kind != "overlap"}
    return vars(totals) | {"overlaps": overlaps, "other findings": others}


def _true_figures(world, *, lacks_counts):
    oracle, told = world.witness, world.consumer.told_loads()
    listed = {name for _, name in oracle.reported}
    loads = {name: 1 if name in oracle.accepted else told[name] for name in {*told, *oracle.accepted}}
    rejected = {answer.name for answer in world.consumer.told} - loads.keys()
    figures = {
        "files": len(listed),
        "loaded_files": len(loads),
        "loaded_events": sum(times * len(oracle.contents[name]) for name, times in loads.items()),
        "other findings": {
            ("rejected" if name in rejected else "no-receipt", name)
            for name in (listed - loads.keys() if world.setup.receipts else ())
        },
    }
    # An operator may have put a MEF on a report whose events came under other names.
    if listed == oracle.received:
        figures |= {} if lacks_counts else {"events": sum(len(oracle.contents[name]) for name in listed)}
        figures |= {"overlaps": []} if world.setup.compares_ids and not oracle.sent_whole else {}
    if lacks_counts:
        del figures["loaded_events"]
    return figures


def _ask_a_new_ledger(world, node):
    world.consumer.folder.files.clear()
    world.time.sleep(LEASE + 2)
    node.restore({})
    command = node.take_receipts().wait()
    receipted = command.result.receipted if command.succeeded else command.error
    true = len({*world.consumer.told_loads(), *world.witness.accepted, *world.operator.accepted_parts})
    _compare(world, "new ledger", {"receipted": receipted}, {"receipted": true})


def _compare(world, source, stated, true):
    world.witness.broken += [
        f"untrue {source}: its {name} are {stated[name]}, and not {figure}"
        for name, figure in true.items()
        if stated[name] != figure
    ]
