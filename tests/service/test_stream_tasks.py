"""The service with a `stream_events` tree, alone and as one of two instances with their own state."""

import json
import os

from pods import billed, pod, transact
from samples import write_config
from servers import wait_until


def test_transactions_are_filled_archived_generated_published_and_expired(start, tmp_path, local_store):
    settings, other = pod(tmp_path, "a", [local_store]), pod(tmp_path, "b", [])
    (archive := tmp_path / "archive").mkdir()
    transact(other, range(1, 61))
    transact(settings, [*range(1, 15), *range(18, 41)])
    settings["stream"] |= {
        "archive": str(archive),
        "fill_from": [str(other["stream"]["path"])],
        "retention": "1h",
    }
    service = start(settings)
    service.wait_for("delivered_events:t0", 40)
    transact(settings, range(41, 81))
    service.wait_for("delivered_events:t0", 80)
    assert billed(local_store) == list(range(1, 81))
    wait_until(lambda: not list(settings["stream"]["path"].glob("rdy_*")), "the archive")
    assert service.health()["failing"] == {}
    service.stop()
    files = list(archive.glob("sef_*/sef_*"))
    for file in files:
        os.utime(file, (1, 1))
    start(settings)
    wait_until(lambda: files and not any(file.exists() for file in files), "expiry")


def test_two_pods_take_turns_and_bill_each_event_once(start, tmp_path, local_store):
    stores = [local_store, type(local_store)(tmp_path / "second")]
    a, b = pod(tmp_path, "a", stores, max_events=7), pod(tmp_path, "b", stores, max_events=11)
    active, standby, last = (start(a), a), b, 0
    active[0].wait_for_role("active")
    for _ in range(3):
        waiting = start(standby)
        waiting.wait_for_role("standby")
        before = sorted(standby["spool"]["path"].glob("mef_*"))
        for settings in (a, b):
            transact(settings, range(last + 1, last + 26))
        last += 25
        for name in ("t0", "t1"):
            active[0].wait_for(f"last_gtc:{name}", last)
        assert sorted(standby["spool"]["path"].glob("mef_*")) == before
        assert waiting.metrics()["active"] == 0 and "backlog_files:t0" not in waiting.metrics()
        active[0].stop()
        waiting.wait_for_role("active")
        active, standby = (waiting, standby), active[1]
    transact(active[1], [last + 1])
    for name in ("t0", "t1"):
        active[0].wait_for(f"last_gtc:{name}", last + 1)
    assert active[0].metrics()["held_files:t0"] == 0
    assert billed(stores[0]) == billed(stores[1]) == list(range(1, last + 2))


def test_pods_that_each_got_one_lease_do_not_wait_for_each_other(start, tmp_path, local_store):
    late = type(local_store)(tmp_path / "late")
    a, b = pod(tmp_path, "a", [late, local_store]), pod(tmp_path, "b", [late, local_store])
    # Each reaches one target at first, by a link that only it uses.
    for settings, name in ((a, "t0"), (b, "t1")):
        link = settings["stream"]["path"].with_name("link")
        settings["targets"][name]["url"] = str(link)
    first, second = start(a), start(b)
    first.wait_for_role("active"), second.wait_for_role("active")
    (tmp_path / "a" / "link").symlink_to(late.folder)
    (tmp_path / "b" / "link").symlink_to(local_store.folder)
    for settings in (a, b):
        settings["stream"]["path"].mkdir()
    first.wait_for_role("standby")
    wait_until(lambda: second.metrics().get("target_failing:t1") == 0, "the second lease")
    transact(b, range(1, 11))
    second.wait_for("last_gtc:t1", 10)


def test_an_instance_that_reaches_no_target_generates_nothing(start, tmp_path, local_store):
    settings = pod(tmp_path, "a", [local_store])
    transact(settings, range(1, 11))
    local_store.folder.rmdir()
    service = start(settings)
    service.wait_for_role("cut off")
    assert list(settings["spool"]["path"].glob("mef_*")) == []
    local_store.folder.mkdir()
    service.wait_for("last_gtc:t0", 10)
    local_store.folder.rename(tmp_path / "unmounted")
    service.wait_for("target_failing:t0", 1)
    transact(settings, range(11, 21))
    service.wait_for("backlog_files:t0", 1)


def test_an_operators_command_causes_no_failover(start, cli, tmp_path, local_store):
    a, b = pod(tmp_path, "a", [local_store]), pod(tmp_path, "b", [local_store])
    # The active one would come back by itself only in 20 minutes, and the standby looks twice a second.
    a["targets"]["t0"]["lease"], b["targets"]["t0"]["lease"] = "1h", "3s"
    start(a).wait_for_role("active")
    start(b).wait_for_role("standby")
    write_config(tmp_path / "mefpub.toml", a)

    def lease():
        return json.loads(local_store.get(".mefpub-lease"))

    ledger = lease()["ledger"]["id"]
    for _ in range(3):
        assert cli("report").code == 0
        wait_until(lambda: lease()["holder"], "an owner")
        assert lease()["ledger"]["id"] == ledger
