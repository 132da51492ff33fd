import copy
import json
import logging
import queue
import signal
import threading

import pytest

from mefpub import ConfigError, make_config, run_service
from mefpub.ledger.state import StateFolder
from samples import write_config
from servers import free_port, wait_until


@pytest.fixture
def reloadable(site, start, caplog):
    """Starts the site's service. Its `reload` takes on the site's settings, and gives the log's answer."""

    def reloadable():
        wanted = queue.SimpleQueue()
        service = start(site.settings, reload=lambda: None if wanted.empty() else make_config(wanted.get()))
        site.settings["service"] = dict(service.settings["service"])

        def answers():
            return [
                each.getMessage() for each in caplog.get_records("call") if "reloaded" in each.getMessage()
            ]

        def reload():
            before = len(answers())
            wanted.put(copy.deepcopy(site.settings))
            return wait_until(lambda: answers()[before:], "the reload")[0]

        service.reload = reload
        service.wait_for_role("active")
        return service

    return reloadable


def holder(site, engine):
    return json.loads((site.folder / "billing" / engine / ".mefpub-lease").read_text())["holder"]


def started(caplog):
    events = (getattr(each, "fields", {}) for each in caplog.records)
    return sorted(each["engine"] for each in events if each.get("event") == "started")


def test_one_service_delivers_for_every_engine(site, start, read_metrics):
    file = site.folder / "metrics"
    service = start({**site.settings, "service": {"metrics_file": file}})

    site.arrives("east", "copy"), site.arrives("west"), site.arrives("west")

    service.wait_for("delivered_files:west:billing", 2)
    service.wait_for("delivered_files:east:billing", 1)
    assert 'mefpub_active{engine="west"} 1.0' in service.get("/metrics")[1]
    assert service.get("/metrics")[1].count("# TYPE mefpub_backlog_files ") == 1
    wait_until(
        lambda: file.exists() and {"active:east", "active:west"} <= read_metrics(file).keys(), "the file"
    )
    service.wait_for_role("active")
    assert service.health()["engines"]["east"] == {"healthy": True, "role": "active", "failing": {}}
    assert "publish copy for east" in service.stop().tasks
    assert holder(site, "east") is holder(site, "west") is None


def test_an_engine_that_cannot_start_stops_no_other_and_joins_later(site, start):
    site.add("north")
    site.spool("east").rmdir()
    with StateFolder(site.folder / "state/west").as_publisher():
        service = start({**site.settings, "service": {"rescan": "200ms"}})

        site.arrives("north")

        service.wait_for("task_failing:east:start", 1)
        health = service.health()
        assert (health["healthy"], health["engines"]["west"]["role"]) == (True, "standby")
        assert str(site.spool("east")) in health["failing"]["start for east"]
        assert str(site.spool("east")) in service.get("/")[1]
    site.spool("east").mkdir()
    site.arrives("east"), site.arrives("west")
    service.wait_for("task_failing:east:start", 0)


def test_a_service_in_which_no_engine_can_start_ends(site, cli):
    site.spool("east").rmdir()
    site.spool("west").rmdir()
    site.settings["service"] = {"watch": False}

    with pytest.raises(ConfigError, match="spool/east"):
        run_service(make_config(site.settings), stop=threading.Event())


def test_each_engine_fails_over_by_itself(site, start):
    site.settings["targets"] = {"billing": {**site.settings["targets"]["billing"], "lease": "15s"}}
    only_east = {**site.settings, "state": site.folder / "other", "engines": {**site.settings["engines"]}}
    del only_east["engines"]["west"]
    first = start(only_east)
    names = [site.arrives("east")]
    second = start(site.settings)
    site.arrives("west")
    wait_until(lambda: second.health()["engines"]["east"]["role"] == "standby", "east's standby")
    assert second.health()["role"] == "mixed"

    first.stop()

    names.append(site.arrives("east"))
    second.wait_for_role("active")
    assert site.reported("east") == names


def test_a_reload_adds_changes_and_removes_engines_and_leaves_the_rest_alone(site, reloadable, caplog):
    site.add("south")
    service = reloadable()
    site.add("north")
    del site.settings["engines"]["south"]
    site.settings["targets"]["new"] = {"url": f"{site.folder}/copy/west", "engines": ["west"]}

    assert service.reload().endswith("added north; changed west; removed south")

    site.arrives("north"), site.arrives("west", "copy"), site.arrives("east")
    assert started(caplog) == ["east", "north", "south", "west", "west"]
    wait_until(lambda: holder(site, "south") is None, "the removed engine's lease to be released")
    assert not [key for key in service.metrics() if "south" in key]
    assert service.reload().endswith("no engine has changed")


def test_reloads_under_load_double_nothing_and_leave_nothing_in_doubt(site, reloadable, caplog, cli):
    billing = site.settings["targets"]["billing"]
    billing.update(drained=True, batch_size=2)
    service = reloadable()
    names, taken = [], []

    def consume():
        for name in site.mefs("west"):
            (site.folder / "billing/west" / name).unlink()
            taken.append(name)
        return len(site.reported("west")) >= len(names) and len(taken) >= len(names)

    for retries in range(4, 8):
        names += [site.drop("west") for _ in range(12)]
        billing["retries"] = retries
        assert "changed east, west" in service.reload()
        consume()
    wait_until(consume, "every MEF")
    service.stop()

    consume()
    assert sorted(taken) == sorted(names) == sorted(site.reported("west"))
    assert not [each.getMessage() for each in caplog.records if each.levelno >= logging.ERROR]
    assert cli("publish", "-c", site.write()).code == 0


def test_an_accepted_gap_takes_effect(site, reloadable, caplog):
    site.drop("west"), site.drop("west", skip=1)
    service = reloadable()
    service.wait_for("gaps:west:billing", 1)
    site.settings["targets"]["billing"]["accepted"] = [{"engine": "west", "min_gtc": 11, "max_gtc": 20}]

    assert service.reload().endswith(": changed west")

    service.wait_for("gaps:west:billing", 0)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda settings: settings["targets"]["billing"].update(draind=True),
        lambda settings: settings["targets"]["billing"].update(options={"no": 1}),
        lambda settings: settings["engines"]["west"]["spool"].update(path=settings["state"] + "/typo"),
    ],
)
def test_bad_settings_change_nothing_and_are_told(site, reloadable, caplog, spoil):
    service = reloadable()
    good = copy.deepcopy(site.settings)
    site.add("north")
    spoil(site.settings)

    assert service.reload().startswith("not reloaded")

    site.arrives("west")
    assert started(caplog) == ["east", "west"]
    assert service.health()["reload_error"]
    assert service.metrics()["config_reload_failing"] == 1
    site.settings = good
    service.reload()
    assert (service.metrics()["config_reload_failing"], service.health().get("reload_error")) == (0, None)


def test_a_reload_moves_the_listener(site, reloadable):
    service = reloadable()
    site.settings["service"]["listen"] = service.settings["service"]["listen"] = f"127.0.0.1:{free_port()}"

    assert service.reload().endswith("no engine has changed")

    assert service.health()["role"] == "active"


def test_sighup_takes_a_running_service_from_one_engine_to_a_site(site, launch):
    one = {
        "timezone": "UTC",
        "state": site.folder / "state/east",
        "spool": {"path": site.spool("east")},
        "targets": {"billing": {"url": site.folder / "billing/east"}},
    }
    service = launch(one)
    names, file = [site.arrives("east")], service.log.with_name("mefpub.toml")
    assert "config_reload_failing" not in service.metrics()

    file.write_text("[engines.east\n")
    service.process.send_signal(signal.SIGHUP)
    service.wait_for_log("mefpub.toml: line 1")
    names.append(site.arrives("east"))
    write_config(file, {**site.settings, "service": service.settings["service"]})
    service.process.send_signal(signal.SIGHUP)

    service.wait_for_log("info: east: copy: published 2 MEFs")
    names.append(site.arrives("east"))
    site.arrives("west")
    assert service.end(signal.SIGTERM) == 0
    assert site.reported("east") == names
    assert "standby" not in service.log.read_text()
