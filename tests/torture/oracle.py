"""What the engine wrote, held against what the consumer got and what the reports say."""

import os
import time
from collections import Counter

from botocore.exceptions import BotoCoreError
from urllib3.exceptions import ProtocolError

from samples import line, write_mef
from torture.consumer import events_in


class Oracle:
    def __init__(self, spool, store, lists, consumer):
        """`lists` has the reports: the `store`, or its control place."""
        self.spool, self.store, self.lists, self.consumer = spool, store, lists, consumer
        self.made = {}
        self._lines = []
        self._next_look = 0.0

    def write_mefs(self, count):
        """Each is renamed into the spool, as an engine should."""
        paths = []
        for _ in range(count):
            low = 10 * len(self.made) + 1
            paths.append(write_mef(self.spool.parent, low, low + 9))
            self.made[paths[-1].name] = paths[-1].read_bytes()
            self._lines.append(line(low, low + 9))
        for path in paths:
            path.rename(self.spool / path.name)

    def awaited(self):
        return sorted(self.made.keys() - self.consumer.names)

    def reported(self, attempts=5):
        try:
            with self.consumer.lock:
                names = [name for name in self.lists.all_names() if name.startswith(("cmr_", "rep_"))]
                return b"".join(map(self.lists.get, names)).splitlines(keepends=True)
        except (ProtocolError, BotoCoreError):
            # rclone's S3 gateway rewrites a report in place, under its readers.
            if attempts == 1:
                raise
            return self.reported(attempts - 1)

    def is_all_delivered(self, *, unhurried):
        """`unhurried` spares the server, for a caller that keeps asking."""
        if self.awaited() or (unhurried and time.monotonic() < self._next_look):
            return False
        self._next_look = time.monotonic() + 0.2
        try:
            return set(self._lines) <= set(self.reported())
        except FileNotFoundError:
            return False

    def harm(self):
        """The number of events lost and doubled, and of MEFs that were not whole."""
        taken = list(self.consumer.taken)
        wanted = Counter(event for content in self.made.values() for event in events_in(content))
        got = Counter(event for _, content in taken for event in events_in(content))
        partial = sum(content != self.made.get(name) for name, content in taken)
        partial += len(self.consumer.rejected)
        # What is still in the spool and in no report is late, and not lost.
        listed = {each.rstrip().rpartition(b",")[2].decode() for each in self.reported()}
        late = Counter(
            event
            for name in self.made.keys() - listed
            if (self.spool / name).exists()
            for event in events_in(self.made[name])
        )
        return Counter(lost=(wanted - got - late).total(), doubled=(got - wanted).total(), partial=partial)

    def done_files(self):
        """How many showed, how many reported MEFs have had none, and how many showed again."""
        announced = self.consumer.announced
        listed = {each.rstrip().rpartition(b",")[2].decode() for each in self.reported()}
        counts = {"done": len(announced), "no done": len(listed - announced.keys())}
        return Counter(counts | {"done twice": sum(times > 1 for times in announced.values())})

    def check_so_far(self):
        assert self.consumer.error is None, f"the consumer failed: {self.consumer.error!r}"
        taken = list(self.consumer.taken)
        partial = [(name, len(content)) for name, content in taken if content != self.made.get(name)]
        assert not partial, f"the consumer got partial MEFs, with these sizes: {partial}"
        twice = [name for name, times in Counter(name for name, _ in taken).items() if times > 1]
        assert not twice, f"the consumer got these twice: {twice}"
        if removed := set(self.awaited()) - set(os.listdir(self.spool)):
            self.consumer.drain()
            removed -= self.consumer.names
            assert not removed, f"removed from the spool, and not at the consumer: {sorted(removed)}"

    def reported_in_error(self):
        lines = self.reported()
        self.consumer.drain()
        return [name for name in self.awaited() if any(name.encode() in each for each in lines)]

    def check_reported_arrived(self):
        false = self.reported_in_error()
        assert not false, f"reported, and not at the consumer: {false}"

    def check_end(self, *, keep):
        self.consumer.drain()
        self.check_so_far()
        assert sorted(self.consumer.taken) == sorted(self.made.items()), f"never arrived: {self.awaited()}"
        reported, wanted = Counter(self.reported()), Counter(self._lines)
        assert reported == wanted, (
            f"reports lack {list(wanted - reported)}, and add {list(reported - wanted)}"
        )
        staged = [name for name in self.store.all_names() if name.startswith(".mefpub-stage-mef")]
        assert not staged, f"staged files are left: {staged}"
        left = sorted(os.listdir(self.spool))
        assert left == [".mefpub", *([] if keep else sorted(self.made))], f"the spool has {left}"
