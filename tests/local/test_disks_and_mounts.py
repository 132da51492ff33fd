"""The local backend on disks and mounts that misbehave. Their errors are injected at the system calls."""

import builtins
import errno
import fcntl
import itertools
import os
import shutil
import threading

import pytest

from mefpub.backend import AlreadyExistsError, PermanentError, Staged, Upload
from mefpub.errors import ConfigError, TargetError
from mefpub.storage.open import open_target
from mefpub.system.clock import Clock
from mefpub_local import syscalls
from samples import mef_name, write_config, write_mef

MEF = mef_name(1, 10)


class NoWaiting(Clock):
    def sleep(self, seconds):
        pass


@pytest.fixture
def connect(local_store):
    return lambda **settings: open_target(local_store.url, clock=NoWaiting(), **settings)


@pytest.fixture
def fail(monkeypatch):
    """Makes a call fail with an errno, the first `times` times. Gives the list of the failed calls."""

    def inject(owner, name, code, times=10**6, when=lambda *arguments: True):
        real, failed = getattr(owner, name), []

        def call(*arguments, **options):
            if len(failed) < times and when(*arguments):
                failed.append(arguments)
                raise OSError(code, os.strerror(code))
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, call)
        return failed

    return inject


def inside(store):
    return lambda path, *rest: str(path).startswith(str(store.folder))


def deliver(target, name=MEF, data=b"content"):
    return target.uploads.commit(target.uploads.stage([target.uploads.new("mef", name, data)]))[0]


@pytest.mark.parametrize("name", [MEF, "sef_1/sef_2.gz"])
@pytest.mark.parametrize("look", ["stat", "read"])
def test_a_cached_not_found_is_asked_again(connect, local_store, monkeypatch, fail, name, look):
    (local_store.folder / "sef_1").mkdir()
    local_store.put(name, b"from another host")
    target, path = connect(), local_store.folder / name
    target.files()
    cached, real_open = {str(path)}, os.open

    def opening(opened, *arguments, **options):
        if opened == str(path.parent):
            cached.clear()
        return real_open(opened, *arguments, **options)

    monkeypatch.setattr(os, "open", opening)
    for owner, call in ((os, "stat"), (builtins, "open")):
        fail(owner, call, errno.ENOENT, when=lambda asked, *rest: asked in cached)
    assert (target.stat([name]) if look == "stat" else target.read([name], 100)) != [None]


@pytest.mark.parametrize(
    ("owner", "call", "use"),
    [
        (os, "stat", lambda target: target.stat([MEF])[0].size == 3),
        (os, "scandir", lambda target: [info.name for info in target.files()] == [MEF]),
        (builtins, "open", lambda target: target.read_one(MEF, 100).data == b"old"),
        (os, "open", lambda target: deliver(target, mef_name(11, 20)) is None),
    ],
)
def test_a_stale_handle_is_retried(connect, local_store, fail, owner, call, use):
    local_store.put(MEF, b"old")
    failed = fail(owner, call, errno.ESTALE, times=2, when=inside(local_store))
    assert use(connect())
    assert len(failed) == 2


def test_a_handle_that_stays_stale_is_not_absent(connect, local_store, fail):
    fail(os, "stat", errno.ESTALE, when=inside(local_store))
    with pytest.raises(TargetError, match=f"cannot look for {MEF}: {os.strerror(errno.ESTALE)}"):
        connect().stat([MEF])


def test_a_vanished_directory_does_not_make_its_files_absent(connect, local_store):
    target = connect()
    staged = target.uploads.stage([target.uploads.new("mef", MEF, b"content")])
    shutil.rmtree(local_store.folder)
    with pytest.raises(TargetError, match="directory is gone; create or mount it"):
        target.uploads.find(staged)
    with pytest.raises(TargetError, match="directory is gone"):
        target.read_one(MEF, 100)
    assert not local_store.folder.exists()


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOSYS])
@pytest.mark.parametrize(
    ("drained", "has_links", "lost"),
    [(False, True, "atomic_rename"), (False, False, "exclusive_create"), (True, True, "exclusive_create")],
)
def test_without_renameat2_nothing_is_overwritten(connect, local_store, fail, code, drained, has_links, lost):
    fail(syscalls, "rename_noreplace", code)
    links = fail(os, "link", errno.EPERM, when=lambda *paths: drained or not has_links)
    target = connect(drained=drained)
    assert deliver(target, data=b"first") is None
    assert local_store.all_names() == [MEF]
    assert isinstance(deliver(target, data=b"second"), AlreadyExistsError)
    assert local_store.get(MEF) == b"first"
    assert not getattr(target.backend.abilities, lost)
    assert not (drained and links), "a link would leave a drained target in doubt after a crash"


@pytest.mark.parametrize("is_known", [False, True])
def test_a_denied_rename_proves_something_only_on_a_known_file_system(connect, fail, monkeypatch, is_known):
    if not is_known:
        monkeypatch.setattr(syscalls, "_RENAMES_ATOMICALLY", {})
    fail(syscalls, "rename_noreplace", errno.EACCES)
    with connect(drained=True) as target:
        error = deliver(target)
        assert target.backend.abilities.atomic_rename == is_known
    assert isinstance(error, PermanentError) if is_known else not error.refused


def test_without_renameat2_a_folder_can_be_moved(connect, local_store, fail):
    fail(syscalls, "rename_noreplace", errno.EINVAL)
    (local_store.folder / "rdy_1").mkdir()
    connect().move("rdy_1", "sef_1")
    assert local_store.all_names() == ["sef_1"]


def test_a_linked_file_is_delivered_though_its_unlink_fails(connect, local_store, fail):
    fail(syscalls, "rename_noreplace", errno.EINVAL)
    fail(os, "unlink", errno.EACCES, when=inside(local_store))
    assert deliver(connect()) is None
    assert local_store.get(MEF) == b"content"


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize("moment", ["write", "close", "sync", "group sync"])
def test_a_full_disk_fails_the_staging_and_leaves_nothing(
    connect, local_store, fail, monkeypatch, code, moment
):
    target = connect()
    uploads = [
        target.uploads.new("mef", mef_name(n, n), b"content")
        for n in range(40 if moment == "group sync" else 1)
    ]
    real_close = os.close

    def close(descriptor):
        was_staged = "-stage-" in os.readlink(f"/proc/self/fd/{descriptor}")
        real_close(descriptor)
        if was_staged:
            raise OSError(code, os.strerror(code))

    if moment == "close":
        monkeypatch.setattr(os, "close", close)
    elif moment == "write":
        fail(os, "write", code, when=lambda descriptor, data: data == b"content")
    else:
        fail(*((os, "fsync") if moment == "sync" else (syscalls, "sync_file_system")), code)
    answers = target.uploads.stage(uploads)
    assert {(type(answer), str(answer)) for answer in answers} == {(PermanentError, os.strerror(code))}
    assert local_store.all_names() == []


def test_a_file_whose_sync_failed_is_written_anew(connect, local_store, fail):
    # After a failed sync the kernel may drop the pages and report the next one as a success.
    fail(os, "fsync", errno.EIO, times=1)
    target = connect()
    upload = target.uploads.new("mef", MEF, b"content")
    [staged] = target.uploads.stage([upload])
    assert local_store.all_names() == [staged.token] != [upload.staging_name]


@pytest.mark.parametrize(("sync", "each_synced"), [("auto", False), ("each", True)])
def test_the_sync_option(connect, monkeypatch, sync, each_synced):
    synced = []
    monkeypatch.setattr(syscalls, "sync_file_system", lambda descriptor: True)
    monkeypatch.setattr(syscalls, "sync_path", synced.append)
    target = connect(options={"sync": sync})
    staged = target.uploads.stage([target.uploads.new("mef", mef_name(n, n), b"content") for n in range(32)])
    assert [target.backend.path(file.token) in synced for file in staged] == [each_synced] * 32


def test_a_copy_between_file_systems(connect, local_store, fail, tmp_path):
    failed = fail(os, "copy_file_range", errno.EXDEV)
    (tmp_path / "source").write_bytes(data := os.urandom(2**20 + 5))
    assert deliver(connect(), data=tmp_path / "source") is None
    assert failed and local_store.get(MEF) == data


def test_a_paused_copy_is_unseen(connect, local_store, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    target, answers = connect(), []
    upload = Upload(MEF, pipe, 2**21, ".mefpub-paused")
    copying = threading.Thread(target=lambda: answers.extend(target.uploads.stage([upload])))
    copying.start()
    with pipe.open("wb", buffering=0) as source:
        source.write(bytes(2**20))
        midway = local_store.all_names()
        source.write(bytes(2**20))
    copying.join()
    assert midway == [".mefpub-paused"]
    assert isinstance(answers[0], Staged)


def test_a_file_url_with_a_host_is_refused():
    with pytest.raises(ConfigError, match="needs an absolute path"):
        open_target("file://srv/mef")


def test_publishing_stops_where_locks_are_refused(cli, local_store, spool, fail):
    write_mef(spool, 1, 10)
    fail(fcntl, "flock", errno.ENOLCK)
    refused = cli("publish", "--spool", spool, "--to", local_store.url)
    assert refused.code == 1
    assert "cannot lock" in refused.err
    assert local_store.all_names() == []


def test_publishing_goes_on_once_the_disk_has_room(cli, local_store, spool, monkeypatch):
    source = write_mef(spool, 1, 10)
    command = ("publish", "--spool", spool, "--to", local_store.url)
    with monkeypatch.context() as patch:

        def full(*arguments):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        patch.setattr("mefpub_local.backend._copy_file", full)
        refused = cli(*command)
    assert refused.code == 1
    assert os.strerror(errno.ENOSPC) in refused.out + refused.err
    assert local_store.names("mef_") == []
    assert cli(*command).code == 0
    assert local_store.get(MEF) == source.read_bytes()


@pytest.mark.parametrize("drained", [False, True])
@pytest.mark.parametrize("sync_fails", [False, True])
def test_the_next_batch_is_staged_during_a_commit(
    cli, tmp_path, local_store, spool, monkeypatch, fail, drained, sync_fails
):
    names = [write_mef(spool, gtc, gtc).name for gtc in range(1, 81)]
    target = local_store.settings(drained=drained, batch_size=40)
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"billing": target}})
    syncs, second_sync, waits, real_rename = (
        itertools.count(1),
        threading.Event(),
        [],
        syscalls.rename_noreplace,
    )

    def is_to_fail(descriptor):
        if is_second := next(syncs) == 2:
            second_sync.set()
        return is_second and sync_fails

    def rename(source, destination):
        if destination.endswith(names[0]):
            waits.append(second_sync.wait(20))
        real_rename(source, destination)

    failed = fail(syscalls, "sync_file_system", errno.EIO, when=is_to_fail)
    monkeypatch.setattr(syscalls, "rename_noreplace", rename)
    outcome = cli("publish", "--json")

    assert (outcome.code, outcome.json["reported"], waits, len(failed)) == (0, 80, [True], sync_fails)
    assert sorted(local_store.names("mef_")) == sorted(names)
    assert not [name for name in local_store.all_names() if name.startswith(".mefpub-stage")]
