"""A fault at every I/O step of each transition. The command then runs again, and must end as if none came."""

import errno
import io
import itertools
import os
import shutil
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from clocks import FakeClock
from mefpub import (
    MefpubError,
    archive_stream,
    check_stream,
    expire_stream,
    fill_stream,
    generate_mefs,
    list_stream,
    write_stream,
)
from mefpub.backend import Backend, FileInfo, Visibility, hookimpl
from mefpub.registry.plugins import Registry
from mefpub_local import syscalls
from mefpub_local.backend import LocalBackend
from stream_rig import Engine, gtcs_in, ids, ids_in, lines, named_range, paths, stored, through

pytestmark = pytest.mark.parametrize("kind", ["crash before", "crash after", "error", "lost reply"])


class Crash(BaseException):
    """The process is dead: no later step has any effect."""


class Disk:
    """Counts the steps that change something, fails one, and knows what a power cut could still undo."""

    def __init__(self, kind=None, at=-1):
        self.kind, self.at, self.steps = kind, at, 0
        self.unsynced = set()
        self.on_rename = lambda destination: None

    def step(self, action, partly=lambda: None):
        self.steps += 1
        if self.steps - 1 < self.at or self.kind is None:
            return action()
        if self.steps - 1 > self.at:
            if self.kind.startswith("crash"):
                raise Crash
            return action()
        (action if self.kind in ("crash after", "lost reply") else partly)()
        raise Crash if self.kind.startswith("crash") else OSError(errno.EIO, "injected")

    @contextmanager
    def in_place(self):
        real = {name: getattr(os, name) for name in ("open", "write", "rename", "unlink", "mkdir", "rmdir")}
        noreplace = syscalls.rename_noreplace

        def create(path, flags, *rest):
            if not (flags & os.O_EXCL and flags & os.O_WRONLY):
                return real["open"](path, flags, *rest)
            self.step(lambda: os.close(real["open"](path, flags, *rest)))
            self.unsynced.add(os.stat(os.path.dirname(path)).st_ino)
            return real["open"](path, os.O_WRONLY)

        def write(descriptor, data):
            self.unsynced.add(os.fstat(descriptor).st_ino)
            torn = data[: len(data) // 2]
            return self.step(lambda: real["write"](descriptor, data), lambda: real["write"](descriptor, torn))

        def renaming(rename):
            def checked(source, destination):
                assert os.stat(source).st_ino not in self.unsynced, f"{source} is renamed before it is synced"
                self.on_rename(Path(destination))
                rename(source, destination)
                self.unsynced.add(os.stat(os.path.dirname(destination)).st_ino)

            return lambda *names: self.step(lambda: checked(*names))

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "open", create)
            patch.setattr(os, "write", write)
            patch.setattr(
                os, "fsync", lambda fd: self.step(lambda: self.unsynced.discard(os.fstat(fd).st_ino))
            )
            patch.setattr(os, "rename", renaming(real["rename"]))
            patch.setattr(syscalls, "rename_noreplace", renaming(noreplace))
            for name in ("unlink", "mkdir", "rmdir"):
                patch.setattr(os, name, lambda *given, name=name: self.step(lambda: real[name](*given)))
            yield


class Bucket:
    """A plugin for `bucket://`: an object store in memory, with no rename and no directories."""

    def __init__(self):
        self.objects = {}
        self.disk = Disk()

    @hookimpl
    def mefpub_backends(self):
        bucket = self

        class InMemory(Backend):
            api_version = 1
            name = "bucket"
            schemes = ("bucket",)
            visibility = Visibility.PUT
            mtime_semantics = LocalBackend.mtime_semantics

            def connect(self):
                return bucket

            def scan(self, folder, prefixes, brief):
                base = f"{folder}/" if folder else ""
                inside = (name.removeprefix(base) for name in bucket.objects if name.startswith(base))
                for name in {base + rest.partition("/")[0] for rest in inside}:
                    yield self._stat(name) if name in bucket.objects else FileInfo(name, is_folder=True)

            def _stat(self, name):
                return FileInfo(name, len(self.open(name).read()), 10**9)

            def open(self, name):
                if name not in bucket.objects:
                    raise FileNotFoundError(name)
                return io.BytesIO(bucket.objects[name])

            def write(self, upload, path):
                with upload.open() as source:
                    bucket.disk.step(lambda: bucket.objects.update({upload.name: source.read()}))

            def remove(self, names):
                def remove_one(name):
                    bucket.disk.step(lambda: bucket.objects.pop(name, None))

                return self.each(names, remove_one)

        return [InMemory]


BUCKET = Bucket()
PLUGINS = Registry([BUCKET])


@pytest.fixture
def engine(tmp_path):
    BUCKET.objects.clear()
    return Engine(tmp_path / "engine", gtcs_per_file=3, files_per_dir=2, reorder_window=0)


def given():
    return {"clock": FakeClock(time.time()), "plugins": PLUGINS}


def each_fault(engine, kind, command):
    """From the same start each time, run `command` with a fault at its next step, and yield."""
    start, objects = engine.folder.with_name("start"), dict(BUCKET.objects)
    shutil.copytree(engine.folder, start)
    for at in itertools.count():
        shutil.rmtree(engine.folder)
        shutil.copytree(start, engine.folder)
        BUCKET.objects, BUCKET.disk = dict(objects), Disk(kind, at)
        with BUCKET.disk.in_place(), suppress(Crash, MefpubError):
            command(BUCKET.disk)
        steps, BUCKET.disk = BUCKET.disk.steps, Disk()
        with BUCKET.disk.in_place():
            yield
        if steps <= at:
            assert at > 8
            return


def hidden_litter(engine):
    own = (path.name for path in engine.folder.rglob("*") if path.is_file() and ".mefpub" in str(path))
    names = (*own, *(name for name in BUCKET.objects if ".mefpub" in name))
    return [name for name in names if not name.endswith((".lock", ".json")) and "-expired_" not in name]


def assert_clean(engine, *trees):
    for tree in trees:
        assert check_stream(engine.config, tree, plugins=PLUGINS).findings == ()
    assert hidden_litter(engine) == []


class Slowly(io.BytesIO):
    """One line at a time, with a pause that makes the writer sync."""

    def __init__(self, data, clock):
        super().__init__(data)
        self.clock = clock

    def read1(self, size):
        self.clock.advance(1)
        return self.readline()


@pytest.mark.parametrize("compress", [True, False])
def test_write_rotate_and_seal(engine, kind, compress):
    engine.set("stream", compress=compress)
    order, promised = [1, 2, 3, 4, 7, 5, 8, 6], set()

    def write(disk):
        def on_stored(gtcs):
            visible = [path for path in engine.tree.rglob("*") if ".mefpub" not in str(path)]
            assert not disk.unsynced & {path.stat().st_ino for path in (engine.tree, *visible)}
            promised.update(through(gtcs.min_gtc, gtcs.max_gtc))

        promised.clear()
        clock = FakeClock(0)
        write_stream(engine.config, Slowly(lines(order), clock), on_stored=on_stored, clock=clock)

    for _ in each_fault(engine, kind, write):
        assert engine.write([]).findings == ()
        assert promised <= set(stored(engine.tree))
        engine.write(order)
        assert stored(engine.tree) == through(1, 8)
        assert_clean(engine, None)
        assert {len(os.listdir(folder)) for folder in engine.tree.glob("rdy_*")} == {2}
        assert [len(os.listdir(folder)) for folder in engine.tree.glob("dir_*")] in ([], [1])


def test_the_recovery_of_an_open_file(engine, kind):
    engine.write([1, 2])
    [path] = paths(engine.tree)
    (engine.tree / "cur_events/mtx_1_1_1.gz").write_bytes((engine.tree / path).read_bytes() + b"\x1f\x8b")
    shutil.rmtree((engine.tree / path).parent)
    for _ in each_fault(engine, kind, lambda disk: engine.write([])):
        engine.write([])
        assert stored(engine.tree) == [1, 2]
        assert_clean(engine, None)


def archived(engine):
    """The archive's files, each checked against its name."""
    files = BUCKET.objects or {path: (engine.archive / path).read_bytes() for path in paths(engine.archive)}
    return {name: gtcs_in(name, data) for name, data in files.items() if ".mefpub" not in name}


@pytest.mark.parametrize("archive", ["archive", "bucket://shared"])
def test_archive(engine, kind, archive):
    engine.set("stream", archive=archive)
    engine.write(through(1, 12))
    final = [path.replace("rdy", "sef").replace("evt", "sef") for path in paths(engine.tree)]
    for _ in each_fault(engine, kind, lambda disk: archive_stream(engine.config, **given())):
        copies = archived(engine)
        whole = {
            file.path
            for file in list_stream(engine.config, "archive", plugins=PLUGINS).files
            if file.state == "archived" and file.path.startswith("sef_")
        }
        assert whole in (set(), set(final[:2]), set(final))
        for path in paths(engine.tree):
            assert "/evt_" in path or named_range(path) in map(named_range, copies)
            assert path.startswith("rdy_") or path in whole
        assert archive_stream(engine.config, **given()).findings == ()
        assert paths(engine.tree) == sorted(archived(engine), key=named_range) == final
        assert_clean(engine, None, "archive")


@pytest.mark.parametrize("source", ["standby", "log"])
def test_fill(engine, kind, source):
    Engine(engine.folder / "standby", gtcs_per_file=3).write(through(1, 12))
    engine.set("stream", fill_from=["standby/tree"], files_per_dir=2)
    engine.write([1, 7, 9, 11])
    engine.set("stream", files_per_dir=9)
    engine.write([12, 14])

    def fill(disk=None):
        log = io.BytesIO(lines(through(1, 12))) if source == "log" else None
        return fill_stream(engine.config, transaction_log=log, **given())

    for _ in each_fault(engine, kind, fill):
        assert len(stored(engine.tree)) == len(set(stored(engine.tree)))
        fill()
        assert stored(engine.tree) == [*through(1, 12), 14]
        assert [finding.kind for finding in check_stream(engine.config).findings] == ["gap"]
        assert hidden_litter(engine) == []


@pytest.mark.parametrize("archive", ["archive", "bucket://shared"])
def test_expire(engine, kind, archive):
    engine.set("stream", archive=archive, retention="0s")
    engine.write([1, 2, 3])
    generate_mefs(engine.config, flush=True, **given())
    engine.write([4, 5, 6])
    archive_stream(engine.config, **given())
    expire_stream(engine.config, **given())
    engine.write(through(10, 18))
    generate_mefs(engine.config, flush=True, **given())
    engine.write([7, 8, 9, 19])
    archive_stream(engine.config, **given())
    for _ in each_fault(engine, kind, lambda disk: expire_stream(engine.config, **given())):
        for tree in (None, "archive"):
            assert check_stream(engine.config, tree, plugins=PLUGINS).findings == ()
        assert engine.write(through(1, 19)).stored == 0
        assert len(expire_stream(engine.config, **given()).kept) == 1
        assert (list(archived(engine).values()), stored(engine.tree)) == ([[7, 8, 9]], [7, 8, 9, 19])
        assert_clean(engine, None, "archive")
        assert len(list(engine.tree.glob("sef_*"))) == 1


@pytest.mark.parametrize("state", ["kept", "lost"])
def test_generate_beside_a_publisher_that_takes_each_mef_away(engine, kind, state):
    engine.set("generate", max_events=3)
    engine.write([*through(1, 7), 9])
    taken = []

    def take():
        for mef in engine.mefs():
            taken.append((named_range(mef), ids_in(mef)))
            mef.unlink()

    def generate(disk):
        def is_recorded(destination):
            if destination.name.startswith("mef_") and not engine.mefs():
                assert not disk.unsynced

        disk.on_rename = is_recorded
        generate_mefs(engine.config, flush=True, **given())

    for _ in each_fault(engine, kind, generate):
        taken.clear()
        take()
        if state == "lost":
            for path in engine.spool.glob(".mefpub/*"):
                path.unlink()
        generate_mefs(engine.config, flush=True, **given())
        take()
        assert [gtc for pair, _ in sorted(taken) for gtc in through(*pair)] == [*through(1, 7), 9]
        assert [each for _, events in sorted(taken) for each in events] == ids([*through(1, 7), 9])
        assert hidden_litter(engine) == []
