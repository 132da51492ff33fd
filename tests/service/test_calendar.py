"""The service on a clock that the test moves: midnight, idleness, back-off and a month."""

import gc
import os
import sys
import threading
from collections import Counter
from itertools import pairwise

import pytest

from clocks import ClockedDisk
from instances import SteppedClock
from mefpub_local.backend import LocalBackend
from samples import EXAMPLE_ZONE, write_mef
from servers import wait_until

DAY = 86400
MIDNIGHT = 1681542000


@pytest.fixture
def site(start, spool, local_store):
    def site(now, spool_settings=(), ahead=0, **target):
        clock = SteppedClock(now)
        settings = {
            "timezone": EXAMPLE_ZONE,
            "spool": {"path": spool, **dict(spool_settings)},
            "targets": {"t": {"url": f"clocked://{local_store.folder}", **target}},
            "service": {"watch": False},
        }
        service = start(settings, clock=clock, plugins=[ClockedDisk(clock, ahead)])
        clock.follow(service)
        return clock, service

    return site


def add(clock, spool, low):
    draft = write_mef(spool.parent, low, low + 9, time=int(clock.time()), mtime=clock.time())
    return draft.rename(spool / draft.name).name


def test_the_day_closes_at_midnight_though_nothing_arrives(site, spool, local_store):
    write_mef(spool, 1, 10, mtime=MIDNIGHT - 100)
    clock, _ = site(MIDNIGHT - 100, lease="1h")
    clock.pass_time(99)
    assert local_store.names("rep_") == ["rep_1681455600_14Apr2023"]
    clock.pass_time(2)
    assert (local_store.names("rep_"), local_store.names("cmr_")) == ([], ["cmr_1681455600_14Apr2023"])


def test_skew_is_logged_once(site, caplog):
    clock, service = site(MIDNIGHT + 100, ahead=1000)
    for _ in range(5):
        clock.pass_time(30)
    assert service.metrics()["clock_skew_seconds:t"] == 1000
    assert caplog.text.count("max_clock_skew") == 1


def test_an_idle_service_only_keeps_its_lease(start, spool, s3_front, s3_store):
    clock = SteppedClock(MIDNIGHT)
    target = s3_store.settings(max_clock_skew="9999d")
    settings = {"spool": {"path": spool}, "targets": {"t": target}, "service": {"watch": False}}
    write_mef(spool, 1, 10)
    clock.follow(start(settings, clock=clock))
    clock.pass_time(60)
    s3_front.requests.clear()
    for _ in range(12):
        clock.pass_time(10)
    assert Counter(request.operation for request in s3_front.requests) == {"get": 12, "put": 6, "list": 6}


def test_a_dead_target_is_tried_ever_more_rarely(site, spool, local_store, tmp_path, monkeypatch, caplog):
    clock, service = site(MIDNIGHT + 100, retries=0)
    local_store.folder.rename(tmp_path / "unmounted")
    asked, read = set(), LocalBackend.read
    monkeypatch.setattr(LocalBackend, "read", lambda *given: asked.add(clock.monotonic()) or read(*given))
    for low in range(1, 300, 10):
        add(clock, spool, low)
        clock.pass_time(10)
    assert [later - earlier for earlier, later in pairwise(sorted(asked))][-3:] == [60, 60, 60]
    assert [record.levelname for record in caplog.records].count("ERROR") == 1
    (tmp_path / "unmounted").rename(local_store.folder)
    clock.pass_time(60)
    assert service.metrics()["delivered_files:t"] == 30


def test_memory_threads_and_open_files_stay_flat_for_a_month(site, spool, local_store, caplog):
    clock, service = site(MIDNIGHT + 100, {"keep": "1d"})
    caplog.set_level("WARNING", "mefpub.service")
    low, used = 1, {}
    for day in range(31):
        for _ in range(2):
            for _ in range(15):
                add(clock, spool, low)
                low += 10
            clock.pass_time(DAY / 2)
            service.wait_for("last_gtc:t", low - 1)
        if day in (16, 30):
            clock.pass_time(0)
            wait_until(lambda: threads_of("process_request") == 0, "the scrape to end")
            gc.collect()
            used[day] = (sys.getallocatedblocks(), len(os.listdir("/dev/fd")), threads_of(""))
    blocks, descriptors, threads = (later - earlier for earlier, later in zip(*used.values(), strict=True))
    # 420 MEFs went by in between, so keeping two objects for each would show.
    assert blocks < 840 and descriptors <= 0 and threads <= 0, used
    assert len(local_store.names("cmr_")) == 31 and len(local_store.names("mef_")) == 930
    assert min(int(name[:-4].split("_")[3]) for name in local_store.names("lst_")) > clock.time() - 15 * DAY
    assert len(list(spool.glob("mef_*"))) <= 50
    assert [record.message for record in caplog.records if record.levelname != "INFO"] == []


def threads_of(word):
    """The pool that reads MEFs grows to one thread for each core, and is left out."""
    return sum(word in thread.name and "mefpub-scan" not in thread.name for thread in threading.enumerate())
