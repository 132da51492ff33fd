"""Short histories of targets with done files, folders, encryption or direct uploads."""

from unittest.mock import patch

from faults.lying import FullDisk
from faults.memory import MemoryBackend, MemoryStore
from faults.paths import announced_by, mef_at
from faults.steps import Fault, at
from faults.stories import (
    finish,
    first_delivery,
    interrupted,
    lose_the_journal,
    on,
    on_mef,
    standby_takes_over,
)
from faults.witness import BrokenPromise
from faults.world import LEASE, doubts
from mefpub.backend import PermanentError

TOGETHER = {"folders": "dt=%Y-%m-%d", "done_file": "{name}.done", "encrypt_to": ("partner.asc",)}


def on_done(action):
    return lambda step: step.is_on_done(action)


def require_once(world):
    if max(world.witness.announced.values()) > 1:
        raise BrokenPromise("twice: a done file")


def lose_ledger_and_journal(world):
    world.nodes[0].restore({})
    lose_the_journal(world)
    world.time.sleep(LEASE + 2)


def crash_before_the_done_file(world):
    interrupted(world, Fault.CRASH_BEFORE, on_done("commit"))
    finish(world)


def crash_after_the_done_file(world):
    interrupted(world, Fault.CRASH_AFTER, on_done("commit"))
    finish(world)
    require_once(world)


def consumer_takes_the_done_file_first(world):
    world.consuming = False
    interrupted(world, Fault.CRASH_AFTER, on_done("commit"))
    world.take(*filter(announced_by, world.witness.files))
    finish(world)
    require_once(world)


def failover_before_the_done_file(world):
    interrupted(world, Fault.CRASH_BEFORE, on_done("commit"))
    standby_takes_over(world)()


def failover_after_the_done_file(world):
    interrupted(world, Fault.CRASH_AFTER, on_done("commit"))
    standby_takes_over(world)()
    require_once(world)


def all_is_lost_before_the_done_file(world):
    world.consuming = False
    interrupted(world, Fault.CRASH_BEFORE, on_done("commit"))
    lose_ledger_and_journal(world)
    finish(world)


def report_without_a_ledger_before_the_done_file(world):
    """The consumer takes the MEF just after the listing has shown it."""
    world.consuming = False
    interrupted(world, Fault.CRASH_BEFORE, on_done("commit"))
    world.time.sleep(LEASE + 2)
    assert world.nodes[1].report(at(on_mef("stat"), world.consume), ledger=False).error is None
    finish(world)


def late_put_of_a_mef_in_doubt(world):
    world.consuming = False
    interrupted(world, Fault.LATE)
    world.deliver_late()
    assert world.nodes[0].report().error is None
    finish(world)


def standby_resolves_a_doubt(world):
    """The MEF has gone, so that only the journal has the checksum of its ciphertext."""
    interrupted(world, Fault.LOST_REPLY)
    standby_takes_over(world)()


def standby_resolves_a_doubt_without_the_file(world):
    world.change_settings(encrypt_to=())
    mef = interrupted(world, Fault.LOST_REPLY)
    (world.nodes[1].spool / mef.name).unlink()
    world.time.sleep(LEASE + 2)
    assert world.nodes[1].decide(delivered=[mef.name]).error is None
    assert world.witness.announced


def store_refuses_one_copy_for_good(world):
    commit, refused = MemoryBackend._commit, []

    def refuse(backend, file):
        if announced_by(file.name) and refused in ([], [file.token]):
            refused[:] = [file.token]
            raise PermanentError("400 InvalidPart")
        return commit(backend, file)

    with patch.object(MemoryBackend, "_commit", refuse):
        first_delivery(world)
    assert not world.store.leftovers()


def mefs_fill_the_disk(world):
    store = world.store
    store.backend_class, store.capacity, store.parts, store.count = FullDisk, 17, {}, world.note
    for _ in range(6):
        world.make_mef()
    finish(world)


def done_file_is_set_after_a_crash(world):
    world.change_settings(done_file=None)
    interrupted(world, Fault.CRASH_BEFORE)
    world.change_settings(done_file="{name}.done")
    finish(world)


def folders_change_after_a_crash(world):
    """Only the lease tells the standby where to look."""
    world.consuming = False
    interrupted(world, Fault.CRASH_AFTER)
    world.change_settings(folders="%Y")
    standby_takes_over(world)()


def consumer_removes_the_folder(world):
    interrupted(world, world.store.remove_empty_folders)
    if doubts(finish(world)):
        raise BrokenPromise("needless doubt")


def cut_off(world):
    world.change_settings(upload="direct")
    world.consuming = False
    return interrupted(world, Fault.CRASH_BEFORE, on_mef("finish"))


def cut_off_and_all_is_lost(world):
    cut_off(world)
    lose_ledger_and_journal(world)
    assert world.nodes[1].report(ledger=False).error is None
    result = world.nodes[0].publish()
    world.consume()
    world.nodes[0].answer_doubts(result)
    finish(world)


def cut_off_and_resent_by_the_standby(world):
    cut_off(world)
    world.nodes[0].publish()
    standby_takes_over(world)()


def cut_off_and_taken_as_delivered(world):
    mef = cut_off(world)
    world.nodes[0].publish()
    world.nodes[0].decide(delivered=[mef.name])
    finish(world)


def cut_off_done_file(world):
    world.change_settings(upload="direct")
    world.waits = True
    interrupted(world, Fault.CRASH_BEFORE, on_done("finish"))
    finish(world)


def cut_off_done_file_on_a_drop_box(world):
    """The name is taken, and nothing shows that it is by a part."""
    store = world.store
    store.control, store.denies_looks, world.consuming = MemoryStore("rename", world.time), True, False
    world.change_settings(upload="direct")
    interrupted(world, Fault.CRASH_BEFORE, on_done("finish"))
    assert "--delivered" in str(world.nodes[0].publish().error)
    world.consume()
    finish(world)


def standby_without_keys(world):
    first_delivery(world)
    world.make_mef()
    with_keys = world.settings
    world.settings = type(with_keys)(**vars(with_keys) | {"encrypt_to": ()})
    world.nodes[1].publish()
    world.settings = with_keys
    finish(world)


def two_ciphertexts_of_one_mef(world):
    """A late put wins the name, and the operator accepts it. The done file must be for those bytes."""
    mef = world.make_mef()
    late, crash = at(on_mef("commit"), Fault.LATE), at(on("connect"), Fault.CRASH_BEFORE, skip=1)
    world.nodes[0].publish(lambda step: late(step) or crash(step))
    world.time.sleep(LEASE + 2)
    result = world.nodes[1].publish(at(on_mef("commit"), world.deliver_late))
    assert [finding.kind for finding in result.findings] == ["conflict"]
    assert world.nodes[1].decide(delivered=[mef.name]).error is None
    world.require_complete()


def other_content_in_the_standbys_spool(world):
    """The checksum that was read back for the done file says nothing of the spool's file."""
    mef = interrupted(world, Fault.CRASH_BEFORE, on_done("commit"))
    other = world.nodes[1].spool / mef.name
    other.write_bytes(mef.data[:4] + b"else" + mef.data[8:])
    world.time.sleep(LEASE + 2)
    for _ in range(2):
        assert world.nodes[1].publish().error is None
    assert any(map(mef_at, world.witness.files)) and not world.witness.owed
    if not other.exists():
        raise BrokenPromise("lost: the only copy of other content was removed")
