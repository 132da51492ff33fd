"""Keeps a long-running process from holding memory that it no longer uses, which looks like a leak."""

import ctypes
import gc

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "gnu_get_libc_version")


def share_one_heap() -> None:
    """Before threads start. glibc would give each a heap of its own, which stays as large as it ever was."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


def release_unused() -> None:
    """Python may take days to collect what a page or a reload leaves, and glibc keeps what is free."""
    gc.collect()
    if _IS_GLIBC:
        _libc.malloc_trim(ctypes.c_size_t(0))
