"""A filesystem that a caller supplies carries the requests, whatever class it extends."""

import os
import shutil

import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from mefpub import TargetError, audit_target, make_config, open_target, publish_spool
from mefpub.backend import TransientError
from samples import mef_name, write_mef

MEF = mef_name(1, 10)


def recording(base, **arguments):
    class Recording(base):
        is_read_only = False

        def note(self, method, path):
            if self.is_read_only and method != "read":
                raise PermissionError("this filesystem is read-only")
            self.calls.append((method, os.path.basename(path)))

        def _open(self, path, mode="rb", **options):
            self.note("read" if mode == "rb" else "write", path)
            return super()._open(path, mode, **options)

        def pipe_file(self, path, *more, **options):
            self.note("write", path)
            return super().pipe_file(path, *more, **options)

        def mv(self, source, destination):
            self.note("write", destination)
            return super().mv(source, destination)

    filesystem = Recording(skip_instance_cache=True, **arguments)
    filesystem.calls = []
    return filesystem


@pytest.fixture(params=["local", "memory"])
def supplied(request, local_store):
    if request.param == "local":
        filesystem, options = recording(LocalFileSystem), {}
    else:
        filesystem, options = recording(MemoryFileSystem, global_store=False), {"visibility": "put"}
        filesystem.mkdir(local_store.url)
    with open_target(local_store.url, filesystem=filesystem, options=options, timezone="UTC") as target:
        yield filesystem, target


def publish(target, spool):
    write_mef(spool, 1, 10)
    return publish_spool(make_config({"timezone": "UTC", "spool": {"path": spool}}), [target]).targets[0]


def test_a_subclass_sees_every_file_that_is_written_or_read(supplied, local_store, spool):
    filesystem, target = supplied
    result = publish(target, spool)
    assert not (result.error or result.findings)
    names = sorted(map(os.path.basename, filesystem.find(local_store.url)))
    assert [name[:4] for name in names if name[0] != "."] == ["lst_", "mef_", "rep_"]
    assert {("write", name) for name in names} <= set(filesystem.calls)
    filesystem.calls.clear()
    assert audit_target(target).files == 1
    assert ("read", names[-1]) in filesystem.calls


def test_a_subclass_that_refuses_writes_gets_none(supplied, local_store, spool):
    filesystem, target = supplied
    filesystem.is_read_only = True
    assert "read-only" in str(publish(target, spool).error)
    assert filesystem.find(local_store.url) == local_store.all_names() == []
    assert (spool / MEF).exists()


def test_the_stock_class_keeps_the_stricter_system_calls(local_store):
    assert open_target(local_store.url, filesystem=LocalFileSystem()).backend.abilities.exclusive_create


def test_what_a_subclass_writes_is_synced(local_store, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.readlink(f"/proc/self/fd/{file}")))
    uploads = open_target(local_store.url, filesystem=recording(LocalFileSystem)).uploads
    [staged] = uploads.stage([uploads.new("mef", MEF, b"content")])
    assert uploads.commit([staged]) == [None]
    assert synced == [str(local_store.folder / staged.token), local_store.url, local_store.url]


def test_a_vanished_directory_is_neither_empty_nor_made_again(local_store):
    target = open_target(local_store.url, filesystem=recording(LocalFileSystem, auto_mkdir=True))
    assert target.filesystem.ls("") == []
    shutil.rmtree(local_store.folder)
    with pytest.raises(TargetError, match="directory is gone"):
        target.filesystem.exists(MEF)
    assert "directory is gone" in str(*target.uploads.stage([target.uploads.new("mef", MEF, b"content")]))
    assert not local_store.folder.exists()


@pytest.mark.parametrize("drained", [False, True])
def test_a_rename_that_fails_after_the_file_showed_is_not_denied(local_store, drained):
    class Copying(LocalFileSystem):
        def mv(self, source, destination):
            if not drained:  # Or else a consumer has taken it already.
                shutil.copy(source, destination)
            raise PermissionError("cannot remove the source")

    uploads = open_target(local_store.url, filesystem=Copying(), drained=drained).uploads
    [answer] = uploads.commit(uploads.stage([uploads.new("mef", MEF, b"content")]))
    assert isinstance(answer, TransientError) and not answer.refused
