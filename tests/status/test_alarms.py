"""Silence, full disks and expiring keys, in `status` and in the metrics."""

import json
import os
import shutil
import time

import pytest

from clocks import FakeClock
from disks import fill_disks
from mefpub import configured_targets, make_config, open_target, read_status
from mefpub.backend import Space
from samples import write_config, write_mef
from servers import wait_until
from servers.gnupg import GnuPG

HOUR, DAY = 3600, 86400


@pytest.fixture
def configure(tmp_path, spool, local_store):
    def configure(target=(), top=(), store=local_store, **of_spool):
        targets = {"t": store.settings(**dict(target))}
        settings = {"spool": {"path": spool, **of_spool}, "targets": targets, **dict(top)}
        write_config(tmp_path / "mefpub.toml", settings)
        return settings

    return configure


def alarms(cli):
    outcome = cli("status", "--json")
    return outcome.code, [finding["kind"] for finding in outcome.json["findings"]]


@pytest.mark.parametrize("keep", [{}, {"keep": "0s"}], ids=["kept", "emptied"])
@pytest.mark.parametrize(("age", "expected"), [(HOUR / 2, (0, [])), (2 * HOUR, (3, ["silence"]))])
def test_silence_goes_by_the_newest_mef_and_not_by_its_delivery(cli, configure, spool, keep, age, expected):
    configure(expect_every="1h", **keep)
    write_mef(spool, 11, 20, mtime=time.time() - DAY)
    write_mef(spool, 1, 10, mtime=time.time() - age)
    cli("publish")
    assert len(list(spool.glob("mef_*"))) == (0 if keep else 2)
    assert alarms(cli) == expected
    assert cli("status").out.startswith("The engine has gone silent.") == bool(expected[0])


def test_without_the_setting_no_pause_is_too_long(cli, configure, spool):
    configure()
    write_mef(spool, 1, 10, mtime=time.time() - 400 * DAY)
    cli("publish")
    assert alarms(cli) == (0, [])


def test_a_mef_that_cannot_be_delivered_still_ends_the_silence(cli, configure, spool):
    configure(expect_every="1h")
    write_mef(spool, 1, 10, mtime=time.time() - DAY)
    cli("publish")
    write_mef(spool, 11, 20)
    assert alarms(cli) == (1, [])


def test_an_engine_that_never_wrote_is_silent_too(cli, configure, spool):
    configure(expect_every="1h")
    cli("publish")
    assert alarms(cli) == (0, [])
    os.utime(spool, (time.time() - 2 * HOUR,) * 2)
    cli("publish")
    assert alarms(cli) == (3, ["silence"])


@pytest.mark.parametrize(("age", "code"), [(60, 0), (2 * HOUR, 3)])
def test_a_lost_ledger_neither_hides_nor_invents_a_silence(cli, configure, spool, age, code):
    configure(expect_every="1h", keep="0s")
    written = int(time.time() - age)
    write_mef(spool, 1, 10, time=written, mtime=written)
    cli("publish")
    shutil.rmtree(spool / ".mefpub")
    cli("publish")
    outcome = cli("status", "--json")
    assert (outcome.code, outcome.json["files"], outcome.json["last_day"]) == (code, 1, [])


def test_a_mef_from_the_future_does_not_hide_a_silence(cli, configure, spool, local_store):
    config = make_config(configure(expect_every="1h", keep="0s"))
    write_mef(spool, 1, 10, mtime=time.time() + 400 * DAY)
    cli("publish")
    with open_target(local_store.url, clock=FakeClock(time.time() + 2 * HOUR)) as target:
        assert [finding.kind for finding in read_status(config, [target]).findings] == ["silence"]


def test_a_restart_does_not_begin_the_wait_anew(start, configure, spool, caplog):
    settings = {**configure(expect_every="1h", keep="0s"), "service": {"rescan": "50ms"}}
    write_mef(spool, 1, 10, mtime=(written := int(time.time()) - 2 * HOUR))
    first = start(settings)
    wait_until(lambda: not list(spool.glob("mef_*")), "an empty spool")
    first.stop()
    caplog.clear()
    second = start(settings)
    second.wait_for("last_arrival_timestamp_seconds", written)
    assert second.metrics()["expect_every_seconds"] == HOUR
    wait_until(lambda: "silence: no MEF has arrived" in caplog.text, "the log line")
    write_mef(spool, 11, 20, mtime=written + 2 * HOUR)
    second.wait_for("last_arrival_timestamp_seconds", written + 2 * HOUR)


@pytest.mark.parametrize(
    ("percent", "limit", "code"),
    [(85, {}, 0), (86, {}, 3), (86, {"max_disk_use": "90%"}, 0), (99, {"max_disk_use": 100}, 0)],
)
def test_the_limit_of_a_disk(cli, configure, spool, monkeypatch, percent, limit, code):
    configure(**limit)
    fill_disks(monkeypatch, {spool: percent})
    assert alarms(cli) == (code, ["disk-space"] if code else [])


@pytest.mark.parametrize("limit", [0, 101, 0.85, "most", True])
def test_a_limit_that_is_no_percentage_is_refused(cli, configure, limit):
    configure(max_disk_use=limit)
    outcome = cli("status")
    assert outcome.code == 2 and "max_disk_use" in outcome.err and '"90%"' in outcome.err


@pytest.mark.parametrize("place", ["spool", "state", "target"])
def test_a_real_disk_at_86_percent(small_disk, tmp_path, read_metrics, place):
    disk = small_disk("16m")
    folders = {
        name: (disk.path if name == place else tmp_path) / name for name in ("spool", "state", "target")
    }
    for name, folder in folders.items():
        (disk.view / name if name == place else folder).mkdir()
    target = {"url": folders["target"]}
    settings = {"state": folders["state"], "spool": {"path": folders["spool"]}, "targets": {"t": target}}
    config, metrics = write_config(tmp_path / "mefpub.toml", settings), tmp_path / "metrics"
    disk.fill(leave=int(16 * 2**20 * 0.145))
    assert disk.mefpub("publish", "-c", config, "--metrics-file", metrics).returncode == 0
    outcome = disk.mefpub("status", "-c", config, "--json")
    [finding] = json.loads(outcome.stdout)["findings"]
    assert (outcome.returncode, finding["kind"]) == (3, "disk-space")
    assert finding["target"] == "t" if place == "target" else f"disk of the {place} is" in finding["message"]
    metric = "target_disk_used_ratio:t" if place == "target" else f"disk_used_ratio:{place}"
    assert 0.86 <= read_metrics(metrics)[metric] < 0.95


def test_a_disk_is_as_full_as_df_says():
    def percent(blocks, unused, free, inodes=0, free_inodes=0):
        space = Space.from_statvfs((4096, 4096, blocks, unused, free, inodes, free_inodes, free_inodes))
        return space and space.percent

    assert percent(1000, 700, 100) == 75, "root's reserve is neither used nor free"
    assert percent(1000, 149, 149) == 86
    assert percent(1000, 900, 900, inodes=100, free_inodes=3) == 97
    assert percent(0, 0, 0) is None


def test_a_mounted_target_is_measured_by_every_pass(cli, configure, local_store, monkeypatch):
    configure()
    cli("publish")
    fill_disks(monkeypatch, {local_store.folder: 90})
    assert alarms(cli) == (0, []), "status must not touch a mount, which may hang"
    cli("publish")
    assert alarms(cli) == (3, ["disk-space"])


def test_openssh_tells_how_full_its_disk_is(cli, configure, openssh_store):
    configure({"max_disk_use": 100}, store=openssh_store)
    cli("publish")
    here = Space.from_statvfs(os.statvfs(openssh_store.folder))
    assert cli("status", "--json").json["disk"]["used_percent"] == pytest.approx(here.percent, abs=2)


def test_a_routine_pass_asks_no_server_about_its_disk(cli, configure, spool, sftp_store):
    configure(store=sftp_store)
    sftp_store.server.pass_for_openssh()
    for low in (1, 11, 21):
        write_mef(spool, low, low + 9)
        assert cli("publish").code == 0
    assert cli("status", "--json").json["disk"]["free_bytes"] == 4096 * 1000
    assert sftp_store.server.requests["statvfs"] == 1


@pytest.mark.parametrize("is_offered", [False, True])
def test_a_server_that_will_not_tell_fails_no_pass(cli, configure, sftp_store, is_offered):
    configure(store=sftp_store)
    if is_offered:
        sftp_store.server.pass_for_openssh()
        sftp_store.server.quirks.unsupported.add("statvfs")
    assert cli("publish").code == 0
    outcome = cli("status", "--json")
    assert (outcome.code, outcome.json["disk"]) == (0, None)


@pytest.fixture(scope="module")
def key_files(tmp_path_factory):
    """A key that expires in 40 days, whose private part has a passphrase."""
    folder, expires = tmp_path_factory.mktemp("keys"), int(time.time()) + 40 * DAY
    with GnuPG() as gpg:
        key = gpg.new_pair("billing", expires=expires, passphrase="not given")
        (folder / "public.asc").write_bytes(gpg.public(key))
        (folder / "private.asc").write_bytes(gpg.private(key, passphrase="not given"))
    return folder, expires


@pytest.mark.parametrize("use", ["encrypt_to", "sign_with", "seal"])
@pytest.mark.parametrize(("days", "words"), [(9, None), (11, "expires on"), (41, "expired on")])
def test_a_key_gives_30_days_notice(configure, key_files, use, days, words):
    folder, expires = key_files
    file = folder / ("public.asc" if use == "encrypt_to" else "private.asc")
    of_target = {"encrypt_to": {use: [file]}, "sign_with": {use: file}}.get(use, {})
    config = make_config(configure(of_target, {} if of_target else {"seal": {"key": file}}))
    [target] = configured_targets(config)
    target.clock = FakeClock(time.time() + days * DAY)
    status = read_status(config, [target])
    assert [(key.file, key.expires) for key in status.keys] == [(str(file), expires)]
    found = [(finding.kind, finding.file, words in finding.message) for finding in status.alarms]
    assert found == ([("key-expiry", str(file), True)] if words else [])


def test_a_key_file_that_is_no_key_is_left_to_the_pass(cli, configure, tmp_path):
    (tmp_path / "key.asc").write_text("Dear colleague,")
    configure({"encrypt_to": [tmp_path / "key.asc", tmp_path / "missing.asc"]})
    assert cli("status", "--json").json["keys"] == []


def test_a_standby_does_not_call_its_own_empty_spool_silent(cli, start, configure, spool, tmp_path):
    (tmp_path / "other").mkdir()
    settings = configure(expect_every="1h")
    start({**settings, "spool": {"path": tmp_path / "other"}}).wait_for_role("active")
    assert cli("publish").code == 4
    os.utime(spool, (time.time() - DAY,) * 2)
    assert alarms(cli)[1] == []
    (standby := start(settings)).wait_for("spool_readable", 1)
    standby.wait_for_role("standby")
    assert "expect_every_seconds" not in standby.metrics()
