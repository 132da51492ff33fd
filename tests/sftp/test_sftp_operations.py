"""Each operation, on OpenSSH and on the plain test server."""

import errno
import io
import os
import random

import pytest

from mefpub.backend import AlreadyExistsError, NotFoundError, PermanentError, Staged, TooLargeError, Upload
from mefpub.errors import TargetError
from mefpub.storage.open import open_target
from mefpub_sftp.filesystem import SftpFileSystem


@pytest.fixture(params=["sftp", "openssh"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def target(store):
    with open_target(**store.settings(retries=0)) as target:
        yield target


def test_files_of_every_size_arrive_and_come_back(store, target, tmp_path):
    sizes = [0, 1, 32767, 32768, 32769, 261120, 261121, 2 << 20, (5 << 20) + 7]
    files = {f"mef_{size}": random.Random(size).randbytes(size) for size in sizes}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    staged = target.uploads.stage([target.uploads.new("mef", name, tmp_path / name) for name in files])
    assert store.names() == []
    assert target.uploads.commit(staged) == [None] * len(files)
    assert {name: store.get(name) for name in store.all_names()} == files
    assert [file.mtime_ns for file in staged] == [int(store.mtime(name)) * 10**9 for name in files]
    assert [content.data for content in target.read(list(files), 6 << 20)] == list(files.values())
    assert [target.filesystem.cat_file(name) for name in files] == list(files.values())


def test_a_large_batch_keeps_its_order(store, target):
    files = {f"mef_{number}": b"%d" % number for number in range(600)}
    assert not any(
        target.uploads.commit(
            target.uploads.stage([target.uploads.new("mef", *file) for file in files.items()])
        )
    )
    assert sorted(info.name for info in target.files()) == sorted(files)
    assert [content.data for content in target.read(list(files), 10)] == list(files.values())
    target.remove(list(files))
    assert store.all_names() == []


@pytest.mark.parametrize("limit", [0, 10, 32768, 300_000])
def test_the_limit_of_a_read_is_exact(store, target, limit):
    store.put("fits", bytes(limit))
    store.put("over", bytes(limit + 1))
    fits, over, absent = target.read(["fits", "over", "absent"], limit)
    assert (len(fits.data), type(over), absent) == (limit, TooLargeError, None)


@pytest.mark.parametrize("drained", [False, True])
def test_a_commit_never_overwrites(store, drained):
    store.put("mef_a", b"theirs")
    with open_target(**store.settings(drained=drained)) as target:
        staged = [
            target.uploads.stage([target.uploads.new("mef", name, b"ours")])[0]
            for name in ("mef_a", "mef_b", "mef_b")
        ]
        answers = target.uploads.commit([*staged, Staged("mef_c", ".gone")])
        assert list(map(type, answers)) == [AlreadyExistsError, type(None), AlreadyExistsError, NotFoundError]
        assert target.uploads.find(staged) == [True, False, True]
        assert target.backend.abilities.atomic_rename == (drained and target.backend.client.server.is_openssh)
    assert store.get("mef_a") == b"theirs"


def test_a_missing_folder_is_not_taken_for_a_missing_staged_copy(target):
    [answer] = target.uploads.commit(
        target.uploads.stage([target.uploads.new("file", "nowhere/mef_a", b"a")])
    )
    assert type(answer) is PermanentError


def test_folders(store, target):
    target.make_folder("a/b")
    target.make_folder("a/b")
    assert target.uploads.commit(target.uploads.stage([target.uploads.new("file", "a/b/file", b"x")])) == [
        None
    ]
    target.move("a/b", "a/c")
    assert [(info.name, info.is_folder) for info in target.files("a")] == [("a/c", True)]
    assert [(info.name, info.size) for info in target.files("a/c")] == [("a/c/file", 1)]
    assert "folder" in str(target.read(["a"], 10)[0])
    target.make_folder("empty")
    with pytest.raises(AlreadyExistsError):
        target.move("a", "empty")
    with pytest.raises(TargetError, match="not empty"):
        target.remove_folder("a/c")
    target.remove(["a/c/file"])
    for name in ("a/c", "a", "empty", "never"):
        target.remove_folder(name)
    assert store.all_names() == []


def test_a_listing_follows_links_and_keeps_odd_names(store, target):
    odd = os.fsdecode(b"caf\xe9 \n*")
    store.put(odd, b"12345")
    (store.folder / "link").symlink_to(odd)
    (store.folder / "dangling").symlink_to("nothing")
    assert {info.name: info.size for info in target.files()} == {odd: 5, "link": 5}
    assert target.read_one(odd, 10).data == b"12345"


def test_a_missing_directory_is_named_and_not_made(store, target):
    store.folder.rmdir()
    with pytest.raises(TargetError, match="does not exist"):
        target.stat(["x"])
    store.folder.touch()
    with pytest.raises(TargetError, match="is not a directory"):
        target.stat(["x"])


def test_a_local_file_that_is_gone_or_changed_fails_no_other(store, target, tmp_path):
    (tmp_path / "short").write_bytes(b"abc")
    gone, short, good = target.uploads.stage(
        [
            target.uploads.new("file", "a", tmp_path / "gone", 3),
            target.uploads.new("file", "b", tmp_path / "short", 4),
            target.uploads.new("file", "c", b""),
        ]
    )
    assert "cannot read" in str(gone)
    assert "no longer has 4 bytes" in str(short)
    assert store.all_names() == [good.token]


def test_a_path_may_start_at_the_login_directory(sftp_server):
    (sftp_server.home / "in").mkdir()
    with open_target(sftp_server.url("/~/in"), options=sftp_server.options) as target:
        assert target.uploads.commit(target.uploads.stage([target.uploads.new("mef", "mef_a", b"a")])) == [
            None
        ]
    assert os.listdir(sftp_server.home / "in") == ["mef_a"]


def test_the_fsspec_filesystem(store, target):
    fs, root = target.backend.fs, str(store.folder)
    fs.makedirs(f"{root}/a/b")
    fs.pipe_file(f"{root}/a/one", b"one")
    with fs.open(f"{root}/a/b/two", "w") as file:
        file.write("two")
    with pytest.raises(FileExistsError):
        fs.mv(f"{root}/a/one", f"{root}/a/b/two")
    fs.mv(f"{root}/a/one", f"{root}/one")
    assert fs.find(root) == [f"{root}/a/b/two", f"{root}/one"]
    assert fs.cat_file(f"{root}/one", 1) == b"ne"
    assert fs.read_text(f"{root}/a/b/two") == "two"
    assert fs.modified(f"{root}/one").timestamp() == int(store.mtime("one"))
    with open_target(root, filesystem=fs) as other:
        assert other.backend.name == "sftp"
        assert other.read_one("one", 10).data == b"one"
    fs.rm_file(f"{root}/one")
    assert not fs.exists(f"{root}/one")
    target.close()
    with pytest.raises(OSError, match="closed"):
        fs.exists(f"{root}/one")


def test_a_callers_subclass_carries_every_request(store, target):
    calls = set()

    class Guarded(SftpFileSystem):
        writable = False

        def _open(self, path, mode="rb", **options):
            if mode == "wb" and not self.writable:
                raise PermissionError(errno.EACCES, "not today")
            calls.add(mode)
            return super()._open(path, mode, **options)

        def mv(self, *paths, **options):
            calls.add("mv")
            super().mv(*paths, **options)

    fs, data = Guarded(target.backend.fs.client), random.Random(0).randbytes(3 << 20)
    with open_target(str(store.folder), filesystem=fs, retries=0) as guarded:
        assert "not today" in str(guarded.uploads.stage([guarded.uploads.new("mef", "mef_a", data)])[0])
        assert store.all_names() == []
        fs.writable = True
        assert guarded.uploads.commit(guarded.uploads.stage([guarded.uploads.new("mef", "mef_a", data)])) == [
            None
        ]
        assert guarded.read_one("mef_a", 4 << 20).data == store.get("mef_a") == data
    assert calls == {"wb", "mv", "rb"}


@pytest.mark.parametrize("size", [600_000, 3 << 20])
def test_an_upload_is_read_through_its_stream_in_pieces(store, target, size):
    data, pieces = random.Random(size).randbytes(size), []

    class Trickle(io.BytesIO):
        def read(self, wanted):
            pieces.append(wanted)
            return super().read(min(wanted, 20_000))

    class Streamed(Upload):
        def open(self):
            return Trickle(data)

    (store.folder / "day").mkdir()
    staged = target.backend.stage([Streamed("day/mef_a", b"", size, "day/.staged")])
    assert target.backend.commit(staged) == [None]
    assert store.get("day/mef_a") == data
    assert max(pieces) <= 255 * 1024
