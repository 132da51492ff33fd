"""Locks between the commands on one machine. The kernel frees them when a process dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mefpub.errors import BusyError, StateError


@contextmanager
def local_lock(
    path: Path, busy: str, *, wait: float = 0.0, shared: bool = False, create: bool = True
) -> Iterator[None]:
    """Lock the file `path`, or raise `BusyError(busy)` after `wait` seconds."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o666)
    except OSError as error:
        raise StateError(f"{path}: cannot open the lock file: {error.strerror}") from None
    try:
        deadline = time.monotonic() + wait
        while True:
            try:
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise BusyError(busy) from None
                time.sleep(0.02)
            except OSError as error:
                raise StateError(
                    f"{path}: cannot lock: {error.strerror}; use a file system that supports locks"
                ) from None
        yield
    finally:
        os.close(descriptor)
