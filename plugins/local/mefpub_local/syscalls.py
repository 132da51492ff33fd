"""The two Linux calls that Python's `os` lacks, each with what stands in for it elsewhere."""

import ctypes
import errno
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

_LIBC = ctypes.CDLL(None, use_errno=True)
_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP}
# Syncs that wait side by side share the journal's commits.
_SYNC_THREADS = 16


def _check(result: int) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def rename_noreplace(source: str, destination: str) -> None:
    """Rename in one step unless the name is taken. NFS, among others, answers with one of `UNSUPPORTED`."""
    if not hasattr(_LIBC, "renameat2"):
        raise OSError(errno.ENOSYS, "no renameat2")
    old, new = os.fsencode(source), os.fsencode(destination)
    _check(_LIBC.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_NOREPLACE))


def sync_file_system(descriptor: int) -> bool:
    """Flush the whole file system, and raise any write error since `descriptor` was opened."""
    # Before Linux 5.8 the call hid write errors.
    release = os.uname().release.split(".")
    if not hasattr(_LIBC, "syncfs") or (int(release[0]), int(release[1].partition("-")[0])) < (5, 8):
        return False
    _check(_LIBC.syncfs(descriptor))
    return True


def sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_paths(paths: Sequence[str]) -> None:
    if len(paths) == 1:
        sync_path(paths[0])
        return
    with ThreadPoolExecutor(_SYNC_THREADS) as pool:
        list(pool.map(sync_path, paths))
