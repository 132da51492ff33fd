"""Odd folders, files, zones and output streams lose nothing and end in no traceback."""

import os
import subprocess
import sys
import time

import pytest

from samples import (
    EXAMPLE_META,
    EXAMPLE_META_NAME,
    EXAMPLE_REPORT_NAME,
    line,
    mef_name,
    write_config,
    write_mef,
)


def shell(script, folder):
    """Run the command in a process of its own, with the redirections and variables in `script`."""
    command = ["sh", "-c", script.replace("mefpub", '"$0" -m mefpub'), sys.executable]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize("url", ["spool", "link"])
def test_keep_spares_a_spool_that_is_the_target(cli, spool, tmp_path, url):
    (tmp_path / "link").symlink_to(spool)
    settings = {"spool": {"path": "spool", "keep": 0}, "targets": {"same": {"url": url}}}
    write_config(tmp_path / "mefpub.toml", settings)
    mef = write_mef(spool, 1, 10)

    outcome = cli("publish")

    assert mef.exists()
    assert "the spool is the target same itself" in outcome.err


def test_keep_empties_a_spool_that_is_another_publishers_target(cli, spool, tmp_path, local_store):
    (tmp_path / "upstream").mkdir()
    mef = write_mef(tmp_path / "upstream", 1, 10)
    assert cli("publish", "--spool", "upstream", "--to", spool).code == 0
    settings = {"spool": {"path": "spool", "keep": 0}, "targets": {"next": local_store.settings()}}
    write_config(tmp_path / "mefpub.toml", settings)

    assert cli("publish", "--json").json["removed"] == 1
    assert local_store.names("mef_") == [mef.name]


def test_an_mtime_that_the_ledger_cannot_hold_stops_no_other_file(cli, spool, local_store):
    odd, good = write_mef(spool, 1, 10, mtime=13_000_000_000), write_mef(spool, 11, 20)
    if odd.stat().st_mtime_ns < 2**63:
        pytest.skip("this file system has no such mtimes")

    outcome = cli("publish", "--spool", spool, "--to", local_store.url)

    assert outcome.code == 3
    assert f"{odd.name}: its mtime" in outcome.out
    assert local_store.names("mef_") == [good.name]


def test_verbose_counts_the_files_that_are_not_named_like_a_mef(cli, spool, local_store):
    write_mef(spool, 1, 10)
    for name in ("MEF_1_11_20.xml.gz", "mef_1_21_30.xml", ".hidden"):
        (spool / name).touch()
    arguments = ("publish", "--spool", spool, "--to", local_store.url)

    assert cli(*arguments).err == ""
    assert "files ignored, since not named mef_*.gz: 2, such as " in cli(*arguments, "-v").err


def test_a_pipe_or_a_looping_link_on_the_target_stops_no_delivery(spool, tmp_path):
    target = tmp_path / "target"
    target.mkdir()
    os.mkfifo(target / "lst_1_5_1.txt")
    for name in ("lst_6_9_1.txt", "mef_loop"):
        (target / name).symlink_to(name)
    mef = write_mef(spool, 11, 20)

    outcome = shell("exec mefpub publish --spool spool --to target", tmp_path)

    assert outcome.returncode == 3
    assert "lst_1_5_1.txt: cannot be read: not a regular file" in outcome.stdout
    assert (target / mef.name).exists()


@pytest.mark.parametrize("spelling", ["file://localhost{}/target", "file://{}/spool/../target/", "{}/link"])
def test_a_configured_folder_is_known_by_any_spelling(cli, tmp_path, local_store, spelling):
    (tmp_path / "link").symlink_to("target")
    write_config(tmp_path / "mefpub.toml", {"targets": {"billing": local_store.settings(drained=True)}})

    assert cli("report", spelling.format(tmp_path), "--json").json["target"] == "billing"


@pytest.mark.parametrize(
    "arguments", [["purge", ""], ["report", "file://"], ["report", "--tz", ""], ["publish", "--spool", ""]]
)
def test_an_empty_argument_does_not_stand_for_the_default(cli, spool, tmp_path, local_store, arguments):
    settings = {"spool": {"path": "spool"}, "targets": {"billing": local_store.settings()}}
    write_config(tmp_path / "mefpub.toml", settings)

    assert cli(*arguments).code == 2
    assert local_store.all_names() == []


def test_a_tilde_that_the_shell_left_is_the_home_folder(cli, spool, tmp_path, local_store, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    mef = write_mef(spool, 1, 10)

    assert cli("publish", "--spool=~/spool", "--to=~/target").code == 0
    assert local_store.names("mef_") == [mef.name]


def test_a_url_that_lacks_a_slash_keeps_its_password_quiet(cli):
    outcome = cli("report", "sftp:/mef:hunter2@127.0.0.1/in", "--json")

    assert outcome.code == 2
    assert "sftp:// with two slashes" in outcome.err
    assert "hunter2" not in outcome.out + outcome.err


@pytest.mark.parametrize(
    ("recorded", "asked", "code"),
    [("Etc/UTC", "UTC", 0), ("UTC", "Europe/London", 2), ("America/Denver", "America/Phoenix", 2)],
)
def test_another_name_of_the_recorded_zone_is_no_other_zone(cli, local_store, recorded, asked, code):
    assert cli("report", local_store.url, "--tz", recorded).code == 0

    assert cli("report", local_store.url, "--tz", asked).code == code


def test_a_machine_zone_without_a_name_is_not_guessed(tmp_path, local_store):
    outcome = shell("TZ=ABC7:17 mefpub report target", tmp_path)

    assert outcome.returncode == 2
    assert "no known name" in outcome.stderr
    assert local_store.all_names() == []


@pytest.mark.parametrize(
    ("ending", "code", "said"),
    [(">&-", 0, ""), ("2>&-", 0, ""), ("--json >/dev/full", 1, "error: No space left on device\n")],
)
def test_output_that_is_closed_or_full(spool, tmp_path, local_store, ending, code, said):
    mef = write_mef(spool, 1, 10)

    outcome = shell(f"mefpub publish --spool spool --to target {ending}", tmp_path)

    assert (outcome.returncode, outcome.stderr) == (code, said)
    assert local_store.names("mef_") == [mef.name]


def test_an_audit_before_the_first_report_is_not_clean(cli, tmp_path, local_store):
    assert cli("audit", "target").code == 0
    (tmp_path / "target" / EXAMPLE_META_NAME).write_bytes(EXAMPLE_META)

    outcome = cli("audit", "target")

    assert outcome.code == 3
    assert "meta files but no report" in outcome.out
    (tmp_path / "target" / EXAMPLE_REPORT_NAME).touch()
    assert cli("audit", "target").code == 3
    (tmp_path / "target" / EXAMPLE_REPORT_NAME).write_bytes(line(1, 10))
    assert cli("audit", "target").code == 0


def test_a_replaced_target_without_a_configuration(cli, spool, tmp_path, local_store):
    publish = ("publish", "--spool", "spool", "--to", "target")
    write_mef(spool, 1, 10)
    assert cli(*publish).code == 0
    for name in local_store.all_names():
        local_store.remove(name)
    new = write_mef(spool, 11, 20)

    foreseen = cli(*publish, "--dry-run")
    assert (foreseen.code, foreseen.err) == (1, cli(*publish).err)
    unaided = cli("report", "target", "--adopt")
    assert unaided.code == 2 and "--spool" in unaided.err
    assert cli("report", "target", "--adopt", "--spool", "spool", "--dry-run").code == 0
    assert cli("report", "target", "--adopt", "--spool", "spool").code == 0

    assert cli(*publish).code == 0
    assert local_store.names("mef_") == [new.name]


def test_files_that_share_an_mtime_with_earlier_ones_are_not_passed_over(cli, spool, local_store):
    now = int(time.time())
    for low in (11, 1):
        write_mef(spool, low, low + 9, mtime=now)
        assert cli("publish", "--spool", spool, "--to", "target", "--json").json["published"] == 1
    for low in (31, 21):
        local_store.put(mef_name(low, low + 9), b"opaque", now)
        local_store.put(f"lst_{low}_{low + 9}_{now}.txt", line(low, low + 9), now)
        assert cli("report", "target", "--spool", spool, "--json").json["reported"] == 1
