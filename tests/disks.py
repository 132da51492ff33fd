"""Disks that say they are as full as a test wishes. `small_disk` has real ones, for other processes."""

import os
from pathlib import Path

_STATVFS = os.statvfs


def fill_disks(monkeypatch, percents):
    """`percents` has a number, or a function that gives one, for each folder and all that is below it."""

    def statvfs(path):
        real = _STATVFS(path)
        for folder, percent in percents.items():
            if Path(path).is_relative_to(folder):
                free = 10_000 * (100 - (percent() if callable(percent) else percent))
                return os.statvfs_result((4096, 4096, 1_000_000, free, free, 0, 0, 0, *real[8:]))
        return real

    monkeypatch.setattr(os, "statvfs", statvfs)
