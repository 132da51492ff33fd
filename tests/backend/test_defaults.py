"""The default operations of `Backend`, on filesystems that would do harm if left to themselves."""

import gc
import io

import pytest
from fsspec import AbstractFileSystem
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile

from mefpub import open_target
from mefpub.backend import PermanentError, TransientError, Upload
from mefpub.testing.interference import with_midpoint
from samples import mef_name

MEF = mef_name(1, 10)


def on(filesystem, path):
    return open_target(str(path), filesystem=filesystem, options={"visibility": "rename"}, retries=0)


class Disk(LocalFileSystem):
    protocol = "disk"
    cachable = False


class CopyingMv(Disk):
    mv = AbstractFileSystem.mv


class FallsBack(CopyingMv):
    def mv(self, source, destination):
        super().mv(source, destination)


class CopiesItself(Disk):
    def mv(self, source, destination):
        self.cp_file(source, destination)
        self.rm_file(source)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("kind", [CopyingMv, FallsBack, CopiesItself])
def test_an_mv_that_copies_is_stopped_before_it_does(kind, wrapped, tmp_path):
    disk = kind()
    (folder := tmp_path / "mef").mkdir()
    target = on(DirFileSystem(str(tmp_path), disk), "mef") if wrapped else on(disk, folder)
    [staged] = target.uploads.stage([target.uploads.new("mef", MEF, b"content")])
    [answer] = target.uploads.commit([staged])
    assert isinstance(answer, PermanentError)
    assert f"{kind.__name__}.mv copies and deletes" in str(answer)
    assert not (folder / MEF).exists()
    disk.copy(str(folder / staged.token), str(tmp_path / "callers-copy"))
    assert (tmp_path / "callers-copy").read_bytes() == b"content"


def test_a_true_mv_keeps_its_state_and_its_parent(tmp_path):
    class Counting(Disk):
        moves = 0

        def mv(self, source, destination):
            self.moves += 1
            super().mv(source, destination)

    target = on(disk := Counting(), tmp_path)
    assert target.uploads.commit(target.uploads.stage([target.uploads.new("mef", MEF, b"content")])) == [None]
    assert (disk.moves, (tmp_path / MEF).read_bytes()) == (1, b"content")


class SentOnClose(io.BytesIO):
    """Stays open if sending fails, and so tries again when it is collected."""

    def __init__(self, fs, path, mode):
        self.fs = fs

    def close(self):
        if not self.closed:
            self.fs.send()
            super().close()

    def discard(self):
        super().close()

    def __del__(self):
        self.close()


class Buffered(AbstractBufferedFile):
    def _upload_chunk(self, final=False):
        self.fs.send()


@pytest.mark.parametrize("kind", [SentOnClose, Buffered])
@pytest.mark.parametrize(("failing", "attempts"), [("store", 1), ("source", 0)])
def test_a_failed_write_is_not_sent_later(kind, failing, attempts, tmp_path):
    class Unreachable(Disk):
        sent = 0

        def _open(self, path, mode, **options):
            return kind(self, path, mode)

        def send(self):
            self.sent += 1
            raise ConnectionResetError("the store failed")

    def bad_disk():
        raise OSError("the source failed")

    target = on(disk := Unreachable(), tmp_path)
    upload = target.uploads.new("mef", MEF, b"content")
    [answer] = target.backend.stage([with_midpoint(upload, bad_disk) if failing == "source" else upload])
    assert isinstance(answer, TransientError)
    assert str(answer) == f"the {failing} failed"
    del answer
    gc.collect()
    assert disk.sent == attempts


@pytest.fixture
def bucket():
    memory = MemoryFileSystem(global_store=False, skip_instance_cache=True)
    memory.mkdir("/mef")
    return memory, open_target("/mef", filesystem=memory, options={"visibility": "put"}, retries=0)


def opened_as(upload, data):
    class Wrapped(Upload):
        def open(self):
            return io.BytesIO(data)

    return Wrapped(upload.name, upload.source, upload.size, upload.staging_name)


@pytest.mark.parametrize("from_disk", [False, True])
def test_a_put_sends_what_the_upload_opens_and_never_a_part(bucket, tmp_path, from_disk):
    memory, target = bucket
    (tmp_path / MEF).write_bytes(b"content")
    upload = target.uploads.new("mef", MEF, tmp_path / MEF if from_disk else b"content")

    def bad_disk():
        raise FileNotFoundError("the source is gone")

    for broken, cause in (
        (opened_as(upload, b"cont"), "has 4 bytes"),
        (with_midpoint(upload, bad_disk), "gone"),
    ):
        [answer] = target.backend.commit(target.backend.stage([broken]))
        assert (type(answer), cause in str(answer), memory.ls("/mef")) == (PermanentError, True, [])
    assert target.backend.commit(target.backend.stage([opened_as(upload, b"wrapped")])) == [None]
    assert memory.cat_file(f"/mef/{MEF}") == b"wrapped"


def test_a_large_put_is_not_read_into_memory(bucket, tmp_path):
    memory, target = bucket
    (tmp_path / MEF).write_bytes(bytes(33 << 20))
    upload = opened_as(target.uploads.new("mef", MEF, tmp_path / MEF), b"")
    assert target.backend.commit(target.backend.stage([upload])) == [None]
    assert memory.size(f"/mef/{MEF}") == 33 << 20
