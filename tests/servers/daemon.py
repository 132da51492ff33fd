"""A server's process that a test can kill, and start again on the same port."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from servers import wait_until


def family_of(pid):
    """A process's id and those of its descendants."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family


def kill_tree(process):
    """SIGKILL for a process and its descendants. An SSH server's sessions leave its process group."""
    if process.poll() is not None:
        return
    process.send_signal(signal.SIGSTOP)
    for pid in family_of(process.pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait()


class Daemon:
    """`with Server(...) as server`. `stop` is a crash, and `start` comes back on the same port and data."""

    home: Path
    port: int
    process = None

    def command(self):
        raise NotImplementedError

    def environment(self):
        return {}

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @property
    def log(self):
        return self.home / "server.log"

    def start(self):
        self.home.mkdir(parents=True, exist_ok=True)
        settings = {"PATH": os.environ.get("PATH", ""), "HOME": str(self.home), **self.environment()}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.home, env=settings, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_ready(), type(self).__name__, 120)
        except BaseException:
            self.stop()
            raise
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} ended: {self.log.read_text()[-2000:]}")

    def stop(self):
        kill_tree(self.process)

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
