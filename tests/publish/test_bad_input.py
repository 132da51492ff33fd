"""Each kind of bad input gets its cause and its exit code, and holds nothing else up."""

import os
import time

import pytest

from samples import line, mef_bytes, mef_name, write_config, write_mef
from servers import free_port
from servers.store import FolderStore


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--to", "target"], 2, "no spool is set"),
        (["--spool", "spool"], 2, "no target is given"),
        (["--spool", "nowhere", "--to", "target"], 2, "nowhere: the spool directory does not exist"),
        (["--spool", "spool", "--to", "sfpt://host/dir"], 2, "did you mean 'sftp'?"),
        (["--spool", "spool", "--to", "target", "--tz", "Mars/Olympus"], 2, "not a time zone"),
        (["--spool", "spool", "--to", "target", "-c", "none.toml"], 2, "none.toml"),
        (["--spool", "spool", "--to", "./missing"], 1, "does not exist"),
    ],
)
def test_wrong_usage(cli, spool, local_store, tmp_path, arguments, code, words):
    write_mef(spool, 1, 10)

    outcome = cli("publish", *arguments, "--json")

    assert outcome.code == code
    assert words in outcome.err
    assert words in outcome.json["error"]
    assert local_store.all_names() == []
    assert not (tmp_path / "missing").exists()


def test_targets_fail_apart_and_the_dead_one_catches_up(cli, spool, tmp_path, local_store):
    targets = {
        "gone": {"url": "gone"},
        "dead": {
            "url": "s3://bucket/x",
            "retries": 0,
            "options": {"endpoint_url": f"http://127.0.0.1:{free_port()}"},
        },
        "sound": local_store.settings(),
    }
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": "spool"}, "targets": targets})
    mef = write_mef(spool, 1, 10)
    (spool / mef_name(11, 20)).write_bytes(b"")

    outcome = cli("publish", "--json")

    assert outcome.code == 1
    results = [(each["target"], each["published"], bool(each["error"])) for each in outcome.json["targets"]]
    assert results == [("gone", 0, True), ("dead", 0, True), ("sound", 1, False)]
    late = FolderStore(tmp_path / "gone")
    assert cli("publish", "--to", "gone").code == 3
    assert late.names("mef_") == [mef.name]


def test_what_only_looks_like_a_mef_is_named_and_other_files_are_ignored(cli, spool, local_store):
    (spool / "mef_1_20_11.xml.gz").write_bytes(mef_bytes(1))
    (spool / mef_name(21, 30)).mkdir()
    (spool / mef_name(31, 40)).symlink_to("nowhere")
    (spool / f"{mef_name(41, 50)}.part").write_bytes(b"")
    (spool / "README").write_bytes(b"")
    (spool / os.fsdecode(b"mef_\xff\x1b.gz")).write_bytes(b"")
    good = write_mef(spool, 1, 10)

    outcome = cli("publish", "--spool", spool, "--to", local_store.url)

    assert outcome.code == 3
    assert outcome.out.count("unreadable-file: ") == 4
    assert "\x1b" not in outcome.out
    assert local_store.names("mef_") == [good.name]


def test_a_malformed_line_is_named_and_kept(cli, local_store):
    meta = f"lst_1_20_{int(time.time())}.txt"
    local_store.put(meta, line(1, 10) + b"11,20,3,../../etc/passwd\n", 1681538341)
    local_store.put(mef_name(1, 10), b"x")
    local_store.put("cmr_1681516800_15Apr2023", line(21, 30) + b"31,4\n")

    outcome = cli("report", local_store.url)

    assert outcome.code == 3
    assert f"{meta}: line 2" in outcome.out
    assert "cmr_1681516800_15Apr2023: line 2" in outcome.out
    assert sorted(local_store.get("cmr_1681516800_15Apr2023").splitlines(True)) == [
        line(1, 10),
        line(21, 30),
        b"31,4\n",
    ]


def test_a_mef_that_nothing_names_is_a_finding_until_the_spool_has_it(cli, spool, local_store):
    local_store.put(mef_name(1, 10), mef_bytes(3, "1-"))

    outcome = cli("report", local_store.url, "--json")

    assert outcome.code == 3
    assert [(each["kind"], each["file"]) for each in outcome.json["findings"]] == [
        ("orphan", mef_name(1, 10))
    ]
    write_mef(spool, 1, 10)
    assert cli("publish", "--spool", spool, "--to", local_store.url).code == 0
    assert cli("audit", local_store.url, "--json").json["events"] == 3


def test_a_spool_file_that_changes_after_delivery_is_a_conflict(cli, spool, local_store):
    mef = write_mef(spool, 1, 10)
    sent = mef.read_bytes()
    publish = ("publish", "--spool", spool, "--to", local_store.url)
    cli(*publish)
    os.utime(mef, (1, 1))
    assert cli(*publish).code == 0

    mef.write_bytes(mef_bytes(4))
    outcome = cli(*publish)

    assert outcome.code == 3
    assert "a different file was delivered under this name" in outcome.out
    assert local_store.get(mef.name) == sent


def test_delay_and_start_gtc_leave_files_in_the_spool(cli, spool, tmp_path, local_store):
    targets = {"late": local_store.settings(start_gtc=15)}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": "spool", "delay": "1h"}, "targets": targets})
    old = time.time() - 3700
    write_mef(spool, 1, 10, mtime=old)
    due = write_mef(spool, 11, 20, mtime=old)
    write_mef(spool, 21, 30)

    assert cli("publish").code == 0

    assert local_store.names("mef_") == [due.name]


def test_a_password_in_a_url_reaches_no_output_and_no_state(cli, spool, tmp_path):
    write_mef(spool, 1, 10)
    target = {
        "url": f"sftp://mef:hunter2@127.0.0.1:{free_port()}/in",
        "retries": 1,
        "options": {"ssh_config": os.devnull},
    }
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": "spool"}, "targets": {"billing": target}})

    outcome = cli("publish", "-v", "--json")

    assert outcome.code == 1
    assert "hunter2" not in outcome.out + outcome.err
    assert not any(
        b"hunter2" in os.fsencode(file) + file.read_bytes() for file in (spool / ".mefpub").iterdir()
    )
