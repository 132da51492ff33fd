"""Two services with their own tree, spool and state never put an event before the consumer twice."""

import os
import re
import shlex
import shutil
import signal

import pytest

from mefpub import configured_targets, make_config, publish_spool, read_status
from mefpub.generate.consumption import state_files
from mefpub.ledger.state import StateFolder
from mefpub.system.locks import local_lock
from mefpub.tree.locks import command_lock
from pods import billed, consume, generate, pod, ranges, transact
from samples import write_config, write_mef
from servers import wait_until

# Once the file `armed` exists, the process stops itself at the next call, or return, whose arguments match.
_PAUSER = """
import os, pkgutil, signal

owner = pkgutil.resolve_name({owner!r})
original = getattr(owner, {name!r})

def pause_at(moment, arguments):
    if moment == {moment!r} and os.path.exists({armed!r}) and {sign!r} in repr(arguments):
        os.unlink({armed!r})
        os.kill(os.getpid(), signal.SIGSTOP)

def pausing(*arguments, **more):
    pause_at("call", arguments)
    answer = original(*arguments, **more)
    pause_at("return", arguments)
    return answer

setattr(owner, {name!r}, pausing)
"""
_BACKEND = "mefpub_local.backend:LocalBackend"
_PAUSES = {
    "before generate": ("mefpub.service.stream_tasks", "generate_mefs", ""),
    "before the hand-over": ("os", "rename", ".mefpub-generate-"),
    "with the MEF in the spool": ("mefpub.service.publish_task", "due_files", ""),
    "before it is staged": (_BACKEND, "stage", "name='mef_"),
    "before its meta file": (_BACKEND, "commit", "name='lst_"),
    "after its meta file": (_BACKEND, "commit", "name='lst_", "return"),
    "before its commit": (_BACKEND, "commit", "name='mef_"),
}


@pytest.fixture
def pair(tmp_path, local_store):
    return pod(tmp_path, "a", [local_store]), pod(tmp_path, "b", [local_store])


@pytest.fixture
def launch_to_pause(launch, tmp_path, monkeypatch):
    """Returns the service, and a function that makes it stop at the next such call."""

    def launch_to_pause(settings, owner, name, sign, moment="call"):
        (folder := tmp_path / "pauser").mkdir()
        script = _PAUSER.format(owner=owner, name=name, sign=sign, moment=moment, armed=str(folder / "armed"))
        (folder / "sitecustomize.py").write_text(script)
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
            service = launch(settings)

        def pause_on(cause):
            (folder / "armed").touch()
            cause()
            wait_until(lambda: os.waitpid(service.process.pid, os.WUNTRACED | os.WNOHANG)[0], "the pause")

        return service, pause_on

    return launch_to_pause


def publish(settings):
    assert publish_spool(make_config(settings)).finished


def comes_to_rest(service, last):
    """Everything is delivered, and nothing is left for an operator."""
    for name in service.settings["targets"]:
        wait_until(lambda name=name: service.metrics().get(f"last_gtc:{name}", 0) >= last, f"the GTC {last}")
    config = make_config(service.settings)
    wait_until(lambda: (now := read_status(config)).delivered or now.targets[0].in_doubt, "a clean status")
    assert read_status(config).findings == ()
    wait_until(lambda: not service.health()["failing"], "good health")


def serves_until(start, settings, last):
    service = start(settings)
    comes_to_rest(service, last)
    service.stop()


def test_a_service_that_wakes_after_a_failover_sends_only_what_is_new(launch, start, pair, local_store):
    a, b = pair
    transact(a, range(1, 101))
    first = launch(a)
    comes_to_rest(first, 100)
    first.process.send_signal(signal.SIGSTOP)
    transact(b, range(1, 201))
    serves_until(start, b, 200)
    transact(a, range(101, 301))
    first.process.send_signal(signal.SIGCONT)
    comes_to_rest(first, 300)
    assert ranges(local_store) == ["1-100", "101-200", "201-300"]
    assert billed(local_store) == list(range(1, 301))
    assert "held:" not in first.log.read_text()


@pytest.mark.parametrize(
    ("moment", "last"), [*((moment, 15) for moment in _PAUSES), ("after its meta file", 40)]
)
def test_it_does_so_wherever_the_pause_falls(launch_to_pause, start, pair, local_store, moment, last):
    a, b = pair
    transact(a, range(1, 11))
    first, pause_on = launch_to_pause(a, *_PAUSES[moment])
    comes_to_rest(first, 10)
    pause_on(lambda: transact(a, range(11, 31)))
    transact(b, range(1, last + 1))
    serves_until(start, b, last)
    first.process.send_signal(signal.SIGCONT)
    transact(a, range(31, 51))
    comes_to_rest(first, 50)
    assert billed(local_store) == list(range(1, 51))


def test_what_was_generated_during_an_outage_is_cut_again(start, pair, local_store, tmp_path):
    a, b = pair
    (link := tmp_path / "link").symlink_to(local_store.folder)
    a["targets"]["t0"]["url"] = str(link)
    transact(a, range(1, 11))
    first = start(a)
    comes_to_rest(first, 10)
    link.unlink()
    first.wait_for("target_failing:t0", 1)
    transact(a, range(11, 31))
    wait_until(lambda: list(a["spool"]["path"].glob("mef_*_30.xml.gz")), "the MEFs")
    transact(b, range(1, 16))
    serves_until(start, b, 15)
    link.symlink_to(local_store.folder)
    comes_to_rest(first, 30)
    assert billed(local_store) == list(range(1, 31))


@pytest.mark.parametrize("server", ["local", "openssh", "s3"])
def test_each_restarts_with_a_stale_mef_in_turn(start, pair, request, server):
    (a, b), store = pair, request.getfixturevalue(f"{server}_store")
    a["targets"] = b["targets"] = {"t0": store.settings(drained=True)}
    generate(a, range(1, 21))
    generate(b, range(1, 11))
    generate(b, range(11, 31))
    serves_until(start, a, 20)
    taken = consume(store)
    generate(a, range(21, 41))
    serves_until(start, b, 30)
    taken += consume(store)
    serves_until(start, a, 40)
    assert taken + consume(store) == list(range(1, 41))


def test_a_mef_is_cut_on_both_sides_of_what_the_target_has(start, pair, local_store):
    a, b = pair
    generate(a, range(1, 31))
    generate(b, range(11, 21))
    publish(b)
    serves_until(start, a, 30)
    assert ranges(local_store) == ["1-10", "11-20", "21-30"]


@pytest.mark.parametrize("is_generated", [True, False])
def test_each_target_gets_what_it_lacks(start, tmp_path, local_store, is_generated):
    stores = [local_store, *(type(local_store)(tmp_path / name) for name in ("second", "third"))]
    a, b = pod(tmp_path, "a", stores), pod(tmp_path, "b", stores)
    generate(a, range(1, 11))
    publish(a)
    (generate if is_generated else transact)(a, range(11, 41))
    generate(b, range(11, 21))
    publish({**b, "targets": {"t1": b["targets"]["t1"]}})
    generate(b, range(21, 31))
    publish({**b, "targets": {"t0": b["targets"]["t0"]}})
    serves_until(start, a, 40)
    transact(b, range(31, 41))
    serves_until(start, b, 40)
    assert [billed(store) for store in stores] == [list(range(1, 41))] * 3


@pytest.mark.parametrize("word", ["--delivered", "--resend"])
def test_gtcs_in_doubt_wait_for_the_word_and_the_others_go(start, cli, pair, local_store, tmp_path, word):
    a, b = pair
    generate(a, range(1, 31))
    theirs = generate(b, range(1, 11))
    # All that a publisher leaves which died around its commit, and kept no journal.
    (local_store.folder / "lst_1_10_1.txt").write_text(f"1,10,10,{theirs.name}\n")
    service = start(a)
    service.wait_for("last_gtc:t0", 30)
    assert ranges(local_store) == ["11-30"]
    write_config(tmp_path / "mefpub.toml", a)
    assert cli("recover", word, theirs.name).code in (0, 3)
    comes_to_rest(service, 30)
    assert billed(local_store) == list(range(1 if word == "--resend" else 11, 31))


def advised(caplog, name):
    """The last command in the finding for a held file."""
    [message] = wait_until(lambda: [m for m in caplog.messages if f"held: t0: {name}" in m], "the finding")
    return message, shlex.split(re.findall("`mefpub (.*?)`", message)[-1])


@pytest.mark.parametrize("way_out", ["fill_from", "command"])
def test_a_mef_whose_event_files_are_gone_is_held(start, cli, pair, local_store, tmp_path, caplog, way_out):
    a, b = pair
    a["spool"]["keep"] = "0s"
    stale = generate(a, range(1, 31))
    generate(b, range(1, 11))
    publish(b)
    for folder in a["stream"]["path"].glob("[!.]*"):
        shutil.rmtree(folder)
    service = start(a)
    message, command = advised(caplog, stale.name)
    assert "11-30" in message and stale.exists() and ranges(local_store) == ["1-10"]
    if way_out == "command":
        write_config(tmp_path / "mefpub.toml", a)
        cli(*command)
        comes_to_rest(service, 30)
        assert ranges(local_store) == ["1-10", "1-30"]
    else:
        service.stop()
        transact(b, range(11, 31))
        a["stream"]["fill_from"] = [str(b["stream"]["path"])]
        serves_until(start, a, 30)
        assert billed(local_store) == list(range(1, 31))


def test_nothing_is_cut_from_a_tree_with_other_events(start, pair, local_store, tmp_path, caplog):
    a, b = pair
    stale = generate(a, range(1, 31))
    generate(b, range(1, 11))
    publish(b)
    for folder in a["stream"]["path"].glob("[!.]*"):
        shutil.rmtree(folder)
    transact(other := pod(tmp_path, "c", []), range(1, 31), salt=" ")
    a["stream"]["fill_from"] = [str(other["stream"]["path"])]
    start(a)
    assert "11-30" in advised(caplog, stale.name)[0]
    assert list(a["spool"]["path"].glob("mef_*")) == [stale]


@pytest.mark.parametrize(("is_taken", "other"), [(False, {"salt": " "}), (True, {"copies": 2})])
def test_other_events_under_the_same_gtcs_stay_held(start, pair, local_store, caplog, is_taken, other):
    a, b = pair
    ours = generate(a, range(1, 11))
    transact(a, range(11, 21))
    theirs = generate(b, range(1, 21), **other)
    publish(b)
    if is_taken:
        consume(local_store)
    service = start(a)
    assert theirs.name in advised(caplog, ours.name)[0]
    assert service.metrics()["held_files:t0"] == 1 and ours.name not in local_store.names()


@pytest.mark.parametrize("is_taken", [False, True])
def test_keep_removes_a_repeated_mef_only_if_its_events_were_seen(start, pair, local_store, is_taken):
    a, b = pair
    a["spool"]["keep"] = "0s"
    ours = generate(a, range(1, 11))
    transact(a, range(11, 21))
    generate(b, range(1, 21))
    publish(b)
    if is_taken:
        consume(local_store)
    serves_until(start, a, 20)
    publish(a)
    assert ours.exists() == is_taken


def test_an_engines_mef_that_overlaps_is_still_sent(start, pair, local_store):
    a, b = pair
    generate(b, range(1, 11))
    publish(b)
    for part in ("spool", "stream"):
        a[part]["path"].mkdir()
    write_mef(a["spool"]["path"], 6, 20)
    start(a).wait_for("last_gtc:t0", 20)
    assert ranges(local_store) == ["1-10", "6-20"]


def test_a_standby_says_that_a_paused_service_keeps_it_from_generating(
    launch_to_pause, start, pair, local_store, tmp_path, caplog
):
    a = {**pair[0], "state": tmp_path / "a" / "state"}
    b = {**a, "state": tmp_path / "b" / "state", "service": {"rescan": "1s"}}
    transact(a, range(1, 11))
    first, pause_on = launch_to_pause(a, *_PAUSES["before the hand-over"])
    comes_to_rest(first, 10)
    pause_on(lambda: transact(a, range(11, 21)))
    second = start(b)
    second.wait_for("task_failing:generate", 1)
    problem = second.health()["failing"]["generate"]
    assert "another `mefpub generate` is running" in problem and "end it" in problem
    assert problem in caplog.text
    first.stop()
    second.wait_for("last_gtc:t0", 20)
    second.wait_for("task_failing:generate", 0)
    assert billed(local_store) == list(range(1, 21))


@pytest.mark.parametrize("task", ["fill", "archive", "expire", "generate"])
def test_a_task_whose_lock_stays_taken_fails_until_it_is_free(start, pair, tmp_path, task):
    settings = {**pair[0], "service": {"rescan": "1s"}}
    (tmp_path / "archive").mkdir()
    settings["stream"] |= {"archive": str(tmp_path / "archive")}
    generate(settings, range(1, 11))
    # A gap to fill, and a full directory to archive.
    transact(settings, [*range(11, 45), *range(48, 61)])
    if task == "generate":
        lock = local_lock(state_files(make_config(settings))[0].with_suffix(".lock"), "")
    else:
        lock = command_lock(settings["stream"]["path"], task.replace("expire", "archive"), "")
    with lock:
        service = start(settings)
        service.wait_for(f"task_failing:{task}", 1)
        assert "lock stays taken" in service.health()["failing"][task]
    service.wait_for(f"task_failing:{task}", 0)


def test_a_ledger_that_stays_locked_is_a_failure_and_no_failover(start, pair, local_store, caplog):
    settings = pair[0]
    transact(settings, range(1, 11))
    service, config = start(settings), make_config(settings)
    comes_to_rest(service, 10)
    with StateFolder.of(config).turn(configured_targets(config)[0]):
        service.wait_for("target_failing:t0", 1)
        assert "`lslocks`" in service.health()["failing"]["publish t0"]
        transact(settings, range(11, 21))
        wait_until(lambda: list(settings["spool"]["path"].glob("mef_*_20.xml.gz")), "the next MEF")
    comes_to_rest(service, 20)
    service.wait_for("target_failing:t0", 0)
    assert billed(local_store) == list(range(1, 21)) and "as the standby" not in caplog.text
