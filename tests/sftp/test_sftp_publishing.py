"""`mefpub publish` against servers that misbehave."""

import os
import time

import pytest

from samples import line, mef_name, write_config, write_mef


@pytest.fixture
def server(sftp_store):
    return sftp_store.server


@pytest.fixture
def publish(cli, sftp_store, spool, tmp_path):
    def run(**settings):
        targets = {"billing": sftp_store.settings(**settings)}
        config = {"timezone": "UTC", "spool": {"path": spool}, "targets": targets}
        write_config(tmp_path / "mefpub.toml", config)
        return cli("publish")

    return run


def reported(store):
    return b"".join(store.get(name) for name in store.names("cmr_") + store.names("rep_"))


def leftovers(store):
    return [name for name in store.all_names() if "-stage-" in name or "-aside-" in name]


def assert_delivered(outcome, store, spool, *lines):
    assert outcome.code == 0, outcome.err
    assert {name: store.get(name) for name in store.names("mef_")} == {
        path.name: path.read_bytes() for path in spool.glob("mef_*")
    }
    assert reported(store) == b"".join(lines)
    assert leftovers(store) == []


def test_the_least_of_servers(publish, sftp_store, server, spool):
    vars(server.quirks).update(extensions=set(), channels=1, open_files=1, visible_at_close=True)
    for low in (1, 11, 21):
        write_mef(spool, low, low + 9)
    assert publish().code == 0
    write_mef(spool, 31, 40)
    assert_delivered(publish(), sftp_store, spool, *(line(low, low + 9) for low in (1, 11, 21, 31)))


def test_a_posix_rename_that_is_offered_and_refused(publish, sftp_store, server, spool):
    server.quirks.unsupported = {"posix-rename"}
    write_mef(spool, 1, 10)
    assert_delivered(publish(drained=True), sftp_store, spool, line(1, 10))


@pytest.mark.parametrize(("path", "effect"), [("-aside-", "lose reply"), ("/rep_", "hang up")])
def test_a_report_that_was_moved_aside_loses_no_line(publish, sftp_store, server, spool, path, effect):
    server.quirks.extensions = set()
    write_mef(spool, 1, 10)
    assert publish().code == 0
    [report] = sftp_store.names("rep_")
    write_mef(spool, 11, 20)
    server.fail("rename", effect, path=f"-{report}" if path == "-aside-" else path)
    assert publish(retries=0).code == 1
    assert sftp_store.names("rep_") == []
    assert_delivered(publish(), sftp_store, spool, line(1, 10), line(11, 20))


@pytest.mark.parametrize("drained", [False, True])
@pytest.mark.parametrize(("effect", "renames"), [("lose reply", 1), ("hang up", 2)])
def test_a_lost_rename(publish, sftp_store, server, spool, drained, effect, renames):
    if drained:
        server.pass_for_openssh()
    write_mef(spool, 1, 10)
    server.fail("posix-rename" if drained else "rename", effect, path="/mef_")
    assert_delivered(publish(drained=drained), sftp_store, spool, line(1, 10))
    assert sum("rename" in request and "/mef_" in path for request, path in server.history) == renames


def test_a_lost_reply_and_a_quick_consumer(publish, sftp_store, server, spool):
    write_mef(spool, 1, 10)
    server.fail("posix-rename", "lose reply", path="/mef_")
    server.fail("stat", "hang up", path="/mef_", skip=1, times=99)
    assert publish(drained=True, retries=0).code == 1
    sftp_store.remove(mef_name(1, 10))
    server.mend()
    assert publish(drained=True).code == 0
    assert (sftp_store.names("mef_"), reported(sftp_store)) == ([], line(1, 10))


def test_both_names_exist(publish, sftp_store, server, spool):
    write_mef(spool, 1, 10)
    server.fail("rename", "link only", path="/mef_")
    assert_delivered(publish(), sftp_store, spool, line(1, 10))
    assert server.connections > 1


@pytest.mark.parametrize("rename", ["rename", "posix-rename"])
def test_a_rename_not_known_to_be_atomic_leaves_a_drained_target_in_doubt(
    publish, sftp_store, server, spool, rename
):
    server.quirks.extensions &= {f"{rename}@openssh.com"}
    write_mef(spool, 1, 10)
    server.fail(rename, "hang up", path="/mef_")
    outcome = publish(drained=True)
    assert (outcome.code, sftp_store.names("mef_")) == (3, [])
    assert mef_name(1, 10) in outcome.out + outcome.err


def test_a_disk_that_is_full_at_close(publish, sftp_store, server, spool):
    write_mef(spool, 1, 10)
    server.fail("close", "failure after acting", path="stage-mef", times=99)
    outcome = publish()
    assert (outcome.code, sftp_store.names(), leftovers(sftp_store)) == (1, [], [])
    assert "disk and quota" in outcome.out + outcome.err
    server.mend()
    assert_delivered(publish(), sftp_store, spool, line(1, 10))


def test_a_partial_file_is_removed_and_nobody_elses(publish, sftp_store, server, spool):
    write_mef(spool, 1, 10, events=1000)
    sftp_store.put(".theirs.part", b"x")
    sftp_store.options["write_size"] = 512
    server.fail("write", "hang up", path="stage-mef", skip=1)
    server.fail("remove", "hang up", path="stage-mef", times=99)
    assert publish(retries=0).code == 1
    assert [len(sftp_store.get(name)) for name in leftovers(sftp_store)] == [512]
    server.mend()
    assert_delivered(publish(), sftp_store, spool, line(1, 10, 1000))
    assert sftp_store.get(".theirs.part") == b"x"


@pytest.mark.parametrize("prefix", ["_mefpub", "tmp/mefpub"])
@pytest.mark.parametrize("dot_files", ["hidden", "forbidden"])
def test_no_dot_files(publish, sftp_store, server, spool, dot_files, prefix):
    server.quirks.dot_files = dot_files
    write_mef(spool, 1, 10)
    assert_delivered(publish(staging_prefix=prefix), sftp_store, spool, line(1, 10))
    assert (sftp_store.folder / f"{prefix}-lease").exists()


def test_forbidden_dot_files_point_to_check(publish, server, spool):
    server.quirks.dot_files = "forbidden"
    write_mef(spool, 1, 10)
    outcome = publish()
    assert outcome.code == 1
    assert "`mefpub check`" in outcome.out + outcome.err


def test_local_time_passed_off_as_utc(publish, sftp_store, server, spool):
    # Far enough to be another date, whatever the hour.
    hours = 13 if time.gmtime().tm_hour >= 12 else -13
    server.quirks.mtime_offset = hours * 3600
    write_mef(spool, 1, 10)
    outcome = publish(mtime_offset=f"{hours:+}h")
    assert_delivered(outcome, sftp_store, spool, line(1, 10))
    [meta] = sftp_store.names("lst_")
    midnight = int(os.path.getmtime(sftp_store.folder / meta)) // 86400 * 86400
    assert [name.split("_")[1] for name in sftp_store.names("rep_")] == [str(midnight)]
    assert "clock" not in outcome.out + outcome.err
    write_mef(spool, 11, 20)
    uncorrected = publish()
    assert "clock" in uncorrected.out + uncorrected.err


def test_an_untrusted_host_and_a_missing_key(publish, sftp_store, server, spool):
    write_mef(spool, 1, 10)
    server.known_hosts.write_text("")
    outcome = publish()
    assert (outcome.code, "SHA256:" in outcome.err) == (1, True)
    server.key_file.unlink()
    outcome = publish()
    assert (outcome.code, "id_ed25519: cannot read it" in outcome.err) == (2, True)
