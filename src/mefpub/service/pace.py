"""Keeps an audit's parsing from slowing the deliveries."""

import threading
import time

# A thread that waits for the GIL gets it only after 5 ms, and a delivery waits for it after each
# system call. So the GIL has to be free most of the time, however many targets are audited.
_WORK, _REST_FACTOR = 0.005, 3
_LONGEST_REST = 0.2
_RESTING = threading.Lock()


class StoppedError(Exception):
    """The service is stopping."""


class Pace:
    """For one job in one thread. It goes by processor time, so a job that mostly waits never rests."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._rested = time.thread_time()

    def pause(self) -> None:
        if (worked := time.thread_time() - self._rested) < _WORK:
            return
        with _RESTING:
            if self._stop.wait(min(worked * _REST_FACTOR, _LONGEST_REST)):
                raise StoppedError
        self._rested = time.thread_time()
