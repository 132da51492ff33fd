"""Time that a test moves, and a disk whose mtimes follow it."""

import os
from dataclasses import replace

from mefpub.backend import Staged, hookimpl
from mefpub.system.clock import Clock
from mefpub_local.backend import LocalBackend


class FakeClock(Clock):
    def __init__(self, now):
        self._now = now
        self._elapsed = 0.0

    def time(self):
        return self._now

    def monotonic(self):
        return self._elapsed

    def sleep(self, seconds):
        self.advance(seconds)

    def advance(self, seconds):
        self._now += seconds
        self._elapsed += seconds

    def set(self, now):
        self._elapsed += max(now - self._now, 0)
        self._now = now


class ClockedDisk:
    """A plugin for `clocked://` URLs: the local backend, stamping files `ahead` of a clock."""

    def __init__(self, clock, ahead=0):
        self.clock = clock
        self.ahead = ahead

    @hookimpl
    def mefpub_backends(self):
        disk = self

        class Clocked(LocalBackend):
            api_version = 1
            name = "clocked"
            schemes = ("clocked",)

            def stage(self, uploads):
                return [
                    self._stamp(each) if isinstance(each, Staged) else each for each in super().stage(uploads)
                ]

            def _stamp(self, staged):
                now = round((disk.clock.time() + disk.ahead) * 1000) * 10**6
                os.utime(self.path(staged.token), ns=(now, now))
                return replace(staged, mtime_ns=now)

        return [Clocked]
