"""One state directory under several commands, several engines, and a full disk."""

import fcntl
import json
import re
import shlex
import shutil
import subprocess
import sys
import time

import pytest

from samples import write_config, write_mef
from servers import wait_until
from servers.store import FolderStore


@pytest.fixture
def hanging(tmp_path, spool, local_store, sftp_store):
    """A `publish` that has served the target `near`, and hangs on `far`."""
    sftp_store.server.quirks.stall = "banner"
    targets = {"far": sftp_store.settings(timeout="1h"), "near": local_store.settings()}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool, "keep": "0s"}, "targets": targets})
    write_mef(spool, 1, 10)
    with subprocess.Popen([sys.executable, "-m", "mefpub", "publish"], cwd=tmp_path) as process:
        try:
            wait_until(lambda: sftp_store.server.connections and local_store.names("rep_"), "the first run")
            yield process
        finally:
            process.kill()


def test_a_target_that_hangs_keeps_later_runs_from_no_other(cli, hanging, spool, local_store, sftp_store):
    wait_until(lambda: cli("publish", "--to", "near").code == 0, "the end of the first pass on near")
    write_mef(spool, 11, 20)
    outcome = cli("publish", "--json")
    far, near = outcome.json["targets"]
    assert (outcome.code, near["published"], near["error"]) == (4, 1, None)
    assert "far: an earlier `mefpub publish`" in far["error"]
    assert len(list(spool.glob("mef_*"))) == 2
    # As a service takes it, and as each publisher of release 0.1.0 does.
    with (spool / ".mefpub/publisher.lock").open("r+") as lock, pytest.raises(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    hanging.kill(), hanging.wait()
    sftp_store.server.quirks.stall = None
    assert cli("publish").code == 0
    assert len(sftp_store.names("mef_")) == len(local_store.names("mef_")) == 2
    assert list(spool.glob("mef_*")) == []


@pytest.fixture
def engine(tmp_path):
    """Writes the settings of an engine that has a spool and a target of its own, and the common state."""

    def engine(folder, **more):
        (spool := tmp_path / folder / "spool").mkdir(parents=True, exist_ok=True)
        target = tmp_path / f"{folder}-target"
        target.mkdir(exist_ok=True)
        settings = {"state": tmp_path / "state", "spool": {"path": spool}, "service": {"rescan": "50ms"}}
        settings |= {"targets": {"t": {"url": str(target)}}, **more}
        write_config(tmp_path / f"{folder}.toml", settings)
        return settings

    return engine


@pytest.mark.parametrize("command", [["run"], ["run", "--dry-run"], ["publish"], ["generate"], ["recover"]])
def test_a_second_engine_is_refused_by_name(cli, start, engine, tmp_path, command):
    start(engine("east")).wait_for_role("active")
    (tmp_path / "tree").mkdir()
    write_mef(engine("west", stream={"path": "tree"})["spool"]["path"], 1, 10)
    outcome = cli(*command, "-c", "west.toml")
    assert outcome.code == 2 and "east/spool" in outcome.err and "west/spool" in outcome.err
    assert list((tmp_path / "west-target").iterdir()) == []


def test_another_name_is_refused_on_the_same_spool(cli, engine):
    east = engine("east")
    assert cli("publish", "-c", "east.toml").code == 0
    engine("east", engine="east")
    assert cli("publish", "-c", "east.toml").code == 0
    engine("west", engine="west", spool=east["spool"])
    outcome = cli("publish", "-c", "west.toml")
    assert outcome.code == 2 and '"east"' in outcome.err and '"west"' in outcome.err
    [_, state] = cli("check", "-c", "west.toml", "--json").json["local_checks"]
    assert state["outcome"] == "failed" and '"east"' in state["detail"]


def test_the_advice_for_a_spool_that_has_moved_works(cli, engine, tmp_path):
    old = engine("east")["spool"]["path"]
    write_mef(old, 1, 10)
    assert cli("publish", "-c", "east.toml").code == 0
    new = shutil.copytree(old, tmp_path / "new")
    shutil.rmtree(old)
    write_mef(new, 11, 20)
    engine("east", spool={"path": new})
    refused = cli("publish", "-c", "east.toml")
    assert refused.code == 2
    subprocess.run(shlex.split(re.search("`(rm .*)`", refused.err)[1]), check=True)
    outcome = cli("publish", "-c", "east.toml", "--json")
    assert (outcome.code, outcome.json["published"]) == (0, 1)


def test_a_spool_under_another_path_is_the_same_engine(cli, engine, tmp_path):
    spool = engine("east")["spool"]["path"]
    assert cli("publish", "-c", "east.toml").code == 0
    (link := tmp_path / "link").symlink_to(spool)
    engine("east", spool={"path": link})
    assert cli("publish", "-c", "east.toml").code == 0
    engine("east", spool={"path": spool.rename(tmp_path / "mounted-elsewhere")})
    spool.rmdir()
    assert cli("publish", "-c", "east.toml").code == 0


def test_a_further_folder_can_be_published_for_the_same_engine(cli, engine, spool):
    engine("east")
    write_mef(spool, 1, 10)
    assert cli("publish", "-c", "east.toml", "--spool", spool, "--json").json["published"] == 1
    assert cli("publish", "-c", "east.toml").code == 0


def test_a_spool_is_followed_from_one_move_to_the_next(cli, engine, tmp_path):
    old = engine("east")["spool"]["path"]
    assert cli("publish", "-c", "east.toml").code == 0
    engine("east", spool={"path": old.rename(new := tmp_path / "new")})
    assert old.is_dir(), "an empty folder stands in its place, as a mount point would"
    assert cli("publish", "-c", "east.toml").code == 0
    # As when it is restored from a backup.
    shutil.copytree(new.rename(tmp_path / "backup"), new)
    assert cli("publish", "-c", "east.toml").code == 0


def test_a_link_to_the_spool_may_be_pointed_at_another_disk(cli, engine, spool, tmp_path):
    (link := tmp_path / "current").symlink_to(engine("east")["spool"]["path"])
    engine("east", spool={"path": link})
    assert cli("publish", "-c", "east.toml").code == 0
    link.unlink()
    link.symlink_to(spool)
    write_mef(spool, 1, 10)
    assert cli("publish", "-c", "east.toml", "--json").json["published"] == 1


def test_each_run_may_name_its_spool_where_none_is_configured(cli, engine, tmp_path):
    for day, low in (("monday", 1), ("tuesday", 11)):
        engine("east", spool={})
        (folder := tmp_path / day).mkdir()
        write_mef(folder, low, low + 9)
        assert cli("publish", "-c", "east.toml", "--spool", folder, "--json").json["published"] == 1
    engine("east", engine="east", spool={})
    assert cli("publish", "-c", "east.toml", "--spool", folder).code == 0
    engine("west", engine="west", spool={})
    outcome = cli("publish", "-c", "west.toml", "--spool", folder)
    assert outcome.code == 2 and 'the engine "east", and not to the engine "west"' in outcome.err


def test_status_does_not_show_another_engines_ledger(cli, engine):
    east = engine("east")
    write_mef(east["spool"]["path"], 1, 10)
    assert cli("publish", "-c", "east.toml").code == 0
    engine("west", targets=east["targets"])
    outcome = cli("status", "-c", "west.toml")
    assert outcome.code == 2 and "east/spool" in outcome.err


def test_a_standby_with_its_own_spool_and_the_same_name_takes_over(start, engine):
    first = engine("a", engine="east")
    second = engine("b", engine="east", targets=first["targets"])
    active = start(first)
    active.wait_for_role("active")
    standby = start(second)
    assert standby.health() == {"healthy": True, "role": "standby", "failing": {}}
    active.stop()
    write_mef(second["spool"]["path"], 1, 10)
    standby.wait_for("last_gtc:t", 10)


@pytest.mark.parametrize("differs", ["spool", "targets"])
def test_a_standby_whose_work_nobody_does_fails_visibly(start, engine, differs):
    first, other = engine("a", engine="east"), engine("b")
    write_mef(other["spool"]["path"], 1, 10, mtime=time.time() - 3600)
    start(first).wait_for_role("active")
    standby = start({**first, differs: other[differs]})
    standby.wait_for("task_failing:stand by", 1)
    assert "does not deliver this one's MEFs to t" in standby.health()["failing"]["stand by"]


@pytest.mark.parametrize("lacks", ["space", "inodes"])
def test_a_full_disk_is_named_and_drains(small_disk, tmp_path, lacks):
    disk, store = small_disk("4m", files=64), FolderStore(tmp_path / "target")

    def run(command, *arguments, **spool):
        settings = {"spool": {"path": disk.path, **spool}, "targets": {"t": store.settings()}}
        return disk.mefpub(command, "-c", write_config(tmp_path / "mefpub.toml", settings), *arguments)

    write_mef(disk.view, 1, 10, events=50_000)
    assert run("publish").returncode == 0
    write_mef(disk.view, 11, 20)
    # A state directory from release 0.1.0 has neither.
    for file in [disk.view / ".mefpub/engine.json", *disk.view.glob(".mefpub/*.publish.lock")]:
        file.unlink()
    disk.fill() if lacks == "space" else disk.use_up_inodes()
    assert f"{disk.path}/.mefpub is full" in json.loads(run("status", "--json").stdout)["error"]
    assert run("publish", keep="0s").returncode == 0
    assert len(store.names("mef_")) == 2 and list(disk.view.glob("mef_*")) == []


def test_the_service_starts_and_drains_on_a_full_disk(small_disk, tmp_path):
    disk, store = small_disk("4m"), FolderStore(tmp_path / "target")
    settings = {"spool": {"path": disk.path, "keep": "0s"}, "targets": {"t": store.settings()}}
    config = write_config(tmp_path / "mefpub.toml", {**settings, "service": {"rescan": "100ms"}})
    assert disk.mefpub("publish", "-c", config).returncode == 0
    names = [write_mef(disk.view, low, low + 9).name for low in range(1, 500, 10)]
    disk.fill()
    with subprocess.Popen(disk.command(sys.executable, "-m", "mefpub", "run", "-c", config)) as service:
        try:
            wait_until(lambda: not list(disk.view.glob("mef_*")), "an empty spool")
        finally:
            service.terminate()
    assert (service.returncode, store.names("mef_")) == (0, sorted(names))
    still_filled = disk.mefpub("status", "-c", config)
    assert still_filled.returncode == 3 and "but a disk needs attention" in still_filled.stdout
    (disk.view / ".filler").unlink()
    assert disk.mefpub("status", "-c", config).returncode == 0
