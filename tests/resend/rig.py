"""A target in memory with a clock that the test moves, and a consumer that counts each arrival."""

import copy
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from faults.cipher import decrypted, standing_in
from faults.paths import announced_by, is_for_consumer, mef_at
from faults.steps import Process, stepping
from faults.world import FAST_FOLDER, LEASE, World
from mefpub import MefpubError, read_history, resend_files
from mefpub.ledger import database


class Site(World):
    """It begins at noon on 14 April 2023, in Los Angeles."""

    def __init__(self, folder, kind, **settings):
        super().__init__(folder, kind, nodes="ab", **settings)
        self.node, self.standby = self.nodes
        self.arrived, self.announced, self._seen = Counter(), Counter(), set()

    def look(self, *, spools=False):
        files = self.store.snapshot()
        present = set(filter(is_for_consumer, files)) - self.store.being_written
        for path in sorted(present - self._seen):
            if name := mef_at(path):
                data = decrypted(files[path].data) if path.endswith(".gpg") else files[path].data
                is_whole = data == self.made[name].data
                assert is_whole or self.settings.upload == "direct"
                self.arrived[name] += is_whole
            else:
                self.announced[mef_at(announced_by(path))] += 1
        self._seen = present
        if self.consuming:
            self.clear()

    def clear(self):
        for path in self._seen:
            self.store.remove(path)
        self._seen = set()

    def deliver(self, count=1, *, then_wait=0):
        names = [self.make_mef().name for _ in range(count)]
        assert self.node.publish().error is None
        self.time.sleep(then_wait)
        return names

    def lose_ledger(self):
        self.node.restore({})
        self.time.sleep(LEASE + 2)

    def lists(self):
        files = (self.store.control or self.store).snapshot().items()
        return {name: file.data for name, file in files if name.startswith(("lst_", "rep_", "cmr_"))}

    def call(self, function, *arguments, node=None, plan=None, **options):
        """As a command: the result or the error, and None after a crash."""
        process = Process(self, function.__name__, plan)
        with self.target(process) as target, process.running():
            try:
                return function((node or self.node).config, target, *arguments, **options)
            except MefpubError as error:
                return error

    def resend(self, *names, **options):
        return self.call(resend_files, names, **{"reason": "ticket 7", "apply": True, **options})

    def history(self, *names, **options):
        return self.call(read_history, names, **options)

    def checkpoint(self):
        go_back, state = super().checkpoint(), copy.deepcopy((self.arrived, self.announced, self._seen))

        def all_back():
            go_back()
            self.arrived, self.announced, self._seen = copy.deepcopy(state)

        return all_back


@contextmanager
def site_of(kind="rename", **settings):
    with (
        tempfile.TemporaryDirectory(dir=FAST_FOLDER) as folder,
        patch.object(database, "RESERVE_BYTES", 0),
        stepping(),
        standing_in(),
    ):
        yield Site(Path(folder), kind, **{"drained": True, **settings})


def states(result):
    return {each.name: each.state for each in result.mefs}
