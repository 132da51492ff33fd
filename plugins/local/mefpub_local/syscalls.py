"""The Linux calls that Python's `os` lacks, each with what stands in for it elsewhere."""

import ctypes
import errno
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

_LIBC = ctypes.CDLL(None, use_errno=True)
_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP}
# Syncs that wait side by side share the journal's commits.
_SYNC_THREADS = 16
# The file systems whose rename is one step, by `f_type`. FUSE is not among them: over a bucket it copies.
_RENAMES_ATOMICALLY = {
    0xCA451A4E: "bcachefs",
    0x9123683E: "btrfs",
    0x00C36400: "ceph",
    0xFF534D42: "cifs",
    0x0000EF53: "ext4",
    0xF2F52010: "f2fs",
    0x01161970: "gfs2",
    0x47504653: "gpfs",
    0x0BD00BD0: "lustre",
    0x00006969: "nfs",
    0x7461636F: "ocfs2",
    0x794C7630: "overlay",
    0x858458F6: "ramfs",
    0xFE534D42: "smb2",
    0x01021994: "tmpfs",
    0xA501FCF5: "vxfs",
    0x58465342: "xfs",
    0x2FC12FC1: "zfs",
}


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


def renames_atomically(folder: str) -> bool:
    """Whether the folder's file system is known to rename in one step."""
    # Room for any `struct statfs`. On Linux it begins with the type.
    status = (ctypes.c_long * 64)()
    if sys.platform != "linux" or _LIBC.statfs(os.fsencode(folder), status) != 0:
        return False
    return status[0] & 0xFFFFFFFF in _RENAMES_ATOMICALLY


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


def sync_if_supported(path: str) -> None:
    """Some network and FUSE file systems cannot sync a directory at all."""
    try:
        sync_path(path)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise


def sync_paths(paths: Sequence[str]) -> None:
    if len(paths) == 1:
        sync_path(paths[0])
        return
    with ThreadPoolExecutor(_SYNC_THREADS) as pool:
        list(pool.map(sync_path, paths))
