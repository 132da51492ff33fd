"""A routine pass leaves alone the finished files of a large spool, and misses nothing for long."""

import os
import shutil
from pathlib import Path

import pytest

from clocks import ClockedDisk
from faults.world import HOUR
from instances import SteppedClock, instances, start  # noqa: F401
from mefpub import make_config
from mefpub.ledger import finished
from mefpub.service import spool_tasks
from mefpub.spool import retention
from resend.rig import site_of
from samples import EXAMPLE_TIME, write_mef


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(finished, "LARGE_SPOOL", 5)
    monkeypatch.setattr(retention, "LARGE_SPOOL", 5)
    with site_of() as site:
        spool = {"path": site.node.spool, "keep": HOUR, "max_disk_use": 100}
        site.node.config = make_config({"spool": spool, "state": site.node.state})
        site.late = site.make_mef()
        (site.node.spool / site.late.name).unlink()
        site.kept = site.deliver(6)
        site.deliver(0)
        yield site


def test_a_late_file_goes_at_once_and_no_finished_one_is_looked_at(site, monkeypatch):
    (site.node.spool / site.late.name).write_bytes(site.late.data)
    os.utime(site.node.spool / site.late.name, (1, 1))
    looked_at, stat = set(), os.stat
    monkeypatch.setattr(os, "stat", lambda path, **more: looked_at.add(Path(path).name) or stat(path, **more))

    assert site.node.publish().published == 1
    assert looked_at & site.made.keys() == {site.late.name}


def test_a_changed_file_is_found_after_the_next_reconcile_and_stays_a_finding(site):
    (site.node.spool / site.kept[0]).write_bytes(b"other")
    site.time.sleep(site.settings.reconcile_every)
    site.deliver(0)

    for _ in range(2):
        assert [(each.kind, each.file) for each in site.node.publish().findings] == [
            ("conflict", site.kept[0])
        ]


def test_a_list_that_was_cut_short_is_not_used(site):
    [file] = site.node.state.glob("*.finished")
    file.write_bytes(file.read_bytes()[:-4])
    (site.node.spool / site.kept[0]).write_bytes(b"other")

    assert [each.kind for each in site.node.publish().findings] == ["conflict"]


def test_keep_waits_no_longer_than_a_quarter_of_an_hour(site):
    site.time.sleep(HOUR - 60)
    site.deliver(0, then_wait=120)
    site.deliver(0, then_wait=780)
    assert len(os.listdir(site.node.spool)) == 6

    site.deliver(0)
    assert os.listdir(site.node.spool) == []


def test_keep_does_not_wait_on_a_disk_that_is_filling(site, monkeypatch):
    site.time.sleep(HOUR - 60)
    site.deliver(0, then_wait=120)
    spool = {"path": site.node.spool, "keep": HOUR, "max_disk_use": 50}
    site.node.config = make_config({"spool": spool, "state": site.node.state})
    usage = shutil.disk_usage(site.folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(used=6 * 10**9, free=4 * 10**9))

    site.deliver(0)

    assert os.listdir(site.node.spool) == []


def test_the_rescan_looks_at_finished_files_once_in_reconcile_every(
    start,  # noqa: F811
    spool,
    local_store,
    monkeypatch,
    caplog,
):
    monkeypatch.setattr(spool_tasks, "LARGE_SPOOL", 5)
    paths = [write_mef(spool, low, low + 9, mtime=EXAMPLE_TIME) for low in range(1, 60, 10)]
    clock = SteppedClock(EXAMPLE_TIME + 60)
    settings = {
        "spool": {"path": spool},
        "targets": {"t": {"url": f"clocked://{local_store.folder}"}},
        "service": {"watch": False},
    }
    clock.follow(start(settings, clock=clock, plugins=[ClockedDisk(clock)]))
    for _ in range(2):
        clock.pass_time(100)
    paths[0].write_bytes(b"other")

    clock.pass_time(100)
    assert "a different file" not in caplog.text
    clock.pass_time(900)
    clock.pass_time(0)
    assert "a different file" in caplog.text
