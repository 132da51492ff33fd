"""A real file system that is soon full: a tmpfs in a mount namespace, which any user may make."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from servers import require_program

_HOLD = 'mount -t tmpfs -o "$1" tmpfs "$2" && echo mounted && exec cat'


class SmallDisk:
    """Programs started by `command` or `mefpub` have it at `path`, and the test itself at `view`.

    SQLite and `realpath` cannot follow `view`, so a ledger on this disk is for such programs only.
    """

    def __init__(self, path, size, files=None):
        path.mkdir()
        options = f"size={size}" + (f",nr_inodes={files}" if files else "")
        command = [require_program("unshare", "util-linux"), "-rm", "sh", "-c", _HOLD, "sh", options, path]
        self._holder = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if (answer := self._holder.stdout.readline()) != "mounted\n":
            self.close()
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"cannot mount a tmpfs: {answer}")
        self.path = path
        self.view = Path(f"/proc/{self._holder.pid}/root{path}")

    def command(self, *arguments):
        """The command line that runs a program where the disk is mounted."""
        enter = ["nsenter", f"--target={self._holder.pid}", "--user", "--mount", "--preserve-credentials"]
        return [*enter, *map(str, arguments)]

    def mefpub(self, *arguments):
        """Run the command to its end. Paths must be absolute."""
        command = self.command(sys.executable, "-m", "mefpub", *arguments)
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    @property
    def free(self):
        status = os.statvfs(self.view)
        return status.f_bavail * status.f_frsize

    def fill(self, leave=0):
        """Take all the room but `leave` bytes, as another program would. Returns the file that has it."""
        filler = self.view / ".filler"
        with filler.open("ab", buffering=0) as stream:
            stream.write(bytes(max(self.free - leave, 0)))
        return filler

    def use_up_inodes(self):
        """Leave no room for even an empty file. The disk must have been made with `files`."""
        for number in range(os.statvfs(self.view).f_favail + 1):
            try:
                (self.view / f".inode-{number}").touch()
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def close(self):
        self._holder.communicate()


@pytest.fixture
def small_disk(tmp_path):
    """Makes a `SmallDisk` of a size such as "4m", at `tmp_path / name`."""
    disks = []

    def make(size="4m", name="disk", files=None):
        disks.append(SmallDisk(tmp_path / name, size, files))
        return disks[-1]

    yield make
    for disk in disks:
        disk.close()
