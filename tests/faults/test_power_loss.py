"""A power cut at every write of a pass on local disk, which keeps only what was synced."""

import os
import stat
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import pytest

from faults.memory import File
from faults.real import Disk
from faults.steps import Fault, at
from faults.stories import finish
from faults.witness import BrokenPromise
from faults.world import doubts, world_of
from mefpub.ledger.database import Ledger
from mefpub_local import backend, syscalls


class FragileDisk(Disk):
    """Follows the sync calls, to know which names and which contents have reached the platter."""

    def __init__(self, store):
        super().__init__(store)
        self.folder = store.folder
        self.names, self.contents = {}, {}
        self.ledger = {}
        self._pinned = []

    def remove(self, name):
        # A journal keeps changes in order, so the consumer's own sync also covers the rename before it.
        super().remove(name)
        self.names = self._listing()

    @contextmanager
    def watched(self, node):
        commit = Ledger._commit

        def committed(ledger):
            try:
                commit(ledger)
            finally:
                if ledger._db.execute("PRAGMA synchronous").fetchone()[0] >= 2:
                    self.ledger = node.back_up()

        with (
            patch.object(os, "fsync", self._fsync),
            patch.object(syscalls, "sync_file_system", self._syncfs),
            patch.object(Ledger, "_commit", committed),
        ):
            try:
                yield
            finally:
                for descriptor in self._pinned:
                    os.close(descriptor)

    def cut_power(self, *, names_survive):
        """A directory may reach the disk unasked, ahead of its files' contents, or it may not."""
        names = self._listing() if names_survive else self.names
        files = {name: self.contents.get(inode, File(b"", self.time.true)) for name, inode in names.items()}
        for name in os.listdir(self.folder):
            os.unlink(self.folder / name)
        for name, file in files.items():
            self.store.put(name, file.data, file.mtime)

    def _listing(self):
        # An open file's inode number cannot be given to another.
        descriptors = {name: os.open(self.folder / name, os.O_RDONLY) for name in os.listdir(self.folder)}
        self._pinned += descriptors.values()
        return {name: os.fstat(descriptor).st_ino for name, descriptor in descriptors.items()}

    def _fsync(self, descriptor):
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            self.names = self._listing()
        else:
            self._pinned.append(os.dup(descriptor))
            self.contents[status.st_ino] = File(os.pread(descriptor, status.st_size, 0), self.time.true)

    def _syncfs(self, descriptor):
        self.names = self._listing()
        for name, inode in self.names.items():
            self.contents[inode] = File(self.store.get(name), self.time.true)
        return True


def cut_at_every_write(store, *, drained, names_survive):
    for number in range(100):
        disk = FragileDisk(store)
        with world_of(disk, drained=drained, keep="0s") as world:
            [node] = world.nodes
            with disk.watched(node):
                world.make_mef()
                finish(world)
                world.make_mef()
                world.make_mef()
                cut = at(lambda step: step.writes, Fault.CRASH_AFTER, skip=number)
                if node.publish(cut):
                    return number
                disk.cut_power(names_survive=names_survive)
            node.restore(disk.ledger)
            forget_what_nobody_has(world)
            assert not doubts(finish(world)), "a file is in doubt"
    raise AssertionError("the pass has no end")


def forget_what_nobody_has(world):
    """A file that the cut took back before any consumer had it has not arrived, nor has its line."""
    witness, files = world.witness, world.store.snapshot()
    for name, file in list(witness.files.items()):
        if name not in files:
            witness.taken(name)
            witness.lines.pop(name, None)
            if name in witness.mefs:
                del witness.arrived[witness.mefs[name].gtcs]
        elif files[name].data == file.data:
            witness.files[name] = files[name]
    world.look()


@pytest.mark.parametrize("names_survive", [False, True], ids=["names lost", "names kept"])
@pytest.mark.parametrize("drained", [False, True], ids=["kept", "drained"])
def test_a_power_cut_breaks_no_promise(local_store, drained, names_survive):
    assert cut_at_every_write(local_store, drained=drained, names_survive=names_survive) > 10


def test_nor_does_one_after_a_grouped_sync(local_store):
    with patch.object(backend, "_GROUP", 2):
        assert cut_at_every_write(local_store, drained=True, names_survive=True) > 10


def unsynced_ledger(real=Ledger.__init__):
    def opened(ledger, file):
        real(ledger, file)
        ledger._db.execute("PRAGMA synchronous = OFF")

    return patch.object(Ledger, "__init__", opened)


def unsynced_commit(real=backend.LocalBackend.commit):
    def commit(disk, staged):
        with patch.object(disk, "_sync_folders") if staged[0].name.startswith("mef_") else nullcontext():
            return real(disk, staged)

    return patch.object(backend.LocalBackend, "commit", commit)


@pytest.mark.parametrize(
    ("without", "drained", "names_survive", "broken"),
    [
        (patch.object(syscalls, "sync_paths"), False, True, "overwritten|partial"),
        (unsynced_commit(), False, False, "has not arrived"),
    ],
    ids=["the files' sync", "the folder's sync after a commit"],
)
def test_each_sync_is_needed(local_store, without, drained, names_survive, broken):
    with without, pytest.raises(BrokenPromise, match=broken):
        cut_at_every_write(local_store, drained=drained, names_survive=names_survive)


def test_the_journal_makes_up_for_a_ledger_that_a_power_cut_sets_back(local_store):
    with unsynced_ledger():
        cut_at_every_write(local_store, drained=True, names_survive=True)
