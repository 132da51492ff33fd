"""`mefpub run` on a clock that another process moves ahead. The first argument is the clock's file."""

import mmap
import sys
import time
from functools import partial

from clocks import ClockedDisk
from mefpub.cli.main import main
from mefpub.service import run
from mefpub.spool import notifier
from mefpub.system.clock import Clock

_LOOK_AGAIN = 0.2


class SharedClock(Clock):
    """It runs like the real one, but ahead of it by the seconds in a file."""

    def __init__(self, path):
        with open(path, "a+b") as file:
            file.truncate(8)
            self._ahead = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")

    def advance(self, seconds):
        self._ahead[0] += seconds

    def time(self):
        return time.time() + self._ahead[0]

    def monotonic(self):
        return time.monotonic() + self._ahead[0]

    def wait(self, event, seconds):
        event.wait(min(seconds, _LOOK_AGAIN))


if __name__ == "__main__":
    clock = SharedClock(sys.argv.pop(1))
    run.run_service = partial(run.run_service, clock=clock, plugins=[ClockedDisk(clock)])
    # Its wait for more of a burst would take longer than the cycle's work.
    notifier._QUIET_MS = 1
    main()
