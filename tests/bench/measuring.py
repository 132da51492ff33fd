"""Runs one command, and measures its time, CPU and memory."""

import os
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu: float | None = None
    megabytes: float | None = None
    output: str = ""
    machine_cpu: float | None = None
    """That of all processes meanwhile, so with the server, the relay and the kernel's writes."""


def measure(command, *, stdin=os.devnull, stdout=None, cwd=None):
    """Memory is the sum of the peaks of the process and its children, and CPU includes them too."""
    # So that no run pays for the writes of the one before.
    os.sync()
    with tempfile.TemporaryFile() as printed, open(stdin, "rb") as source:
        busy, started = _busy_seconds(), time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdin=source, stdout=stdout or printed, cwd=cwd)
        peaks, ended = {}, threading.Event()
        watcher = threading.Thread(target=_watch, args=(process.pid, peaks, ended))
        watcher.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, busy = time.perf_counter() - started, _busy_seconds() - busy
        process.returncode = os.waitstatus_to_exitcode(status)
        ended.set()
        watcher.join()
        printed.seek(0)
        output = printed.read().decode()
    require(process.returncode == 0, f"{command[:3]} exited with {process.returncode}: {output[:1000]}")
    return Run(seconds, usage.ru_utime + usage.ru_stime, sum(peaks.values()) * 1024 / 1e6, output, busy)


def require(condition, message):
    if not condition:
        raise SystemExit(f"the job was not done: {message}")


def _busy_seconds():
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def _watch(pid, peaks, ended):
    # The kernel's own figure for a child would include this process's memory, from before the exec.
    while not ended.wait(0.1 if peaks else 0.03):
        family = [pid]
        for member in family:
            try:
                status = Path(f"/proc/{member}/status").read_text()
                peaks[member] = int(status.partition("VmHWM:")[2].split()[0])
                for thread in Path(f"/proc/{member}/task").iterdir():
                    family += map(int, (thread / "children").read_text().split())
            except (OSError, IndexError):
                continue
