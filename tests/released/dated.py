"""Runs mefpub at a chosen time, for the release that writes the fixtures and for the code that reads them."""

import os
import time
from dataclasses import replace

from mefpub.backend import Staged
from mefpub_local.backend import LocalBackend

_stage = LocalBackend.stage


def set_time(now, patch=setattr):
    """Stop the clock at a whole second, and date what a local target stages by it."""

    def stage(self, uploads):
        return [stamp(self, each) if isinstance(each, Staged) else each for each in _stage(self, uploads)]

    def stamp(backend, staged):
        os.utime(backend.path(staged.token), (now, now))
        return replace(staged, mtime_ns=now * 10**9)

    patch(time, "time", lambda: float(now))
    patch(LocalBackend, "stage", stage)
