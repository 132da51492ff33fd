"""Creates files and folders with an exact mode, whatever the umask."""

import os
import stat
from contextlib import suppress

from mefpub.backend import PermanentError


def create_file(path: str, mode: int | None) -> int:
    """A descriptor of a new, empty file. One that cannot be given the mode is removed again."""
    sink = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else mode)
    try:
        if mode is not None:
            _set_mode(sink, mode)
    except BaseException:
        with suppress(OSError):
            os.unlink(path)
        os.close(sink)
        raise
    return sink


def make_folder(path: str, mode: int | None) -> None:
    """One that exists is success."""
    try:
        os.mkdir(path, 0o777 if mode is None else mode)
    except FileExistsError:
        # A crash may have come between making it and setting its mode.
        if mode is not None and os.stat(path).st_mode | mode == stat.S_IFDIR | mode:
            with suppress(PermanentError):
                _set_mode(path, mode)
        return
    if mode is None:
        return
    inherited = (made := os.stat(path).st_mode) & stat.S_ISGID
    if inherited and made & 0o777 != mode:
        _remake_without_umask(path, mode)
    try:
        _set_mode(path, mode | inherited)
    except PermanentError:
        os.rmdir(path)
        raise


def _remake_without_umask(path: str, mode: int) -> None:
    """chmod drops the setgid bit for an account outside the folder's group, and all threads share a umask."""
    import subprocess

    with suppress(OSError):
        os.rmdir(path)
        subprocess.run(["mkdir", "--", path], umask=0o777 & ~mode, stderr=subprocess.DEVNULL, check=False)
    with suppress(FileExistsError):
        os.mkdir(path, mode)


def _set_mode(file: int | str, mode: int) -> None:
    if stat.S_IMODE(os.stat(file).st_mode) == mode:
        return
    # Some mounts refuse, and others agree and do nothing, so only the result counts.
    with suppress(OSError):
        os.chmod(file, mode)
    if (found := stat.S_IMODE(os.stat(file).st_mode)) != mode:
        raise PermanentError(
            f"the file system gives the mode {found:04o}, not {mode:04o}; change the mount's options, or "
            "remove file_mode"
        )
