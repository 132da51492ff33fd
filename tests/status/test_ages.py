"""Whatever is due and does not move shows by its age: in the tree, the spool or a commit."""

import io
import json
import re
import shlex
import subprocess
import time
from contextlib import closing

import pytest

from clocks import FakeClock
from mefpub import (
    configured_targets,
    load_config,
    make_config,
    open_target,
    publish_spool,
    read_status,
    write_stream,
)
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.state import StateFolder
from mefpub.system.clock import Clock
from samples import mef_name, write_config, write_mef
from servers import wait_until
from stream_rig import age

YEAR = 365 * 86400


@pytest.fixture
def configure(tmp_path, spool, local_store):
    def configure(spool_settings=(), target=(), **more):
        settings = {
            "spool": {"path": spool, **dict(spool_settings)},
            "targets": {"t": local_store.settings(**dict(target))},
            "service": {"rescan": "50ms"},
            **more,
        }
        write_config(tmp_path / "mefpub.toml", settings)
        return settings

    return configure


def open_ledger():
    config = load_config()
    return closing(Ledger(StateFolder.of(config).ledger(configured_targets(config)[0])))


def waits(caplog, place):
    fields = (getattr(record, "fields", {}) for record in caplog.records)
    return [each for each in fields if each.get("event") == "waiting" and each["place"] == place]


def test_a_mef_dated_next_year_goes_once_it_has_been_still_for_the_delay(configure, spool, local_store):
    config = make_config(configure({"delay": "1h"}, {"max_clock_skew": "1d"}))
    name = write_mef(spool, 1, 10, mtime=time.time() + YEAR).name
    clock = FakeClock(time.time() + 1800)
    with open_target(clock=clock, **local_store.settings(max_clock_skew="1d")) as target:
        assert publish_spool(config, [target]).targets[0].published == 0
        clock.advance(3600)
        [status] = read_status(config, [target]).targets
        assert status.overdue == 1 and status.oldest_pending_age >= 5400
        assert publish_spool(config, [target]).findings == ()
    assert local_store.names("mef_") == [name]


def test_a_mef_from_a_server_whose_clock_is_a_little_ahead_still_waits(cli, configure, spool, local_store):
    configure({"delay": "1ms"})
    write_mef(spool, 1, 10, mtime=time.time() + 240)
    assert (cli("publish").code, cli("status").code, local_store.names("mef_")) == (0, 0, [])


class YearBehind(Clock):
    def time(self):
        return time.time() - YEAR


def test_a_mef_stamped_by_a_clock_far_ahead_is_named(start, configure, spool, local_store, caplog):
    settings = configure({"delay": "1ms"})
    config, name = make_config(settings), write_mef(spool, 1, 10, mtime=time.time() + YEAR).name
    with open_target(clock=YearBehind(), **local_store.settings()) as target:
        [finding] = publish_spool(config, [target]).findings
        assert read_status(config, [target]).findings == (finding,)
    assert (finding.kind, finding.file, local_store.names("mef_")) == ("future-file", name, [])
    service = start(settings, clock=YearBehind())
    service.wait_for("findings:t", 1)
    wait_until(lambda: f"future-file: t: {name}" in caplog.text, "the finding in the log")
    service.stop()
    subprocess.run(shlex.split(re.search("`(.*)`", finding.message)[1]), check=True)
    wait_until(lambda: publish_spool(config).findings == () and name in local_store.names(), "the MEF")


def test_a_backlog_that_does_not_move_is_logged_once_with_its_age(start, configure, spool, caplog):
    write_mef(spool, 1, 10, mtime=time.time() - 3600)
    service = start(configure(target={"url": str(spool.parent / "nowhere")}))
    wait_until(lambda: waits(caplog, "spool"), "the line")
    write_mef(spool, 11, 20)
    service.wait_for("backlog_files:t", 2)
    service.stop()
    [line] = waits(caplog, "spool")
    assert line["target"] == "t" and line["seconds"] >= 3600


@pytest.fixture
def tree(configure, tmp_path):
    """Settings with a tree whose only event file was closed an hour ago."""
    settings = configure(stream={"path": tmp_path / "tree", "gtcs_per_file": 5}, generate={"max_age": 0})
    lines = (json.dumps({"gtc": gtc, "time": 1, "events": ["<MtxEventRecordData/>"]}) for gtc in range(1, 6))
    write_stream(make_config(settings), io.BytesIO("".join(f"{line}\n" for line in lines).encode()))
    age(tmp_path / "tree", 3600)
    return settings


def test_events_that_wait_for_generate_show_until_it_has_run(cli, tree, tmp_path, read_metrics):
    outcome = cli("status", "--json")
    assert (outcome.code, outcome.json["tree_gtcs"], outcome.json["delivered"]) == (1, 5, False)
    assert outcome.json["oldest_tree_age"] >= 3600
    assert re.search("5 GTCs in no MEF yet, the oldest for 6. min; run `mefpub generate`", cli("status").out)
    assert cli("status").out.startswith("Events wait too long in the tree.")
    cli("publish", "--metrics-file", "m.prom")
    assert read_metrics(tmp_path / "m.prom")["tree_oldest_age_seconds"] >= 3600
    assert [cli(command).code for command in ("generate", "publish", "status")] == [0, 0, 0]


def test_young_events_in_the_tree_are_in_the_verdict_and_are_no_problem(cli, tree, configure):
    configure(stream=tree["stream"], generate={"max_age": "1d"})
    outcome = cli("status")
    assert outcome.code == 0 and outcome.out.startswith("5 GTCs in the tree are not in a MEF yet.")


def test_a_service_that_cannot_generate_says_what_waits(start, tree, spool, caplog):
    tree["targets"]["t"]["url"] = str(spool.parent / "nowhere")
    service = start(tree)
    service.wait_for("tree_waiting_gtcs", 5)
    assert wait_until(lambda: waits(caplog, "tree"), "the line")[0]["seconds"] >= 3600


def test_a_tree_whose_state_is_damaged_hides_no_target(cli, tree, spool):
    (spool / ".mefpub").mkdir()
    (spool / ".mefpub/generate.json").write_text("{")
    write_mef(spool, 11, 20)
    outcome = cli("status", "--json")
    assert (outcome.code, outcome.json["backlog"]) == (1, 1) and "damaged" in outcome.json["tree_error"]


def begin_commit(seconds_ago):
    with open_ledger() as ledger:
        ledger.save([Record(mef_name(1, 10), State.COMMITTING, 3, time=time.time() - seconds_ago)])


def test_a_commit_shows_by_its_age_and_an_old_one_is_a_finding(cli, configure):
    configure(target={"drained": True})
    cli("publish")
    begin_commit(0)
    young = cli("status", "--json").json
    assert (young["committing"], young["findings"]) == (1, [])
    begin_commit(3600)
    old = cli("status", "--json")
    [finding] = old.json["findings"]
    assert (old.code, finding["kind"]) == (3, "committing") and old.json["oldest_commit_age"] >= 3600
    assert f"--resend {mef_name(1, 10)}" in finding["message"]
    config = load_config()
    with StateFolder.of(config).turn(configured_targets(config)[0]):
        assert cli("status", "--json").json["findings"] == []


def test_the_service_logs_a_commit_that_it_cannot_resolve(
    cli, start, configure, local_store, tmp_path, caplog
):
    settings = configure(target={"drained": True})
    cli("publish")
    begin_commit(3600)
    local_store.folder.rename(tmp_path / "unmounted")
    service = start(settings)
    service.wait_for("committing_files:t", 1)
    assert service.metrics()["oldest_commit_age_seconds:t"] >= 3600
    assert wait_until(lambda: waits(caplog, "commit"), "the line")[0]["seconds"] >= 3600


def test_delivered_files_that_keep_must_leave_are_counted(cli, start, configure, spool):
    configure(target={"drained": True})
    names = [write_mef(spool, low, low + 9).name for low in (1, 11, 21, 31)]
    cli("publish")
    with open_ledger() as ledger:
        records = ledger.records(names)
        for name, evidence in zip(names, [Evidence.INFERRED, *[Evidence.REPORTED] * 2], strict=False):
            records[name].evidence = evidence
        ledger.save(list(records.values()))
    assert "--release" not in cli("status").out
    settings = configure({"keep": "1d"}, {"drained": True})
    outcome = cli("status", "--json")
    assert (outcome.code, outcome.json["inferred"], outcome.json["unconfirmed"]) == (0, 1, 2)
    assert re.search(r"1 inferred, 2 unconfirmed.*`mefpub recover --release t`", cli("status").out)
    service = start(settings)
    wait_until(lambda: service.metrics().get("last_success_timestamp_seconds:t"), "a pass")
    service.wait_for("inferred_files:t", 1), service.wait_for("unconfirmed_files:t", 2)
