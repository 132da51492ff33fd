"""What mefpub's modules get in place of `threading`, `time` and a thread pool."""

import math
import threading
import time
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace

# `time.sleep` is only for polling a lock, which a paused process may keep for minutes.
_SHORTEST_POLL = 2.0


class Event:
    def __init__(self, scheduler):
        self._scheduler, self._is_set = scheduler, False

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True

    def clear(self):
        self._is_set = False

    def wait(self, timeout=None):
        self._scheduler.wait(self, math.inf if timeout is None else timeout)
        return self._is_set


class Lock:
    def __init__(self, scheduler, *, reentrant=False):
        self._scheduler, self._is_reentrant = scheduler, reentrant
        self._owner, self._depth = None, 0

    def acquire(self, blocking=True, timeout=-1):
        me = self._scheduler.current
        if self._depth and not (self._is_reentrant and self._owner is me):
            if blocking:
                self._scheduler.block(lambda: not self._depth, math.inf if timeout < 0 else timeout)
            if self._depth:
                return False
        self._owner = me
        self._depth += 1
        return True

    def release(self, *exception):
        self._depth -= 1

    __enter__, __exit__ = acquire, release


class Thread:
    def __init__(self, scheduler, *, target, args=(), name="", daemon=False):
        self._scheduler, self._work, self.name = scheduler, partial(target, *args), name
        self._thread = None

    def start(self):
        self._thread = self._scheduler.start(self._scheduler.current.process, self._work)

    def join(self, timeout=None):
        self._scheduler.join(self._thread, math.inf if timeout is None else timeout)

    def is_alive(self):
        return self._thread is not None and not self._thread.has_ended


class InlinePool:
    """For the counting of spool files, which has no steps."""

    def __init__(self, *arguments, **options):
        pass

    def submit(self, work, *arguments):
        future = Future()
        future.set_result(work(*arguments))
        return future

    def shutdown(self, **options):
        pass


def threading_on(scheduler):
    """Whatever else could block is left out, so that its use fails and does not hang."""
    return SimpleNamespace(
        Event=partial(Event, scheduler),
        Lock=partial(Lock, scheduler),
        RLock=partial(Lock, scheduler, reentrant=True),
        Thread=partial(Thread, scheduler),
        get_ident=threading.get_ident,
        local=threading.local,
        TIMEOUT_MAX=threading.TIMEOUT_MAX,
    )


def time_on(scheduler):
    simulated = {
        "time": scheduler.time,
        "time_ns": lambda: int(scheduler.time() * 1e9),
        "monotonic": scheduler.monotonic,
        "sleep": lambda seconds: scheduler.sleep(max(seconds, _SHORTEST_POLL)),
        "thread_time": float,
    }
    return SimpleNamespace(**vars(time) | simulated)
