import os
import time
from concurrent.futures import CancelledError
from contextlib import closing

import pytest

from mefpub import ConfigError, count_events
from mefpub.system.processes import ProcessPool, WorkerError
from servers import wait_until


@pytest.fixture
def pool():
    with closing(ProcessPool(1)) as pool:
        yield pool


def in_child(pool, *call):
    return pool.submit(pool.call, *call).result()


def test_one_process_serves_call_after_call_whatever_they_print_or_raise(pool, tmp_path):
    child = in_child(pool, os.getpid)
    in_child(pool, os.write, 1, b"noise")
    with pytest.raises(ConfigError, match="absent"):
        in_child(pool, count_events, tmp_path / "absent")
    assert in_child(pool, os.getpid) == child != os.getpid()


def test_closing_ends_the_call_under_way_and_cancels_the_next(pool):
    child = in_child(pool, os.getpid)
    running, waiting = (pool.submit(pool.call, time.sleep, 600) for _ in range(2))
    wait_until(running.running, "the call to start")

    pool.close()

    assert isinstance(running.exception(), WorkerError)
    with pytest.raises(CancelledError):
        waiting.result()
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
