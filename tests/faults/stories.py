"""Short histories, each of which breaks a promise unless one particular safeguard is there."""

import json
import math
from unittest.mock import patch

from faults.memory import MemoryBackend
from faults.steps import Fault, at
from faults.witness import BrokenPromise
from faults.world import DAY, GRACE, LEASE, doubts
from mefpub.backend import TransientError


def on_mef(action):
    return lambda step: step.is_on_mef(action)


def on(action, prefix=""):
    return lambda step: step.action == action and step.name.startswith(prefix)


def finish(world, node=None):
    """A pass, the operator's answers to it, and the check that the job is done."""
    node = node or world.nodes[0]
    result = node.publish()
    assert result.error is None, result.error
    node.answer_doubts(result)
    world.require_complete()
    return result


def standby_takes_over(world):
    def take_over():
        world.time.sleep(LEASE + 2)
        finish(world, world.nodes[1])

    return take_over


def unmount(world):
    return lambda: setattr(world.store, "mounted", False)


def first_delivery(world):
    mef = world.make_mef()
    finish(world)
    return mef


def interrupted(world, fault, where=None):
    mef = world.make_mef()
    world.nodes[0].publish(at(where or on_mef("commit"), fault))
    return mef


def voiding(times=math.inf):
    """The completion of a MEF's upload meets a conflict, which voids the upload."""
    commit = MemoryBackend._commit

    def conflict(backend, file):
        nonlocal times
        if file.token is None or times == 0:
            return commit(backend, file)
        times -= 1
        del backend.store.uploads[file.token]
        raise TransientError("409", refused=True)

    return patch.object(MemoryBackend, "_commit", conflict)


def plain_delivery(world):
    first_delivery(world)
    first_delivery(world)


def crash_after_the_commit(world):
    interrupted(world, Fault.CRASH_AFTER)
    finish(world)


def lost_reply_to_the_commit(world):
    interrupted(world, Fault.LOST_REPLY)
    finish(world)


def crash_between_link_and_unlink(world):
    interrupted(world, Fault.CRASH_BEFORE, on_mef("unlink"))
    finish(world)


def refused_commit(world):
    interrupted(world, Fault.REFUSAL)
    finish(world)


def janitor_after_a_crash(world):
    interrupted(world, Fault.CRASH_BEFORE)
    world.time.sleep(GRACE + 1)
    world.store.clear_out(GRACE)
    finish(world)


def store_forgets_after_a_crash(world):
    interrupted(world, Fault.CRASH_BEFORE)
    world.store.clear_out(-1)
    finish(world)


def janitor_spares_the_witness(world):
    mef = interrupted(world, Fault.CRASH_BEFORE)
    world.time.sleep(GRACE + 1)
    world.store.files = {name: file for name, file in world.store.files.items() if file.data != mef.data}
    world.store.uploads = {token: each for token, each in world.store.uploads.items() if each[0] != mef.name}
    finish(world)


def voided_repeat_and_a_crash(world):
    world.make_mef()
    plan = iter([Fault.ERROR, Fault.CRASH_AFTER])
    with voiding():
        world.nodes[0].publish(lambda step: next(plan) if step.is_on_mef("commit") else None)
    finish(world)


def refused_commit_and_a_failover(world):
    world.make_mef()
    refusal, crash = at(on_mef("commit"), Fault.REFUSAL), at(on_mef("discard"), Fault.CRASH_AFTER)
    world.nodes[0].publish(lambda step: refusal(step) or crash(step))
    standby_takes_over(world)()


def pause_before_staging(world):
    interrupted(world, standby_takes_over(world), on_mef("stage"))
    finish(world)


def pause_before_the_commit(world):
    interrupted(world, standby_takes_over(world))
    finish(world)


def lose_the_journal(world):
    world.store.remove(".mefpub-journal")


def pause_before_the_commit_and_a_lost_journal(world):
    interrupted(world, lambda: lose_the_journal(world) or standby_takes_over(world)())
    finish(world)


def pause_before_a_lease_write(world):
    """The standby's service must still hold the lease when the paused process wakes."""
    main, standby = world.nodes
    first_delivery(world)

    def take_over():
        world.time.sleep(LEASE + 2)
        assert standby.serve().error is None

    main.publish(at(on("replace", ".mefpub-lease"), take_over, skip=1))
    require_the_lease_of(world, standby)


def late_lease_write(world):
    [node, _] = world.nodes
    first_delivery(world)
    node.publish(at(on("replace", ".mefpub-lease"), Fault.LATE, skip=1))
    assert node.serve().error is None
    world.deliver_late()
    require_the_lease_of(world, node)


def require_the_lease_of(world, node):
    if not json.loads(world.store.files[".mefpub-lease"].data)["holder"]:
        raise BrokenPromise(f"an old lease was put back under the service of {node.name}")


def pause_before_a_journal_write(world):
    first_delivery(world)
    world.make_mef()
    world.make_mef()
    world.nodes[0].publish(at(on("replace", ".mefpub-journal"), standby_takes_over(world)))
    finish(world)


def pause_before_a_report_write(world):
    def standby_adds_a_line():
        world.make_mef()
        standby_takes_over(world)()

    first_delivery(world)
    interrupted(world, standby_adds_a_line, on("stage", "rep_"))
    finish(world)


def pause_before_a_report_is_staged_again(world):
    def standby_adds_a_line():
        world.make_mef()
        standby_takes_over(world)()

    first_delivery(world)
    world.make_mef()
    first = at(on("stage", "rep_"), Fault.ERROR)
    second = at(on("stage", "rep_"), standby_adds_a_line, skip=1)
    world.nodes[0].publish(lambda step: second(step) or first(step))
    finish(world)


def crash_while_a_report_is_aside(world):
    first_delivery(world)
    interrupted(world, Fault.CRASH_BEFORE, on("commit", "rep_"))
    finish(world)


def failover_after_a_commit(world):
    interrupted(world, Fault.CRASH_AFTER)
    standby_takes_over(world)()


def lost_ledger(world):
    first_delivery(world)
    world.nodes[0].restore({})
    lose_the_journal(world)
    finish(world)


def lost_ledger_after_a_crash(world):
    interrupted(world, Fault.CRASH_AFTER)
    world.nodes[0].restore({})
    lose_the_journal(world)
    world.time.sleep(LEASE + 2)
    finish(world)


def restored_ledger(world):
    first_delivery(world)
    backup = world.nodes[0].back_up()
    first_delivery(world)
    world.nodes[0].restore(backup)
    finish(world)


def late_lease_write_and_restored_ledger(world):
    first_delivery(world)
    world.nodes[0].publish(at(on("replace", ".mefpub-lease"), Fault.LATE, skip=1))
    backup = world.nodes[0].back_up()
    first_delivery(world)
    world.deliver_late()
    world.nodes[0].restore(backup)
    finish(world)


def crash_before_the_journal_shows_a_put(world):
    first_delivery(world)
    interrupted(world, Fault.CRASH_BEFORE, on("replace", ".mefpub-journal"))
    if doubts(finish(world)):
        raise BrokenPromise("needless doubt")


def older_backup_and_then_the_newer(world):
    node = world.nodes[0]
    first_delivery(world)
    older = node.back_up()
    interrupted(world, Fault.CRASH_BEFORE, lambda step: step.name == ".mefpub-journal" and _named(world) == 2)
    newer = node.back_up()
    node.restore(older)
    node.report()
    node.restore(newer)
    finish(world)


def _named(world):
    return len(world.witness.meta_days)


def vanished_mount(world, where=None):
    first_delivery(world)
    interrupted(world, unmount(world), where or on("connect"))
    world.nodes[0].publish()
    world.store.mounted = True
    finish(world)


def mount_vanishes_before_staging(world):
    vanished_mount(world, on_mef("stage"))


def mount_vanishes_before_the_meta_file(world):
    vanished_mount(world, on("stage", "lst_"))


def mount_vanishes_twice(world):
    """The first time leaves a meta file in the mount point, of a name that the target then gets too."""
    mount_vanishes_before_the_meta_file(world)
    interrupted(world, unmount(world), on("connect"))
    world.store.mounted = True
    finish(world)


def mount_vanishes_during_a_rebuild(world):
    interrupted(world, Fault.CRASH_AFTER)
    world.nodes[0].restore({})
    lose_the_journal(world)
    world.time.sleep(LEASE + 2)
    world.nodes[0].publish(at(on("connect"), Fault.CRASH_BEFORE))
    world.nodes[0].report(at(on("read", "lst_"), unmount(world)))
    world.store.mounted = True
    finish(world)


def purge_without_a_ledger_after_a_crash(world):
    interrupted(world, Fault.CRASH_BEFORE)
    world.time.sleep(15 * DAY)
    assert world.nodes[1].purge(ledger=False).error is None
    finish(world)


def same_range_under_another_name(world):
    world.make_mef(like=first_delivery(world))
    finish(world)


def name_taken_just_before_the_commit(world):
    mef = world.make_mef()

    def take_the_name():
        world.store.put(mef.name, b"another program's file")
        world.witness.files = world.store.snapshot()

    result = world.nodes[0].publish(at(on_mef("commit"), take_the_name))
    assert [(finding.kind, finding.file) for finding in result.findings] == [("conflict", mef.name)]
    assert (world.nodes[0].spool / mef.name).read_bytes() == mef.data
