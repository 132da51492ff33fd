"""Accounts with few rights: `check` prints settings, and with them `publish` delivers each MEF once."""

import os
import re

import pytest

from samples import line, mef_name, write_mef
from servers.openssh import OpenSsh
from servers.store import FolderStore

DROP_BOX = {"control", "drained"}
DIRECT = {*DROP_BOX, "upload"}
BLIND = "DIRS READ STAT LSTAT"
MEFS = {mef_name(1, 9): (1, 9), mef_name(10, 19): (10, 19)}


def fill(spool):
    return {name: write_mef(spool, *gtcs).read_bytes() for name, gtcs in MEFS.items()}


def deliver_once(partner):
    """Two passes. The consumer takes what the first delivers, so a repeat would show."""
    sent, store = fill(partner.spool), partner.store
    outcome = partner.cli("publish")
    assert outcome.code == 0, outcome.out + outcome.err
    assert {name: store.get(name) for name in sent} == sent
    assert store.names("mef_") == sorted([*sent, *(f"{name}.done" for name in sent)])
    if "control" in partner.settings:
        assert store.names("lst_") == store.names("rep_") == []
        for name in store.names("mef_"):
            store.remove(name)
    before = store.names("mef_")
    assert [partner.cli(command).code for command in ("publish", "report", "status")] == [0, 0, 0]
    assert store.names("mef_") == before
    assert partner.reported() == line(1, 9) + line(10, 19)


@pytest.mark.parametrize(
    ("denied", "settings", "changed"),
    [
        pytest.param("OPENDIR READDIR", (), DROP_BOX, id="no list"),
        pytest.param("READ", (), DROP_BOX, id="no read"),
        pytest.param("OPENDIR READDIR READ STAT LSTAT", (), DROP_BOX, id="write, rename and delete"),
        pytest.param("DELE RMD", (), DROP_BOX, id="no delete"),
        pytest.param("RNFR RNTO", (), DIRECT, id="no rename"),
        pytest.param(f"{BLIND} DELE RMD MKD RNFR RNTO SITE_CHMOD", (), DIRECT, id="only upload"),
        pytest.param("", ['PathAllowFilter "[.](gz|done)$"'], DIRECT, id="only the names of MEFs"),
        pytest.param("", ['PathDenyFilter "/[.][^/]*$"'], {"staging_prefix"}, id="no dot files"),
    ],
)
def test_the_printed_settings_deliver_on_proftpd(partner, proftpd, denied, settings, changed):
    partner.configure(store := proftpd(denied, *settings), done_file="{name}.done")
    rows, pasted = partner.paste()
    assert pasted == changed, rows
    assert ("staging_prefix" in rows) == ("staging_prefix" in changed)
    left = store.all_names()
    assert len(left) <= 2 and all(name in rows and name.startswith(".mefpub-stage-check-") for name in left)
    deliver_once(partner)
    outcome = partner.cli("check")
    assert outcome.code == 0 and "# Unless" not in outcome.out, outcome.out


@pytest.mark.parametrize(("more", "changed"), [("", DROP_BOX), (",remove,rename,posix-rename", DIRECT)])
def test_the_printed_settings_deliver_on_openssh(partner, tmp_path, more, changed):
    with OpenSsh(tmp_path / "sshd", sftp=f"internal-sftp -P opendir,read,stat,lstat,fstat{more}") as server:
        store = FolderStore(tmp_path / "incoming", server.url(tmp_path / "incoming"), server.options)
        partner.configure(store, done_file="{name}.done", file_mode="0640")
        rows, pasted = partner.paste()
        assert (
            pasted == changed and sorted(re.findall(r"\.mefpub-stage-check-\w+", rows)) == store.all_names()
        )
        deliver_once(partner)


def test_a_failed_pass_points_to_check_and_blames_no_dot_files(partner, proftpd):
    partner.configure(proftpd(f"{BLIND} DELE RNFR RNTO"))
    fill(partner.spool)
    outcome = partner.cli("publish")
    assert outcome.code == 1 and "`mefpub check`" in outcome.err and not re.search(r"\bdot\b", outcome.err)


def test_an_account_that_may_write_nothing_does_not_pass_for_a_name_filter(partner, proftpd):
    partner.drop_box(proftpd("WRITE"), upload="direct")
    fill(partner.spool)
    assert (partner.cli("check").code, partner.cli("publish").code) == (3, 1)
    assert partner.cli("status", "--json").json["findings"] == [] and partner.reported() == b""


@pytest.mark.parametrize("denied", ["MKD", f"MKD {BLIND}"])
def test_folders_that_cannot_be_made_are_to_be_removed(partner, proftpd, denied):
    partner.configure(proftpd(denied), folders="dt=%F", done_file="{name}.done")
    assert "folders" in partner.paste()[1]
    deliver_once(partner)


def test_dated_folders_need_no_look(partner, proftpd):
    partner.drop_box(store := proftpd(f"{BLIND} DELE"), folders="%Y/%m", upload="direct")
    for gtcs in MEFS.values():
        write_mef(partner.spool, *gtcs)
        assert partner.cli("publish").code == 0
    assert sorted(os.listdir(store.folder / "2023/04")) == sorted(MEFS)


def test_a_server_that_collects_at_the_close(partner, collector):
    partner.configure(collector, done_file="{name}.done")
    assert partner.paste()[1] == DIRECT
    assert [(name.partition("-stage-check-")[0], data[:31]) for name, data in collector.taken()] == [
        (prefix, b"A test file from `mefpub check`") for prefix in (".mefpub", "_mefpub")
    ]
    sent = fill(partner.spool)
    collector.server.history.clear()
    assert [partner.cli("publish").code for _ in range(2)] == [0, 0]
    taken = collector.taken()[2:]
    assert dict(taken[:2]) == sent and sorted(name for name, _ in taken[2:]) == [
        f"{n}.done" for n in sorted(sent)
    ]
    requests = [request for request, path in collector.server.history if path.endswith(mef_name(1, 9))]
    assert requests[requests.index("open") :] == ["open", "write", "fsync", "close"]
    assert partner.reported() == line(1, 9) + line(10, 19) and partner.cli("check").code == 0


def test_the_printed_settings_deliver_with_only_put_object(partner, put_only):
    partner.configure(put_only, done_file="{name}.done")
    rows, pasted = partner.paste()
    [left] = put_only.all_names()
    assert pasted == DIRECT and left in rows and "s3:ListBucket" in rows
    deliver_once(partner)
    assert partner.cli("check").code == 0


def test_a_fault_of_the_control_place_is_its_own(partner, local_store):
    partner.configure(local_store, control="never-made")
    rows = partner.rows()
    assert [name for name, row in rows.items() if row["outcome"] == "failed"] == ["control listing"]
    assert "lease" not in rows and partner.cli("check").code == 1
