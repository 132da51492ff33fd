"""Changes to local files that are on the disk once the call returns."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from mefpub.errors import StateError


@contextmanager
def disk_errors(place: Path) -> Iterator[None]:
    """Turn the system's errors into ours. `place` is named where the error names no file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or error
        raise StateError(f"{error.filename or place}: {cause}; fix that and run the command again") from None


class NewFile:
    """A file that is only appended to. It has no buffer, so closing it can never write anything."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)

    def write(self, data: bytes) -> None:
        assert self._descriptor is not None
        view = memoryview(data)
        while view:
            view = view[os.write(self._descriptor, view) :]

    def sync(self) -> None:
        assert self._descriptor is not None
        os.fsync(self._descriptor)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def discard(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE file systems cannot sync a directory at all.
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def rename(source: Path, destination: Path) -> None:
    os.rename(source, destination)
    sync_folder(destination.parent)
    if source.parent != destination.parent:
        sync_folder(source.parent)


def write_file(path: Path, source: BinaryIO) -> None:
    """A new file. Its folder is not synced, since the caller may yet rename it."""
    with closing(NewFile(path)) as file:
        while data := source.read(1 << 20):
            file.write(data)
        file.sync()


def replace_file(path: Path, data: bytes) -> None:
    """Put `data` under `path` in one step. The caller has taken a lock that keeps other writers out."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    write_file(draft, io.BytesIO(data))
    rename(draft, path)


def remove_drafts(folder: Path, stem: str) -> None:
    """Remove the files that an interrupted run left under names that begin with `stem`."""
    for name in os.listdir(folder):
        if name.startswith(stem):
            os.unlink(folder / name)
