"""`control` keeps the lease and the lists off the target, and `upload = "direct"` stages nothing there."""

import shutil

import pytest

from mefpub import open_target
from mefpub.backend import TransientError
from mefpub_local.backend import LocalBackend
from samples import line, mef_name, write_mef
from servers.store import FolderStore

FIRST = mef_name(1, 9)


@pytest.fixture
def control(tmp_path):
    return FolderStore(tmp_path / "control")


@pytest.mark.parametrize(
    "more", [{}, {"drained": True}, {"upload": "direct"}], ids=["kept", "drained", "direct"]
)
def test_the_target_gets_only_mefs_and_done_files(cli, spool, set_target, store, control, more):
    set_target(store, control=control.url, done_file="{name}.done", **more)
    path = write_mef(spool, 1, 9)
    assert cli("publish").code == 0
    assert store.all_names() == [FIRST, f"{FIRST}.done"] and store.get(FIRST) == path.read_bytes()
    assert control.get(*control.names("rep_")) == line(1, 9)
    shutil.rmtree(spool / ".mefpub")
    outcome = cli("publish", "--json")
    assert (outcome.code, outcome.json["published"]) == (0, 0)
    assert cli("report").code == 0


def test_the_control_place_can_be_on_any_backend(cli, spool, set_target, store, tmp_path):
    mefs = FolderStore(tmp_path / "mefs")
    set_target(mefs, control=store.url, control_options=store.options, drained=True)
    write_mef(spool, 1, 9)
    assert cli("publish").code == 0
    assert (mefs.all_names(), store.get(*store.names("rep_"))) == ([FIRST], line(1, 9))


def test_a_target_with_history_must_have_its_lists_moved_first(cli, spool, set_target, local_store, control):
    set_target(local_store, drained=True)
    write_mef(spool, 1, 9)
    assert cli("publish").code == 0
    local_store.remove(FIRST)
    shutil.rmtree(spool / ".mefpub")
    set_target(local_store, drained=True, control=control.url)
    for command in ("publish", "report"):
        outcome = cli(command)
        assert outcome.code == 2 and "move .mefpub-*" in outcome.err
    for name in local_store.all_names():
        shutil.move(local_store.folder / name, control.folder)
    assert cli("publish").code == 0
    assert local_store.all_names() == []


def test_no_mef_goes_into_a_control_place(cli, spool, set_target, local_store, control, tmp_path):
    set_target(local_store, control=control.url)
    assert cli("publish").code == 0
    (tmp_path / "mefpub.toml").unlink()
    write_mef(spool, 1, 9)
    outcome = cli("publish", "--spool", spool, "--to", control.url)
    assert outcome.code == 2 and local_store.url in outcome.err
    assert control.names("mef_") == []


def test_keep_leaves_a_spool_that_is_the_target(cli, spool, set_target, control):
    set_target(FolderStore(spool), control=control.url, top={"spool": {"path": spool, "keep": "0s"}})
    path = write_mef(spool, 1, 9)
    cli("publish")
    assert path.exists()


@pytest.mark.parametrize("is_taken", [False, True], ids=["part stays", "part is taken"])
def test_a_direct_upload_that_is_cut_off_is_in_doubt(
    cli, spool, set_target, local_store, monkeypatch, is_taken
):
    def cut_off(backend, uploads):
        local_store.put(FIRST, b"\x1f\x8b")
        if is_taken:
            local_store.remove(FIRST)
        return [TransientError("connection lost")]

    set_target(local_store, upload="direct", done_file="{name}.done")
    path = write_mef(spool, 1, 9)
    with monkeypatch.context() as patched:
        patched.setattr(LocalBackend, "write_directly", cut_off)
        assert cli("publish").code != 0
    outcome = cli("publish", "--json")
    assert [(each["kind"], each["file"]) for each in outcome.json["findings"]] == [("in-doubt", FIRST)]
    found = cli("verify", "--json").json["findings"]
    assert {each["kind"] for each in found} == ({"unpublished"} if is_taken else {"damaged", "unreported"})
    assert all(f"`mefpub recover --resend {FIRST} billing`" in each["message"] for each in found)
    cli("report")
    assert local_store.names("rep_") == [] and f"{FIRST}.done" not in local_store.names()
    assert cli("recover", "--resend", FIRST).code == 0
    assert local_store.get(FIRST) == path.read_bytes() and f"{FIRST}.done" in local_store.names()
    assert local_store.get(*local_store.names("rep_")) == line(1, 9)


@pytest.mark.parametrize(
    "step",
    ["modes.require_mode", "folder_sync.FolderSync.finish"],
    ids=["setting the mode", "syncing the folder"],
)
def test_a_direct_upload_whose_name_has_shown_never_counts_as_not_sent(openssh_store, monkeypatch, step):
    def never_sent(*arguments):
        raise TransientError("the connection is lost", refused=True)

    monkeypatch.setattr(f"mefpub_sftp.sftp.{step}", never_sent)
    with open_target(openssh_store.url, options=openssh_store.options, file_mode="0640") as target:
        [error] = target.backend.write_directly([target.uploads.new("mef", FIRST, b"data")])
    assert isinstance(error, TransientError) and not error.refused


def test_an_error_of_the_control_place_says_so(cli, set_target, local_store, tmp_path):
    set_target(local_store, control=tmp_path / "missing")
    outcome = cli("publish")
    assert outcome.code == 1 and "billing: control: " in outcome.err
