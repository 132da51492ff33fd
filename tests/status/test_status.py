"""`status`, and the metrics that `publish` leaves in a text file."""

import shutil
import subprocess
import sys
import time

import pytest

from mefpub import load_config
from mefpub.ledger.state import StateFolder
from samples import mef_bytes, mef_name, write_config, write_mef


@pytest.fixture
def configure(tmp_path, spool, local_store):
    def configure(target=(), spool_settings=(), others=(), **more):
        targets = {"t": local_store.settings(**dict(target)), **dict(others)}
        settings = {"spool": {"path": spool, **dict(spool_settings)}, "targets": targets, **more}
        return write_config(tmp_path / "mefpub.toml", settings)

    configure()
    return configure


def test_a_backlog_exits_1_until_it_is_delivered(cli, configure, spool, local_store):
    write_mef(spool, 1, 10, mtime=time.time() - 600)
    write_mef(spool, 11, 2**64, events=4)
    before = cli("status", "--json")
    assert (before.code, before.json["backlog"], before.json["delivered"]) == (1, 2, False)
    assert 600 <= before.json["oldest_pending_age"] < 900
    assert not (spool / ".mefpub").exists() and local_store.all_names() == []
    assert "Not everything is delivered to t" in cli("status").out
    cli("publish")
    after = cli("status", "--json")
    assert (after.code, after.json["files"], after.json["events"], after.json["last_gtc"]) == (0, 2, 7, 2**64)
    assert cli("status").out.startswith("Everything in the spool is delivered.\n")


def test_a_finding_about_the_target_is_not_called_a_backlog(cli, configure, spool, local_store):
    taken = [write_mef(spool, low, low + 9) for low in (1, 11)]
    cli("publish")
    for file in taken:
        local_store.remove(file.name)
    write_mef(spool, 21, 30)
    cli("publish")
    outcome = cli("status")
    assert outcome.code == 3 and "undeclared-consumer" in outcome.out
    assert outcome.out.startswith("Everything in the spool is delivered, but t needs attention.")


def test_a_new_ledger_gives_nothing_to_confirm_where_every_file_is_kept(cli, configure, spool, local_store):
    configure({"drained": True})
    taken = write_mef(spool, 1, 10)
    cli("publish")
    local_store.remove(taken.name)
    shutil.rmtree(spool / ".mefpub")
    cli("publish")
    assert cli("status", "--json").json["unconfirmed"] == 1
    assert "unproved" not in cli("status").out


def test_files_that_are_not_due_or_not_wanted_are_no_failure(cli, configure, spool):
    configure({"start_gtc": 11}, {"delay": "1h"})
    write_mef(spool, 1, 10, mtime=1)
    write_mef(spool, 11, 20)
    outcome = cli("status", "--json")
    assert (outcome.code, outcome.json["backlog"], outcome.json["overdue"]) == (0, 1, 0)


def test_a_gap_is_what_is_neither_delivered_pending_nor_accepted(cli, configure, spool):
    configure({"start_gtc": 1, "accepted": [{"min_gtc": 21, "max_gtc": 25}]})
    for low in (11, 31, 51):
        write_mef(spool, low, low + 9)
    cli("publish")
    assert "1-10, 26-30, 41-50" in cli("status").out
    write_mef(spool, 41, 50)
    gaps = cli("status", "--json").json["gaps"]
    assert gaps == [{"min_gtc": 1, "max_gtc": 10}, {"min_gtc": 26, "max_gtc": 30}]


def test_stuck_files_exit_3_until_they_are_moved_away(cli, configure, spool, local_store):
    write_mef(spool, 1, 10)
    changed = write_mef(spool, 11, 20)
    cli("publish")
    held = write_mef(spool, 1, 10, time=5)
    changed.write_bytes(changed.read_bytes()[:4] + b"\1" + changed.read_bytes()[5:])
    conflicting = write_mef(spool, 21, 30)
    local_store.put(conflicting.name, mef_bytes(9))
    (damaged := spool / mef_name(31, 40)).write_bytes(b"\x1f\x8b not gzip")
    (misnamed := spool / "mef_nonsense.gz").write_bytes(b"")
    cli("publish")
    outcome = cli("status", "--json")
    counts = [outcome.json[key] for key in ("backlog", "held", "conflicts", "damaged")]
    assert (outcome.code, counts) == (3, [0, 1, 2, 2])
    assert f"--delivered {held.name}" in cli("status").out
    for file in (held, changed, conflicting, damaged, misnamed):
        file.unlink()
    assert cli("status").code == 0


def test_a_file_in_doubt_shows_even_if_the_spool_lacks_it(cli, configure, local_store):
    configure({"drained": True})
    local_store.put(f"lst_1_10_{int(time.time())}.txt", f"1,10,3,{mef_name(1, 10)}\n".encode())
    cli("publish")
    outcome = cli("status", "--json")
    assert (outcome.code, outcome.json["in_doubt"]) == (3, 1)


def test_a_file_that_an_operator_resolved_is_no_backlog(cli, configure, spool, local_store):
    configure({"drained": True})
    local_store.put(f"lst_1_10_{int(time.time())}.txt", f"1,10,3,{write_mef(spool, 1, 10).name}\n".encode())
    assert cli("publish").code == 3
    assert cli("recover", "--delivered", mef_name(1, 10)).code == cli("status").code == 0


def test_a_failing_target_and_a_damaged_ledger_hide_no_other(cli, configure, spool, tmp_path):
    (tmp_path / "second").mkdir()
    configure(others={"gone": {"url": "nowhere"}, "second": {"url": "second"}})
    write_mef(spool, 1, 10)
    cli("publish")
    [ledger] = (spool / ".mefpub").glob("*second*.sqlite")
    ledger.write_bytes(b"not a database" * 100)
    outcome = cli("status", "--json")
    good, gone, second = outcome.json["targets"]
    assert (outcome.code, good["error"], good["files"], gone["backlog"]) == (1, None, 1, 1)
    assert "does not exist" in gone["error"] and "move it away" in second["error"]
    assert cli("status", "t").code == 0


def test_publish_writes_the_metrics(cli, configure, spool, tmp_path, read_metrics):
    (tmp_path / "text").mkdir()
    configure(others={"gone": {"url": "nowhere"}}, service={"metrics_file": "text/mefpub.prom"})
    write_mef(spool, 1, 10, mtime=time.time() - 600)
    write_mef(spool, 21, 30)
    assert cli("publish", "--dry-run") and not list((tmp_path / "text").iterdir())
    assert cli("publish").code == 1
    [file] = (tmp_path / "text").iterdir()
    metrics = read_metrics(file)
    names = ("backlog_files", "last_gtc", "delivered_events", "gaps", "missing_gtcs", "target_failing")
    assert [metrics[f"{name}:t"] for name in names] == [0, 30, 6, 1, 10, 0]
    assert [metrics.get(f"{name}:gone") for name in names] == [2, None, 0, 0, 0, 1]
    assert metrics["oldest_pending_age_seconds:gone"] >= 600
    assert metrics["last_success_timestamp_seconds:t"] > metrics["last_success_timestamp_seconds:gone"] == 0


def test_the_metrics_are_written_when_no_pass_can_start(cli, configure, spool, tmp_path, read_metrics):
    file = tmp_path / "mefpub.prom"
    write_mef(spool, 1, 10)
    with StateFolder.of(load_config()).as_publisher():
        assert cli("publish", "--metrics-file", file).code == 4
    assert read_metrics(file)["backlog_files:t"] == 1
    spool.rename(tmp_path / "unmounted")
    assert cli("publish", "--metrics-file", file).code == 2
    assert read_metrics(file) == {"spool_readable": 0}


def test_metrics_that_cannot_be_written_stop_no_delivery(cli, configure, spool, local_store):
    write_mef(spool, 1, 10)
    outcome = cli("publish", "--metrics-file", "no/such.prom", "--json")
    assert (outcome.code, outcome.json["published"]) == (1, 1)
    assert "cannot write the metrics" in outcome.err


def test_the_metrics_cost_no_request_and_unasked_no_import(cli, tmp_path, spool, sftp_store, configure):
    command = [sys.executable, "-X", "importtime", "-m", "mefpub", "publish"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "mefpub.publish" in imports and "prometheus" not in imports and "mefpub.service" not in imports
    write_config(
        tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"t": sftp_store.settings()}}
    )
    costs = []
    for arguments in ((), (), ("--metrics-file", "m.prom")):
        sftp_store.server.requests.clear()
        assert cli("publish", *arguments).code == 0
        costs.append(sftp_store.server.requests.total())
    assert costs[1] == costs[2]
