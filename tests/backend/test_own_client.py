"""A backend that has a client of its own, and no fsspec filesystem."""

import io
import time

from mefpub import check_target, open_target
from mefpub.backend import (
    AlreadyExistsError,
    Backend,
    FileInfo,
    MtimeClock,
    MtimeSemantics,
    NotFoundError,
    StampedAt,
    Visibility,
    hookimpl,
)


def plugin_on(files):
    class InMemory(Backend):
        name, schemes, visibility = "own", ("own",), Visibility.PUT
        mtime_semantics = MtimeSemantics(
            field="mtime",
            clock=MtimeClock.HOST,
            stamped_at=StampedAt.LAST_WRITE,
            resolution=1,
            kept_by_rename=True,
        )

        def start(self):
            pass

        def look(self, name):
            if name not in files:
                raise NotFoundError(name)
            return FileInfo(name, len(files[name]), time.time_ns())

        def scan(self, folder, prefixes, brief):
            return [self.look(name) for name in files if name.startswith(prefixes)]

        def stat(self, names):
            return self.each(names, self.look)

        def open(self, name):
            return io.BytesIO(files[self.look(name).name])

        def commit(self, staged):
            return [
                AlreadyExistsError("the name is taken") if file.name in files else self.replace(file, None)
                for file in staged
            ]

        def replace(self, staged, version):
            with staged.upload.open() as source:
                files[staged.name] = source.read()

        def remove(self, names):
            for name in names:
                files.pop(name, None)
            return [None] * len(names)

    class Plugin:
        mefpub_api_version = 1

        @hookimpl
        def mefpub_backends(self):
            return [InMemory]

    return Plugin()


def test_check_passes_with_commit_as_the_only_way_to_write():
    files = {}
    with open_target("own://host/mef", plugins=[plugin_on(files)], retries=0) as target:
        result = check_target(target)
    assert {check.name: check.outcome for check in result.checks}["write"] == "ok"
    assert (result.error, result.findings, files) == (None, (), {})
