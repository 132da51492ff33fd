"""Disks that say they are as full as a test wishes. `small_disk` has real ones, for other processes."""

import os
import runpy
import tempfile
from pathlib import Path

from mefpub.backend import Space

_STATVFS = os.statvfs
# Below the alarm's 85%, since the tests and their neighbours fill the disk further.
_NEARLY_FULL = 70


def hide_a_full_host_disk():
    """It would raise an alarm in every healthy scene. So mefpub sees it half full, in child processes too."""
    host, folder = _STATVFS(tempfile.gettempdir()), Path(__file__).with_name("roomy_disk")
    if (space := Space.from_statvfs(host)) and space.percent > _NEARLY_FULL:
        os.environ["TEST_HOST_DISK_BLOCKS"] = str(host.f_blocks)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        runpy.run_path(str(folder / "sitecustomize.py"))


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
