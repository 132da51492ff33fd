"""The service on real time: new files, failures, signals and a standby."""

import gc
import json
import os
import re
import signal
import socket
import time
import weakref

import pytest

from instances import SteppedClock
from mefpub.backend import PermanentError, hookimpl
from mefpub_local.backend import LocalBackend
from samples import mef_bytes, mef_name, write_config, write_mef
from servers import free_port, wait_until


def reported(store):
    try:
        reports = [store.get(name) for name in store.names() if name[:4] in ("rep_", "cmr_")]
    except FileNotFoundError:
        return []
    return [row.split(",")[3] for report in reports for row in report.decode().splitlines()]


def drop(spool, low, high, **more):
    """Put a MEF into the spool by a rename, as a writer should."""
    draft = write_mef(spool.parent, low, high, **more)
    return draft.rename(spool / draft.name).name


def arrives(store, name):
    wait_until(lambda: name in reported(store), f"{name} in the report", 30)


def owner(store):
    return json.loads(store.get(".mefpub-lease"))["holder"]


def site(spool, store, service=(), **target):
    """Rescans are off, so that they cannot stand in for what a test is about."""
    service = {"rescan": "1d", **dict(service)}
    return {"spool": {"path": spool}, "targets": {"t": store.settings(**target)}, "service": service}


class Flaky:
    """A plugin for `flaky://` URLs: the local backend, whose `stage` goes through `fail`."""

    def __init__(self):
        self.fail = lambda upload: None
        self.findings = []

    @hookimpl
    def mefpub_finding(self, finding):
        self.findings.append(finding)

    @hookimpl
    def mefpub_backends(self):
        plugin = self

        class Backend(LocalBackend):
            name = "flaky"
            schemes = ("flaky",)

            def stage(self, uploads):
                stage = super().stage
                return [plugin.fail(upload) or stage([upload])[0] for upload in uploads]

        return [Backend]


@pytest.fixture
def flaky(local_store):
    local_store.url = f"flaky://{local_store.folder}"
    return Flaky()


def test_old_and_new_files_are_published_and_the_lease_is_released(start, spool, store, caplog):
    first = drop(spool, 1, 10)
    service = start(site(spool, store))
    arrives(store, first)
    arrives(store, second := drop(spool, 11, 20))
    service.wait_for("backlog_files:t", 0)
    assert service.metrics()["delivered_events:t"] == 6 and owner(store)
    assert service.stop().unfinished == ()
    assert store.names("mef_") == sorted([first, second]) and reported(store) == [first, second]
    assert owner(store) is None
    assert [
        record.message
        for record in caplog.records
        if record.name.startswith("mefpub") and record.levelno > 20
    ] == []


@pytest.mark.parametrize("how", ["turned off", "silent", "refused"])
def test_it_polls_where_notifications_do_not_work(start, spool, local_store, monkeypatch, how):
    def watch(*paths, stop_event, **more):
        assert how != "turned off"
        if how == "refused":
            raise OSError("OS file watch limit reached")
        while not stop_event.wait(0.02):
            yield set()

    monkeypatch.setattr("watchfiles.watch", watch)
    service = start(site(spool, local_store, {"watch": how != "turned off", "poll": "20ms"}))
    for low in (1, 11, 21):
        arrives(local_store, drop(spool, low, low + 9))
    assert service.health()["failing"] == {}


def test_a_new_file_costs_no_listing_of_the_spool(start, spool, local_store, monkeypatch):
    service = start(site(spool, local_store))
    for low in (1, 11):
        arrives(local_store, drop(spool, low, low + 9))
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(str(path)) or scandir(path))

    def is_free():
        low = len(reported(local_store)) * 10 + 1
        listings.clear()
        for each in range(low, low + 50, 10):
            arrives(local_store, drop(spool, each, each + 9))
            service.wait_for("backlog_files:t", 0)
        return str(spool) not in listings

    # The listings at the start may still be under way.
    wait_until(is_free, "five files without a listing", 20)


def test_a_spool_that_is_replaced_is_watched_again(start, spool, local_store, tmp_path):
    start({**site(spool, local_store), "state": tmp_path / "state"})
    arrives(local_store, drop(spool, 1, 10))
    spool.rename(tmp_path / "old")
    spool.mkdir()
    for low in (11, 21):
        arrives(local_store, drop(spool, low, low + 9))


def test_a_file_goes_out_when_the_delay_is_over(start, spool, local_store):
    settings = site(spool, local_store, lease="1h")
    service = start({**settings, "spool": {"path": spool, "delay": "1h"}})
    service.wait_for_role("active")
    due = time.time() + 0.7
    young, ripe = drop(spool, 11, 20), drop(spool, 1, 10, mtime=due - 3600)
    arrives(local_store, ripe)
    assert local_store.mtime(ripe) >= due - 0.02 and young not in local_store.names()


def test_a_file_that_is_written_in_place_raises_no_alarm(start, spool, local_store, flaky):
    service = start(site(spool, local_store), plugins=[flaky])
    data = mef_bytes(50)
    with (spool / mef_name(1, 10)).open("wb", buffering=0) as file:
        file.write(data[:40])
        os.utime(file.fileno(), (time.time(),) * 2)
        service.wait_for("damaged_files:t", 1)
        file.write(data[40:])
    arrives(local_store, mef_name(1, 10))
    assert local_store.get(mef_name(1, 10)) == data and flaky.findings == []


def test_a_misnamed_file_counts_until_it_is_removed(start, spool, local_store):
    service = start(site(spool, local_store))
    (misnamed := spool / "mef_wrong.xml.gz").touch()
    service.wait_for("damaged_files:t", 1)
    misnamed.unlink()
    service.wait_for("damaged_files:t", 0)


def test_a_finding_is_logged_once_however_many_passes_see_it(start, spool, local_store, flaky, caplog):
    (damaged := spool / mef_name(11, 20)).write_bytes(b"\x1f\x8b not gzip")
    os.utime(damaged, (1, 1))
    drop(spool, 1, 10), drop(spool, 21, 30)
    service = start(site(spool, local_store, {"rescan": "20ms", "audit_every": "50ms"}), plugins=[flaky])
    service.wait_for("audit_gaps:t", 1)
    for low in range(31, 90, 10):
        arrives(local_store, drop(spool, low, low + 9))
    service.stop()
    assert sorted(finding.kind for finding in flaky.findings) == ["damaged", "gap"]
    assert sum(damaged.name in record.message for record in caplog.records) == 1


def test_a_dead_target_delays_no_other_and_catches_up(start, spool, local_store, sftp_store, caplog):
    settings = site(spool, local_store)
    settings["targets"]["far"] = sftp_store.settings(retries=0)
    service = start(settings)
    arrives(sftp_store, drop(spool, 1, 10))
    sftp_store.server.fail("open", "hang up", times=10**6)
    names = [drop(spool, low, low + 9) for low in (11, 21)]
    arrives(local_store, names[1])
    service.wait_for("task_failing:publish far", 1)
    assert service.metrics()["backlog_files:far"] == 2
    assert service.get("/healthz")[0] == 200 and list(service.health()["failing"]) == ["publish far"]
    sftp_store.server.mend()
    service.wait_for("backlog_files:far", 0)
    service.wait_for("task_failing:publish far", 0)
    assert reported(sftp_store) == reported(local_store)
    assert "publish far: works again" in caplog.text


def test_a_refused_file_delays_no_other(start, spool, local_store, flaky):
    refused = drop(spool, 1, 10)
    flaky.fail = lambda upload: PermanentError("not this one") if upload.name == refused else None
    service = start(site(spool, local_store), plugins=[flaky])
    for low in (11, 21):
        arrives(local_store, drop(spool, low, low + 9))
    assert service.metrics()["target_failing:t"] == 1
    assert "not this one" in service.health()["failing"]["publish t"]
    flaky.fail = lambda upload: None
    arrives(local_store, refused)
    service.wait_for("target_failing:t", 0)


def test_an_unexpected_exception_ends_no_thread(start, spool, local_store, flaky, caplog):
    def crash(upload):
        raise SystemExit("password=hunter2")

    flaky.fail = crash
    clock = SteppedClock(time.time())
    service = start(site(spool, local_store, {"watch": False}), clock=clock, plugins=[flaky])
    wait_until(lambda: service.health()["failing"], "the first crash")
    clock.follow(service)
    for seconds in (1, 2):
        assert service.get("/healthz")[0] == 200
        clock.pass_time(seconds)
    assert service.get("/healthz")[0] == 503
    flaky.fail = lambda upload: None
    name = drop(spool, 1, 10)
    clock.pass_time(4)
    assert reported(local_store) == [name] and service.get("/healthz")[0] == 200
    assert caplog.text.count("unexpected SystemExit at test_run.py") == 1 and "hunter2" not in caplog.text


def test_other_commands_take_their_turn(start, spool, local_store, cli, tmp_path):
    service = start(site(spool, local_store))
    write_config(tmp_path / "mefpub.toml", service.settings)
    arrives(local_store, drop(spool, 1, 10))
    service.wait_for("backlog_files:t", 0)
    assert [cli(command).code for command in ("status", "report", "audit", "publish")] == [0, 0, 0, 4]
    arrives(local_store, drop(spool, 11, 20))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "nothing to run"),
        ({"targets": {"t": {"url": "."}}}, "no spool"),
        ({"spool": {"path": "nowhere"}, "targets": {"t": {"url": "."}}}, "does not exist"),
        ({"service": {"listen": "9464"}}, "127.0.0.1:9464"),
    ],
)
def test_wrong_settings_exit_2(cli, tmp_path, settings, words):
    write_config(tmp_path / "mefpub.toml", settings)
    outcome = cli("run")
    assert outcome.code == 2 and words in outcome.err


def test_a_taken_port_exits_2_and_a_dry_run_starts_nothing(cli, tmp_path, spool, local_store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = {"listen": f"127.0.0.1:{taken.getsockname()[1]}"}
        write_config(tmp_path / "mefpub.toml", site(spool, local_store, listen))
        assert "would publish t" in cli("run", "--dry-run").out and os.listdir(spool) == []
        outcome = cli("run")
    assert outcome.code == 2 and "cannot listen" in outcome.err and local_store.all_names() == []


def test_a_standby_on_the_same_state_takes_over_the_work_and_the_port(launch, spool, local_store):
    settings = site(spool, local_store, {"listen": f"127.0.0.1:{free_port()}"}, drained=True)
    first = launch(settings)
    arrives(local_store, name := drop(spool, 1, 10))
    local_store.remove(name)
    second, third = launch(settings, "--log-format", "json", "--json"), launch(settings)
    second.wait_for_log("standby"), third.wait_for_log("standby")
    assert third.end(signal.SIGINT) == 0
    first.end(signal.SIGKILL)
    arrives(local_store, name := drop(spool, 11, 20))
    second.wait_for("last_gtc:t", 20)
    second.wait_for_log("published")
    assert second.end(signal.SIGTERM) == 0
    assert local_store.names("mef_") == [name] and owner(local_store) is None
    assert re.match(r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00 info: started", first.log.read_text())
    lines = [json.loads(line) for line in second.log.read_text().splitlines()]
    [published] = [line for line in lines if line["event"] == "published"]
    assert (published["target"], published["files"], published["events"]) == ("t", 1, 3)
    assert json.loads(second.out)["unfinished"] == []


def test_sigterm_ends_it_during_a_back_off(launch, spool, local_store):
    settings = site(spool, local_store)
    settings["targets"]["gone"] = {"url": str(spool.parent / "nowhere")}
    service = launch(settings)
    service.wait_for_log("does not exist")
    arrives(local_store, drop(spool, 1, 10))
    assert service.end(signal.SIGTERM) == 0
    assert service.log.read_text().endswith("info: stopped\n") and owner(local_store) is None


def test_sigterm_ends_it_whichever_thread_the_kernel_gives_it_to(launch, spool, local_store):
    service = launch(site(spool, local_store))
    arrives(local_store, drop(spool, 1, 10))
    threads = sorted(map(int, os.listdir(f"/proc/{service.process.pid}/task")))
    os.kill(next(each for each in threads if each != service.process.pid), signal.SIGTERM)
    assert service.process.wait(30) == 0


def test_sigterm_ends_it_while_a_server_hangs(launch, spool, local_store, sftp_store):
    sftp_store.server.quirks.stall = "banner"
    settings = site(spool, local_store)
    settings["targets"]["far"] = sftp_store.settings(timeout="1h")
    service = launch(settings)
    arrives(local_store, drop(spool, 1, 10))
    wait_until(lambda: sftp_store.server.connections, "a connection")
    assert service.end(signal.SIGTERM) == 0
    assert "without waiting for: publish far" in service.log.read_text() and owner(local_store) is None


@pytest.mark.parametrize("hangs_at", ["banner", "open", "write", "rename"])
def test_a_server_that_hangs_shows_before_its_retries_are_over(start, spool, sftp_store, caplog, hangs_at):
    server = sftp_store.server
    if hangs_at == "banner":
        server.quirks.stall = "banner"
    else:
        server.fail(hangs_at, "stall", path="mef_" if hangs_at == "rename" else "-mef-", times=10**6)
    name = drop(spool, 1, 10)
    service = start(site(spool, sftp_store, timeout="1s", retries=10**6))
    service.wait_for("target_failing:t", 1)
    assert "trying again" in service.health()["failing"]["publish t"]
    assert re.search("ERROR.*publish t: .*trying again", caplog.text)
    server.quirks.stall = None
    server.mend()
    arrives(sftp_store, name)
    service.wait_for("target_failing:t", 0)
    assert "publish t: works again" in caplog.text
    assert service.stop().unfinished == ()


def test_the_service_frees_what_only_a_full_collection_finds(start, spool, local_store, monkeypatch):
    def cycle():
        pass

    cycle.itself, left = cycle, weakref.ref(cycle)
    monkeypatch.setattr("mefpub.service.run._RELEASE_EVERY", 0)
    gc.disable()
    try:
        del cycle
        start({"spool": {"path": spool}, "targets": {"t": local_store.settings()}})
        wait_until(lambda: left() is None, "a collection")
    finally:
        gc.enable()
