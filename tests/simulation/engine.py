"""The source of the events: it writes MEFs into the spools, or transactions for `stream write`."""

import gzip
import io
import itertools

from faults.world import NOON
from mefpub import write_stream
from samples import mef_name
from stream_rig import ids, lines, named_range, transaction


class Engine:
    def __init__(self, world):
        self._world = world
        self.last_gtc = 0
        self.mefs = []
        self._times = itertools.count(NOON)
        self._next_gtc = 1
        self._stored = {}
        """The GTC up to which `stream write` has acknowledged each tree."""

    @property
    def events(self):
        return ids(range(1, self.last_gtc + 1))

    def make_mef(self, *, like=None, damaged=False):
        """One `like` another has its events, under a later name."""
        low, high = named_range(like) if like else (self._next_gtc, self._next_gtc + 2)
        self._next_gtc += 0 if like else 3
        self.last_gtc = max(self.last_gtc, high)
        self.mefs.append(mef_name(low, high, next(self._times)))
        for spool in dict.fromkeys(node.spool for node in self._world.publishers):
            self.write(spool, self.mefs[-1], damaged=damaged)

    def fail_over(self, dice):
        """Its successor starts some GTCs back, repeats their events, and cuts its first MEF elsewhere."""
        low = max(self._next_gtc - dice.randint(1, 8), 1)
        self._next_gtc = low + dice.randint(2, 7)
        self.make_mef(like=mef_name(low, self._next_gtc - 1))

    def write(self, spool, name, *, damaged=False):
        low, high = named_range(name)
        events = "\n".join(event for gtc in range(low, high + 1) for event in transaction(gtc)["events"])
        data = gzip.compress(f"<events>\n{events}\n</events>\n".encode(), mtime=0)
        (spool / name).write_bytes(data[:-9] if damaged else data)

    def make_transactions(self, count):
        self.last_gtc += count

    def is_behind(self, node):
        return self._stored.get(node.tree, 0) < self.last_gtc

    def feed(self, node):
        """Run in one of the node's processes. What was not acknowledged is sent again."""
        gtcs = range(self._stored.get(node.tree, 0) + 1, self.last_gtc + 1)
        write_stream(node.config, io.BytesIO(lines(gtcs)), clock=self._world.time)
        self._stored[node.tree] = max(gtcs.stop - 1, self._stored.get(node.tree, 0))
