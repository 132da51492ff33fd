"""Takes from mefpub all that differs between two runs: threads, time, mtimes, random names and the host."""

import functools
import importlib
import itertools
import logging
import os
import pkgutil
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import mefpub
from faults.steps import Step, as_step, stepping
from mefpub.publish import side_commit
from mefpub.registry.plugins import Registry, installed
from simulation.threads import InlinePool, threading_on, time_on

# No history runs these.
_LEFT_OUT = ("mefpub.cli", "mefpub.testing", "mefpub.__main__")
# Simulated time stays in 2023 and 2024, so a later mtime is the kernel's.
_REAL_MTIMES = 1735689600 * 10**9
_entry_points = functools.cache(lambda find=Registry._entry_points: find(installed()))


@functools.cache
def _uses():
    """Each of mefpub's modules with each name in it that stands for real threads or real time."""
    found = pkgutil.walk_packages(mefpub.__path__, "mefpub.")
    names = [module.name for module in found if not module.name.startswith(_LEFT_OUT)]
    return [
        (module, name, value)
        for module in map(importlib.import_module, names)
        for name, value in vars(module).items()
        if value is threading or value is time or value is ThreadPoolExecutor
    ]


@contextmanager
def replaced(changes):
    """Set each (owner, name, value). `mock.patch` takes too long for thousands of histories."""
    with ExitStack() as stack:
        for owner, name, value in changes:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def simulated_machine(scheduler, folder, seed):
    """Each fsync becomes a step, and costs nothing. Power cuts are `test_power_loss.py`'s."""
    _entry_points()
    simulated = {threading: threading_on(scheduler), time: time_on(scheduler), ThreadPoolExecutor: InlinePool}
    mtimes, connect = _Mtimes(scheduler, str(folder)), sqlite3.connect

    def uname():
        return SimpleNamespace(nodename=scheduler.current.process.node.name)

    changes = [
        *((module, name, simulated[real]) for module, name, real in _uses()),
        (os, "urandom", _within(scheduler, random.Random(seed).randbytes, os.urandom)),
        (os, "uname", _within(scheduler, uname, os.uname)),
        (os, "stat", mtimes.stat),
        (os, "fsync", as_step(Step("disk", "sync", writes=True), mtimes.stamp)),
        # Whoever has SQLite's lock cannot run while another waits for it.
        (sqlite3, "connect", lambda *arguments, **options: connect(*arguments, **options | {"timeout": 0})),
        (side_commit, "_FEWEST_FILES", 1),
        (Registry, "_entry_points", lambda registry: _entry_points()),
    ]
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with replaced(changes), stepping(heartbeat=True):
            yield
    finally:
        logging.disable(disabled)


def _within(scheduler, simulated, real):
    """A thread that an earlier test has left must not draw on the history's dice."""
    return lambda *arguments: (simulated if scheduler.owns_caller() else real)(*arguments)


class _Mtimes:
    """Gives a file that has changed the simulated time, when it is synced or first looked at."""

    def __init__(self, clock, folder):
        self._clock, self._folder, self._stat = clock, folder, os.stat
        self._serials = itertools.count()

    def stamp(self, file):
        now = int(self._clock.time() * 1000) * 10**6 + next(self._serials)
        os.utime(file, ns=(now, now))

    def stat(self, path, **options):
        status = self._stat(path, **options)
        if status.st_mtime_ns < _REAL_MTIMES or not str(path).startswith(self._folder):
            return status
        self.stamp(path)
        return self._stat(path, **options)
