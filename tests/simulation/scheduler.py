"""Runs one thread at a time, in an order that the seed decides, and moves time when all of them wait."""

import math
import threading

from faults.steps import Crash
from faults.world import Time

# Timers fire this late at most, or the service's polls would take most of the CPU.
_SHORTEST_TIMER = 4.0


class Thread:
    """A thread of a simulated process. It gets a real one when its first turn comes."""

    def __init__(self, process, work):
        self.process, self.work = process, work
        self.due, self.until = -math.inf, None
        self.is_idle = self.has_ended = False
        self.turn = None
        """Released to let it go on."""


class Scheduler(Time):
    """The clock of all processes. The thread that makes it directs the history, and is of no process."""

    def __init__(self, dice):
        super().__init__()
        self._dice = dice
        self._directing = threading.current_thread()
        self.errors = []
        """What ended a thread, other than the death of its process."""
        self.current = self._director = Thread(None, None)
        self.current.turn = _taken_lock()
        self._threads = [self.current]

    @property
    def is_idle(self):
        """Nothing runs but services that are between two passes."""
        return all(thread.is_idle for thread in self._threads[1:])

    def owns_caller(self):
        real = threading.current_thread()
        return real is self._directing or real.name == "simulation"

    def is_running(self, process):
        return any(thread.process is process for thread in self._threads)

    def start(self, process, work):
        self._threads.append(Thread(process, work))
        return self._threads[-1]

    def sleep(self, seconds):
        self.block(None, seconds)

    def wait(self, event, seconds):
        self.block(event.is_set, max(seconds, _SHORTEST_TIMER), idle=True)

    def join(self, thread, seconds):
        if thread.turn is None and thread.process is self.current.process and seconds == math.inf:
            # Most heartbeats end before their first turn, and need no real thread.
            self._threads.remove(thread)
            thread.has_ended, thread.turn = True, self.current.turn
            thread.work()
        self.block(lambda: thread.has_ended, seconds)

    def block(self, until, seconds=math.inf, *, idle=False):
        """Let the others run for `seconds`, or until `until()` holds."""
        if not self.owns_caller():
            # A service of an earlier test may still be retrying. It must not take a simulated thread's turn.
            threading.Event().wait(min(seconds, 1.0))
            return
        me = self.current
        if not (until and until()) and not (me.process and me.process.dead):
            me.due, me.until, me.is_idle = self.true + seconds, until, idle
            following = self._next()
            if following is not me:
                self._switch(following)
                me.turn.acquire()
            me.is_idle = False
        if me.process and me.process.dead:
            raise Crash

    def freeze(self):
        """Stop every thread of this process until `paused` is cleared."""
        self.current.process.paused = True
        self.block(None, 0)

    def kill_all(self):
        for thread in self._threads[1:]:
            thread.process.dead = True
        self.block(lambda: len(self._threads) == 1, 0)

    def _next(self):
        while True:
            ready, soonest = [], math.inf
            for thread in self._threads:
                if thread.process:
                    # The kernel frees a dead process's locks at once.
                    if thread.process.dead:
                        return thread
                    if thread.process.paused:
                        continue
                if thread.due <= self.true or (thread.until and thread.until()):
                    ready.append(thread)
                elif thread.due < soonest:
                    soonest = thread.due
            if ready:
                return ready[0] if len(ready) == 1 else self._dice.choice(ready)
            self.true = soonest

    def _switch(self, thread):
        self.current = thread
        if thread.turn is None:
            thread.turn = _taken_lock()
            _Worker.give(lambda: self._run(thread))
        else:
            thread.turn.release()

    def _run(self, thread):
        """Returns the call that passes the turn on."""
        try:
            with thread.process.running():
                if not thread.process.dead:
                    thread.work()
        except BaseException as error:
            if not thread.process.dead:
                self.errors.append(error)
        thread.has_ended = True
        self._threads.remove(thread)
        return lambda: self._switch(self._next())


class _Worker:
    """A real thread that is used again and again, since starting one costs more than most steps."""

    free = []  # noqa: RUF012

    def __init__(self):
        self._work, self._given = None, _taken_lock()
        threading.Thread(target=self._serve, name="simulation", daemon=True).start()

    @classmethod
    def give(cls, work):
        worker = cls.free.pop() if cls.free else cls()
        worker._work = work
        worker._given.release()

    def _serve(self):
        while self._given.acquire():
            pass_on = self._work()
            self.free.append(self)
            pass_on()


def _taken_lock():
    lock = threading.Lock()
    lock.acquire()
    return lock
