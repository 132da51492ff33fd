"""Files that the service cannot send at once: those dated in the future, and those for a full target."""

import os
import subprocess
import sys
import time

from instances import SteppedClock
from mefpub.backend import PermanentError, hookimpl
from mefpub_local.backend import LocalBackend
from samples import write_config, write_mef
from servers import wait_until


def test_a_mef_dated_next_year_is_sent_after_the_delay(start, spool, local_store):
    mef = write_mef(spool, 1, 10, mtime=time.time() + 365 * 86400)
    settings = {"spool": {"path": spool, "delay": "1s"}, "targets": {"t": local_store.settings()}}
    start({**settings, "service": {"rescan": "1d"}})
    wait_until(lambda: local_store.names("mef_") == [mef.name], "the MEF")


def test_a_backlog_for_a_full_target_follows_the_consumer(start, spool, local_store):
    room = 20

    class Small(LocalBackend):
        name = "small"
        schemes = ("small",)

        def stage(self, uploads):
            answers = []
            for upload in uploads:
                used = sum("mef_" in name or "stage-mef" in name for name in os.listdir(local_store.folder))
                is_full = upload.name.startswith("mef_") and used >= room
                answers += [PermanentError("No space left")] if is_full else super().stage([upload])
            return answers

    class Plugin:
        @hookimpl
        def mefpub_backends(self):
            return [Small]

    made = [write_mef(spool, 10 * n + 1, 10 * n + 10).name for n in range(200)]
    target = {"url": f"small://{local_store.folder}", "drained": True, "max_clock_skew": "1d", "retries": 0}
    settings = {
        "spool": {"path": spool},
        "targets": {"t": target},
        "service": {"watch": False, "rescan": "1d"},
    }
    clock, taken = SteppedClock(time.time()), []
    clock.follow(service := start(settings, clock=clock, plugins=[Plugin()]))

    def after(seconds, *, consume=True):
        for name in local_store.names("mef_") if consume else ():
            taken.append(name)
            local_store.remove(name)
        clock.pass_time(seconds)

    # The consumer is away for so long that each file waits the longest time between its tries.
    for _ in range(8):
        after(61, consume=False)
    assert "No space left" in service.health()["failing"]["publish t"]
    after(61)
    for _ in range(len(made) // room + 3):
        after(1.5)
    assert sorted(taken) == sorted(made) and service.health()["failing"] == {}


def test_a_backlog_drains_through_a_disk_with_room_for_a_part_of_it(spool, small_disk, tmp_path):
    disk, taken = small_disk("512k"), []
    made = [write_mef(spool, 10 * n + 1, 10 * n + 10).name for n in range(300)]
    target = {"url": str(disk.path), "drained": True}
    settings = {"spool": {"path": spool}, "targets": {"t": target}, "service": {"rescan": "1d"}}
    config, log = write_config(tmp_path / "mefpub.toml", settings), tmp_path / "log"

    def consume():
        for path in disk.view.glob("mef_*"):
            taken.append(path.name)
            path.unlink()
        return len(taken) >= len(made)

    command = disk.command(sys.executable, "-m", "mefpub", "run", "-c", config)
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as service:
        try:
            wait_until(lambda: "No space left" in log.read_text(), "a full disk")
            wait_until(consume, "the backlog")
        finally:
            service.kill()
    assert sorted(taken) == sorted(made)
