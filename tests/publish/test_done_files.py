"""`done_file`: a line for `sha256sum -c` follows each MEF."""

import hashlib
import shutil
import subprocess

import pytest

from mefpub.backend import PermanentError
from mefpub_local.backend import LocalBackend
from samples import line, mef_name, write_mef

DONE = "{name}.done"
FIRST = mef_name(1, 9)


class Killed(BaseException):
    pass


@pytest.fixture
def on_done_commit(monkeypatch):
    """Has a function take the place of the next commit of done files. It gets the real commit."""
    real = LocalBackend.commit

    def install(action, times=1):
        calls = iter(range(times))

        def commit(backend, staged):
            if staged[0].name.endswith(".done") and next(calls, None) is not None:
                return action(lambda: real(backend, staged), staged)
            return real(backend, staged)

        monkeypatch.setattr(LocalBackend, "commit", commit)

    return install


def die(commit, staged):
    raise Killed


def die_after(commit, staged):
    commit()
    raise Killed


def take(store):
    names = store.names("mef_")
    for name in names:
        store.remove(name)
    return names


@pytest.mark.parametrize("drained", [False, True])
def test_each_mef_gets_its_checksum_line(cli, spool, set_target, store, drained):
    set_target(store, done_file=DONE, drained=drained)
    digest = hashlib.sha256(write_mef(spool, 1, 9).read_bytes()).hexdigest()
    assert cli("publish").code == 0
    assert store.get(f"{FIRST}.done") == f"{digest}  {FIRST}\n".encode()
    assert store.get(*store.names("rep_")) == line(1, 9)
    assert cli("report").code == 0


def test_sha256sum_accepts_it_in_its_folder(cli, spool, set_target, local_store):
    set_target(local_store, done_file="ok.{name}.sha256", folders="%Y")
    write_mef(spool, 1, 9)
    assert cli("publish").code == 0
    subprocess.run(["sha256sum", "-c", f"ok.{FIRST}.sha256"], cwd=local_store.folder / "2023", check=True)


def test_mefs_from_before_the_setting_get_none(cli, spool, set_target, local_store):
    set_target(local_store)
    write_mef(spool, 1, 9)
    assert cli("publish").code == 0
    set_target(local_store, done_file=DONE)
    shutil.rmtree(spool / ".mefpub")
    write_mef(spool, 10, 19)
    assert cli("publish").code == 0
    assert local_store.names("mef_") == [mef_name(10, 19), f"{mef_name(10, 19)}.done", FIRST]


@pytest.mark.parametrize("loses_ledger", [False, True], ids=["restart", "new ledger"])
@pytest.mark.parametrize("drained", [False, True])
@pytest.mark.parametrize("crash", [die, die_after])
def test_it_shows_once_after_a_crash(
    cli, spool, set_target, local_store, on_done_commit, crash, drained, loses_ledger
):
    set_target(local_store, done_file=DONE, drained=drained, lease="1s")
    write_mef(spool, 1, 9)
    on_done_commit(crash)
    with pytest.raises(Killed):
        cli("publish")
    taken = take(local_store) if drained else []
    if loses_ledger:
        shutil.rmtree(spool / ".mefpub")
        local_store.put(".mefpub-lease", local_store.get(".mefpub-lease"), mtime=1)
    assert cli("publish").code == 0
    assert taken + local_store.names("mef_") == [FIRST, f"{FIRST}.done"]
    assert local_store.get(*local_store.names("rep_")) == line(1, 9)


def test_a_mef_is_not_finished_while_its_done_file_is_refused(
    cli, spool, set_target, local_store, on_done_commit
):
    set_target(local_store, done_file=DONE, retries=0, top={"spool": {"path": spool, "keep": "0s"}})
    path = write_mef(spool, 1, 9)
    on_done_commit(lambda commit, staged: [PermanentError("denied")] * len(staged), times=100)
    outcome = cli("publish")
    assert outcome.code == 1 and f"{FIRST}.done: denied" in outcome.err
    assert cli("status").code != 0
    assert cli("report", local_store.url).code != 4 and not local_store.names("rep_") and path.exists()
    on_done_commit(None, times=0)
    assert cli("publish").code == 0
    assert local_store.names("mef_") == [FIRST, f"{FIRST}.done"] and not path.exists()


def test_refused_done_files_stop_a_drained_target_after_one_window(
    cli, spool, set_target, local_store, on_done_commit
):
    set_target(local_store, done_file=DONE, drained=True, retries=0)
    for gtc in range(1, 41):
        write_mef(spool, gtc, gtc)
    on_done_commit(lambda commit, staged: [PermanentError("denied")] * len(staged), times=100)
    outcome = cli("publish")
    assert outcome.code == 1 and "denied" in outcome.err
    assert len(local_store.names("mef_")) == 32
    on_done_commit(None, times=0)
    assert cli("publish").code == 0
    assert len(local_store.names("mef_")) == 80


def test_an_operator_can_waive_a_done_file_that_is_refused(
    cli, spool, set_target, local_store, on_done_commit
):
    set_target(local_store, done_file=DONE, drained=True)
    write_mef(spool, 1, 9)
    on_done_commit(lambda commit, staged: [PermanentError("denied")] * len(staged), times=100)
    assert f"`mefpub recover --delivered {FIRST} billing`" in cli("publish").err
    assert cli("recover", "--delivered", FIRST).code == cli("publish").code == cli("status").code == 0
    assert local_store.get(*local_store.names("rep_")) == line(1, 9)
    assert cli("report").code == 0
    assert [name for name in local_store.all_names() if "mef_" in name or "stage" in name] == [FIRST]
