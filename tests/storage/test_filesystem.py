"""`Target.filesystem` does what a user of fsspec expects, on every built-in backend."""

import gzip
import io
from datetime import UTC, datetime

import pytest
from fsspec.tests import abstract

from mefpub import DamagedFileError, TargetError, open_target
from servers.store import FolderStore

TIME = 1681538341
DIGITS = b"0123456789"
FILES = {
    "lst_1.txt": DIGITS,
    "lst_2.txt": "Zürich\r\ntwo\n".encode(),
    "mef_1.gz": gzip.compress(b"<events/>"),
    "sef_1/a": b"a",
    "sef_1/deep/b": b"",
    "sef_10/c": b"c",
}


@pytest.fixture(params=["local", "openssh", "s3", "gcs", "generic"])
def store(request, tmp_path):
    if request.param == "generic":
        return FolderStore(tmp_path / "target", f"local://{tmp_path}/target", {"visibility": "rename"})
    return request.getfixturevalue(f"{request.param}_store")


def make_folder(store, name):
    if isinstance(store, FolderStore):
        (store.folder / name).mkdir(parents=True, exist_ok=True)


def put(store, name, data=b""):
    make_folder(store, name.rpartition("/")[0])
    store.put(name, data)


@pytest.fixture
def empty(store):
    with open_target(store.url, options=store.options) as target:
        yield target.filesystem


@pytest.fixture
def fs(store, empty):
    for name, data in FILES.items():
        put(store, name, data)
    return empty


class TestFsspecsOwnTests(abstract.AbstractFixtures, abstract.AbstractGetTests):
    """Its copy, put, pipe and open tests do not apply: each writes, and this filesystem is read-only."""

    @pytest.fixture
    def fs(self, store, empty):
        # The tests make their files through the filesystem, so those calls go to the store directly.
        empty.mkdir = empty.makedirs = lambda path: make_folder(store, path)
        empty.touch = empty.pipe = lambda path, value=b"": put(store, path, value)
        empty.rm = lambda path, recursive: None
        return empty

    @pytest.fixture
    def fs_path(self):
        return ""

    @pytest.fixture
    def local_path(self, tmp_path_factory):
        return str(tmp_path_factory.mktemp("downloads"))

    # Its thirty patterns ask nothing new of a backend, so they run once, below.
    test_get_glob_edge_cases = None


@pytest.mark.parametrize("store", ["local"], indirect=True)
class TestFsspecsPatterns(abstract.AbstractFixtures):
    fs, fs_path = TestFsspecsOwnTests.fs, TestFsspecsOwnTests.fs_path
    local_path = TestFsspecsOwnTests.local_path
    test_get_glob_edge_cases = abstract.AbstractGetTests.test_get_glob_edge_cases


def test_listing(fs):
    top = ["lst_1.txt", "lst_2.txt", "mef_1.gz", "sef_1", "sef_10"]
    assert [fs.ls(root, detail=False) for root in ("", "/", ".", "mefpub://")] == [top] * 4
    assert fs.ls("sef_1/") == [fs.info("sef_1/a"), {"name": "sef_1/deep", "type": "directory", "size": 0}]
    assert fs.ls("sef_1/a", detail=False) == ["sef_1/a"]
    assert fs.find("") == sorted(FILES)
    assert fs.find("sef_1", withdirs=True) == ["sef_1", "sef_1/a", "sef_1/deep", "sef_1/deep/b"]
    assert list(fs.walk("sef_1")) == [("sef_1", ["deep"], ["a"]), ("sef_1/deep", [], ["b"])]
    assert fs.du("") == sum(map(len, FILES.values()))


def test_glob(fs):
    assert fs.glob("lst_*") == fs.glob("/*_[12].txt") == ["lst_1.txt", "lst_2.txt"]
    assert fs.glob("sef_*/?") == ["sef_1/a", "sef_10/c"]
    assert fs.glob("**/b") == fs.glob("sef_1/deep/b") == ["sef_1/deep/b"]
    assert fs.glob("sef_*/") == ["sef_1", "sef_10"]
    assert fs.glob("**") == sorted([*FILES, "sef_1", "sef_1/deep", "sef_10"])
    assert fs.glob("rep_*") == fs.glob("absent/*") == fs.glob("absent") == []


def test_cat(fs):
    assert fs.cat("lst_1.txt") == fs.cat_file("/lst_1.txt") == DIGITS
    assert fs.cat(list(FILES)) == FILES
    assert fs.cat("sef_1*/?") == {"sef_1/a": b"a", "sef_10/c": b"c"}
    assert fs.cat("sef_1/**", on_error="omit") == {"sef_1/a": b"a", "sef_1/deep/b": b""}
    assert fs.cat(["lst_1.txt", "absent"], on_error="omit") == {"lst_1.txt": DIGITS}
    assert isinstance(fs.cat(["absent"], on_error="return")["absent"], FileNotFoundError)
    assert fs.cat([]) == {}


def test_the_limit_and_literal_names_apply_to_one_file_too(fs, store):
    put(store, "lst_[12].txt", b"literal")
    assert fs.cat("lst_[12].txt", expand=False) == b"literal"
    assert fs.cat("lst_1.txt", limit=10) == DIGITS
    for path in "lst_1.txt", ["lst_1.txt"], "lst_1*":
        with pytest.raises(DamagedFileError):
            fs.cat(path, limit=9)


@pytest.mark.parametrize(
    ("source", "copied"),
    [
        ("lst_1.txt", ["lst_1.txt"]),
        ("lst_1*", ["lst_1.txt"]),
        ("lst_*", ["lst_1.txt", "lst_2.txt"]),
        ("sef_10", ["sef_10/c"]),
        ("sef_10/", ["c"]),
        ("/", sorted(FILES)),
    ],
)
def test_get_from_the_top_of_the_target(fs, tmp_path, source, copied):
    (folder := tmp_path / "copies").mkdir()
    fs.get(source, str(folder), recursive=True)
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files == {name: FILES.get(name, b"c") for name in copied}


def test_ranges(fs):
    for start, end in (2, 5), (7, None), (None, 3), (-3, None), (2, -2), (8, 99), (99, None):
        assert fs.cat_file("lst_1.txt", start, end) == DIGITS[start:end]
    assert fs.cat("lst_1.txt", start=1, end=3) == b"12"
    assert fs.cat_ranges(["lst_1.txt", "sef_1/a"], [4, 0], [6, 1]) == [b"45", b"a"]
    assert (fs.head("lst_1.txt", 2), fs.tail("lst_1.txt", 2), fs.tail("sef_1/a", 9)) == (b"01", b"89", b"a")


def test_open(fs, store):
    with fs.open("lst_2.txt", "r", encoding="utf-8") as text:
        assert list(text) == ["Zürich\n", "two\n"]
    with fs.open("mef_1.gz", compression="infer") as content:
        assert content.read() == b"<events/>"
    put(store, "large", large := DIGITS * 30_000)
    with fs.open("large") as file:
        for place in (200_003, 1), (5, 0), (-4, io.SEEK_END), (0, 0):
            at = file.seek(*place)
            assert (file.read(7), file.tell()) == (large[at : at + 7], min(at + 7, len(large)))
            # Another request while the file is open.
            assert fs.cat("sef_1/a") == b"a"
        assert file.read() == large[7:]
    assert file.closed


def test_details(fs):
    for name, kind in ("", "directory"), ("sef_1", "directory"), ("sef_1/a", "file"), ("sef_", None):
        answers = fs.exists(name), fs.lexists(name), fs.isdir(name), fs.isfile(name)
        assert answers == (bool(kind), bool(kind), kind == "directory", kind == "file")
    info = fs.info("/lst_1.txt")
    assert info == {"name": "lst_1.txt", "type": "file", "size": 10, "mtime": info["mtime"]}
    assert fs.modified("lst_1.txt") == datetime.fromtimestamp(info["mtime"], UTC)
    assert (fs.size("lst_1.txt"), fs.sizes(["sef_1/a", "sef_1/deep/b"])) == (10, [1, 0])


@pytest.mark.parametrize(("offset", "seconds"), [(0, 0), ("2h", 7200), ("America/Los_Angeles", -7 * 3600)])
def test_modified_undoes_the_mtime_offset(store, offset, seconds):
    store.put("lst_1.txt", DIGITS, mtime=TIME + seconds)
    with open_target(store.url, options=store.options, mtime_offset=offset) as target:
        fs = target.filesystem
        assert fs.modified("lst_1.txt") == datetime.fromtimestamp(TIME, UTC)
        assert fs.info("lst_1.txt")["mtime"] == fs.ls("")[0]["mtime"] == TIME


def test_a_missing_file(fs, tmp_path):
    def get(name):
        fs.get(name, str(tmp_path / "copy"))

    for name in "absent", "sef_1/absent", "absent/a":
        assert not fs.exists(name)
        for call in fs.ls, fs.info, fs.size, fs.modified, fs.cat, fs.open, get, lambda one: fs.cat([one]):
            with pytest.raises(FileNotFoundError):
                call(name)
    assert not (tmp_path / "copy").exists()
    assert not (fs.exists("lst_1.txt/a") or fs.isfile("lst_1.txt/a/b") or fs.glob("lst_1.txt/a/*"))


def test_a_folder_is_no_file(fs):
    for call in fs.cat, fs.open, fs.modified, lambda name: fs.cat([name]):
        # On an object store it is just absent.
        with pytest.raises(OSError):
            call("sef_1")


def test_no_path_leads_out_of_the_target(fs, store):
    if isinstance(store, FolderStore):
        (store.folder.parent / "secret").write_bytes(b"secret")
    assert fs.cat("sef_1/../lst_1.txt") == DIGITS
    for name in "..", "../secret", "/../secret", "sef_1/../../secret", "mefpub://../secret":
        for call in fs.ls, fs.info, fs.exists, fs.cat, fs.open, fs.glob, fs.find, lambda one: fs.cat([one]):
            with pytest.raises(PermissionError, match="leads out of the target"):
                call(name)


def test_every_write_is_refused(fs, tmp_path):
    (local := tmp_path / "local").write_bytes(b"new")
    writes = [
        *((name, "lst_1.txt") for name in ("rm", "rm_file", "delete", "touch")),
        *((name, "new") for name in ("mkdir", "makedir", "makedirs", "mkdirs")),
        ("rmdir", "sef_1"),
        *((name, "lst_1.txt", "new") for name in ("mv", "move", "rename", "cp", "copy", "cp_file")),
        *((name, "new", b"new") for name in ("pipe", "pipe_file", "write_bytes")),
        *((name, str(local), "new") for name in ("put", "put_file", "upload")),
        *(("open", "lst_1.txt", mode) for mode in ("wb", "w", "ab", "xb", "r+b")),
        ("write_text", "new", "text"),
    ]
    for method, *arguments in writes:
        with pytest.raises(PermissionError, match="read-only"):
            getattr(fs, method)(*arguments)
    assert fs.cat(fs.find("")) == FILES


def test_a_missing_target_is_an_error_and_not_empty(tmp_path):
    fs = open_target(tmp_path / "absent").filesystem
    for call in fs.ls, fs.find, fs.exists, fs.isdir, fs.isfile, fs.glob, lambda name: list(fs.walk(name)):
        for name in "", "sef_1":
            with pytest.raises(TargetError, match="does not exist"):
                call(name)
