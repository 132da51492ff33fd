"""The default operations of `Backend`, on filesystems that would do harm if left to themselves."""

import gc
import io

import pytest
from fsspec import AbstractFileSystem
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from mefpub import open_target
from mefpub.backend import PermanentError, TransientError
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
    [staged] = target.stage([target.upload(MEF, b"content")])
    [answer] = target.commit([staged])
    assert isinstance(answer, PermanentError)
    assert f"{kind.__name__}.mv copies and deletes" in str(answer)
    assert not (folder / MEF).exists()
    disk.copy(str(folder / staged.token), str(tmp_path / "lenders-copy"))
    assert (tmp_path / "lenders-copy").read_bytes() == b"content"


def test_a_true_mv_keeps_its_state_and_its_parent(tmp_path):
    class Counting(Disk):
        moves = 0

        def mv(self, source, destination):
            self.moves += 1
            super().mv(source, destination)

    target = on(disk := Counting(), tmp_path)
    assert target.commit(target.stage([target.upload(MEF, b"content")])) == [None]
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
    upload = target.upload(MEF, b"content")
    [answer] = target.backend.stage([with_midpoint(upload, bad_disk) if failing == "source" else upload])
    assert isinstance(answer, TransientError)
    assert str(answer) == f"the {failing} failed"
    del answer
    gc.collect()
    assert disk.sent == attempts
