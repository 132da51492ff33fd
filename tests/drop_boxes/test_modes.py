"""`file_mode` on a local disk and on real SFTP servers, whose umask is 077."""

import os
import shutil
import stat
import subprocess
import sys

import pytest

from mefpub import open_target
from mefpub.testing.interference import umask
from samples import mef_name, write_mef
from servers.openssh import OpenSsh
from servers.relay import Relay
from servers.store import FolderStore

MEF = mef_name(1, 9)


@pytest.fixture(scope="module")
def strict_openssh(tmp_path_factory):
    with umask(0o077):
        server = OpenSsh(tmp_path_factory.mktemp("openssh")).__enter__()
    yield server
    server.stop()


@pytest.fixture
def openssh(strict_openssh, tmp_path):
    return FolderStore(
        tmp_path / "incoming", strict_openssh.url(tmp_path / "incoming"), strict_openssh.options
    )


def modes_in(folder):
    return {str(path.relative_to(folder)): stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


def without_privileges(*arguments, cwd):
    """mefpub, for whom modes and groups count as for anybody, even if the tests run as root."""
    drop = []
    if os.geteuid() == 0:
        drop = [shutil.which("setpriv"), "--bounding-set=-dac_override,-dac_read_search,-fsetid"]
    command = [*drop, sys.executable, "-m", "mefpub", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, umask=0o077)


@pytest.mark.parametrize("upload", ["staged", "direct"])
@pytest.mark.parametrize("server", ["local_store", "openssh", "proftpd"])
def test_every_file_and_folder_has_its_mode(partner, request, server, upload):
    store = request.getfixturevalue(server)
    store = store() if server == "proftpd" else store
    store.folder.chmod(0o2770)
    partner.configure(store, file_mode="0640", folders="%Y/%m", done_file="{name}.done", upload=upload)
    write_mef(partner.spool, 1, 9)
    write_mef(partner.spool, 10, 19)
    with umask(0o077):
        assert partner.cli("publish").code == 0
    found = modes_in(store.folder)
    assert (found.pop("2023"), found.pop("2023/04")) == (0o2750, 0o2750)
    assert {f"2023/04/{MEF}", f"2023/04/{MEF}.done", ".mefpub-lease"} < found.keys()
    assert set(found.values()) == {0o640}


@pytest.mark.parametrize("server", ["local_store", "openssh"])
def test_a_folder_that_a_crash_left_too_narrow_is_widened(request, server):
    store = request.getfixturevalue(server)
    for name, mode in ("ours", 0o700), ("theirs", 0o777):
        (store.folder / name).mkdir()
        (store.folder / name).chmod(mode)
    with open_target(**store.settings(file_mode="0640")) as target:
        target.make_folder("ours")
        target.make_folder("theirs")
    assert modes_in(store.folder) == {"ours": 0o750, "theirs": 0o777}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder a group that it is not in")
def test_the_setgid_bit_stays_for_an_account_outside_the_group(partner, local_store):
    os.chown(local_store.folder, -1, 54321)
    local_store.folder.chmod(0o2770)
    partner.configure(local_store, file_mode="0640", folders="%Y")
    write_mef(partner.spool, 1, 9)
    assert without_privileges("publish", cwd=partner.home).returncode == 0
    assert modes_in(local_store.folder)["2023"] == 0o2750
    assert (local_store.folder / "2023" / MEF).stat().st_gid == 54321


@pytest.mark.parametrize("upload", ["staged", "direct"])
@pytest.mark.parametrize(
    ("denied", "setting"),
    [("SITE_CHMOD", ""), ("", "SFTPOptions IgnoreSFTPSetPerms IgnoreSFTPUploadPerms")],
    ids=["refused", "ignored"],
)
def test_a_server_that_sets_no_mode_gets_no_file(partner, proftpd, denied, setting, upload):
    partner.drop_box(store := proftpd(denied, setting), file_mode="0640", upload=upload)
    write_mef(partner.spool, 1, 9)
    write_mef(partner.spool, 10, 19)
    outcome = partner.cli("publish")
    assert (
        outcome.code == 1 and "0640" in outcome.out + outcome.err and "file_mode" in outcome.out + outcome.err
    )
    assert store.all_names() == []
    assert partner.paste()[1] == {"file_mode"} and store.all_names() == []
    assert partner.cli("publish").code == 0 and len(store.all_names()) == 2


def test_an_ignored_mode_is_noticed_without_the_right_to_look(partner, proftpd):
    store = proftpd("STAT LSTAT", "SFTPOptions IgnoreSFTPSetPerms IgnoreSFTPUploadPerms")
    partner.drop_box(store, file_mode="0640")
    write_mef(partner.spool, 1, 9)
    outcome = partner.cli("publish")
    assert (outcome.code, store.all_names()) == (1, []) and "gives 0600" in outcome.out + outcome.err


def test_a_mount_that_ignores_the_mode_gets_no_file(partner, local_store, monkeypatch):
    monkeypatch.setattr(os, "chmod", lambda *arguments: None)
    partner.configure(local_store, file_mode="0640")
    write_mef(partner.spool, 1, 9)
    with umask(0o077):
        outcome = partner.cli("publish")
    assert (outcome.code, local_store.all_names()) == (1, []) and "0600, not 0640" in outcome.err


def test_a_mode_adds_no_round_trip_to_staging(openssh, strict_openssh):
    with Relay(strict_openssh.port, 0.02) as relay:
        url, counts = strict_openssh.url(openssh.folder, relay.port), []
        with open_target(**openssh.settings(url=url, file_mode="0640")) as target:
            # On a busy machine, a request may happen to follow a reply that it did not wait for.
            while len(counts) < 8 and 1 not in counts:
                before = relay.round_trips
                staged = target.uploads.stage([target.uploads.new("mef", name, b"x") for name in "abc"])
                counts.append(relay.round_trips - before)
    assert 1 in counts and {modes_in(openssh.folder)[each.token] for each in staged} == {0o640}


def test_a_local_folder_that_may_only_be_written_to(partner, local_store):
    partner.drop_box(local_store, file_mode="0640")
    write_mef(partner.spool, 1, 9)
    local_store.folder.chmod(0o333)
    outcomes = [without_privileges(command, cwd=partner.home) for command in ("check", "publish")]
    local_store.folder.chmod(0o755)
    assert [outcome.returncode for outcome in outcomes] == [0, 0], outcomes
    assert "cannot list" in outcomes[0].stdout and modes_in(local_store.folder) == {MEF: 0o640}
