"""The long run: `tox -e soak -- --cycles 100000`. A cycle is a pass that delivers one new MEF."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from soak.cycles import Soak

_SAMPLES, _ROWS = 200, 20
_HEAD = "  cycles   days  seconds  CPU seconds  resident MB  threads  open files"
_ROW = "{:8,} {:6.1f} {:8.0f} {:12.0f} {:12.1f} {:8.0f} {:11.0f}"


class Use(NamedTuple):
    megabytes: float
    threads: float
    open_files: float


# Each varies with what the tasks are doing at that moment.
_MOST_GROWTH = Use(megabytes=2.0, threads=2, open_files=4)


def use_of(pid):

    proc = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    megabytes = int(status["VmRSS"].split()[0]) * 1024 / 1e6
    return Use(megabytes, int(status["Threads"]), len(os.listdir(proc / "fd")))


def typical(samples):
    return Use(*map(median, zip(*samples, strict=True)))


def cpu_of(pid):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def arguments():
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.add_argument("--cycles", type=int, default=100_000, help=f"rounded up to a multiple of {_SAMPLES}")
    parser.add_argument("--cycles-a-day", type=int, default=1000, help="on the service's clock")
    parser.add_argument("--folder", default="/dev/shm", help="where to work; a tmpfs saves the syncs")
    return parser.parse_args()


def main():
    options, began, samples = arguments(), time.monotonic(), []
    with (
        tempfile.TemporaryDirectory(prefix="mefpub-soak-", dir=options.folder) as folder,
        Soak(Path(folder), options.cycles_a_day) as soak,
    ):
        print(_HEAD)
        for _ in range(_ROWS):
            for _ in range(_SAMPLES // _ROWS):
                for _ in range(-(-options.cycles // _SAMPLES)):
                    soak.cycle()
                samples.append(use_of(soak.process.pid))
            use = typical(samples[-_SAMPLES // _ROWS :])
            days, seconds = soak.cycles / options.cycles_a_day, time.monotonic() - began
            print(_ROW.format(soak.cycles, days, seconds, cpu_of(soak.process.pid), *use), flush=True)
        soak.finish()
    print("each MEF arrived once and is reported once; the service logged", dict(soak.events))
    return verdict(samples)


def verdict(samples):
    """The first fifth is for imports and caches to fill."""
    fifth = len(samples) // 5
    early, late = typical(samples[fifth : 2 * fifth]), typical(samples[-fifth:])
    grown = [
        name for name, a, b, most in zip(Use._fields, early, late, _MOST_GROWTH, strict=True) if b - a > most
    ]
    changes = (f"{name} {a:.4g} to {b:.4g}" for name, a, b in zip(Use._fields, early, late, strict=True))
    print("from the second fifth to the last:", ", ".join(changes))
    print(f"GROWS: {', '.join(grown)}" if grown else "flat")
    return int(bool(grown))


if __name__ == "__main__":
    sys.exit(main())
