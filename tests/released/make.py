"""Writes the fixtures with a released mefpub: `cd tests && python -m released.make /path/to/its/venv`."""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from released.archives import DAY, HOUR, WRITTEN, pack
from samples import mef_name, write_config, write_mef
from stream_rig import lines, through

KILLED = 137
# Runs in the release's Python. It may stop the command after a number of calls to one function.
COMMAND = f"""
import os, pkgutil, sys
from released.dated import set_time
from mefpub.cli.main import main

now, function, calls, *arguments = sys.argv[1:]
set_time(int(now))
uname = os.uname()
os.uname = lambda: os.uname_result((uname[0], "billing-1.example", *uname[2:]))
if function:
    owner, _, name = function.rpartition(".")
    owner, left = pkgutil.resolve_name(owner), int(calls)
    original = getattr(owner, name)

    def counted(*arguments):
        global left
        answer = original(*arguments)
        left -= name == "keep" or os.path.basename(arguments[-1]).startswith("mef_")
        if not left:
            raise KeyboardInterrupt if name == "keep" else os._exit({KILLED})
        return answer

    setattr(owner, name, counted)
main(arguments)
"""
COMMIT = "mefpub_local.syscalls.rename_noreplace"


class Installation:
    def __init__(self, python, folder, *, drained=False):
        self.python, self.folder = python, folder
        for name in ("spool", "target", "consumer"):
            (folder / name).mkdir()
        self.settings = {
            "timezone": "UTC",
            "state": "state",
            "spool": {"path": "spool"},
            "targets": {"billing": {"url": "target", "drained": drained}},
        }

    def run(self, ago, *arguments, stop=("", 0), code=0, input=b""):
        write_config(self.folder / "mefpub.toml", self.settings)
        done = subprocess.run(
            [self.python, "-c", COMMAND, *map(str, (WRITTEN - ago, *stop, *arguments))],
            cwd=self.folder,
            env={"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": "1"},
            input=input,
            capture_output=True,
        )
        assert done.returncode == code, done

    def add(self, ago, *lows, **more):
        return [write_mef(self.folder / "spool", n, n + 9, mtime=WRITTEN - ago, **more) for n in lows]

    def consume(self, *lows):
        for name in (mef_name(low, low + 9) for low in lows):
            (self.folder / "target" / name).rename(self.folder / "consumer" / name)

    def write_tree(self):
        self.settings["stream"] = {"path": "tree", "gtcs_per_file": 10, "files_per_dir": 3}
        self.settings["generate"] = {"max_events": 20}
        self.run(10, "stream", "write", input=lines(through(1, 70), events=1))
        for path in (self.folder / "tree").rglob("*"):
            os.utime(path, (WRITTEN - 10,) * 2)


def after_passes(site, drained):
    site.add(DAY, 1, 11, 21)
    site.run(DAY, "publish")
    site.add(3 * HOUR, 31)
    site.run(3 * HOUR, "publish")
    if drained:
        site.consume(1, 11, 21, 31)
    # Only a late restart leaves a drained target in doubt, and only an early one a target that is not.
    site.add(2 * HOUR, 41)
    site.run(2 * HOUR if drained else 120, "publish", stop=(COMMIT, 1), code=KILLED)
    site.consume(41)
    _, waived = site.add(60, 1, 11, time=1681538287)
    (damaged,) = site.add(60, 51)
    damaged.write_bytes(damaged.read_bytes()[:-10])
    os.utime(damaged, (WRITTEN - 60,) * 2)
    site.run(60, "publish", code=3)
    site.run(30, "recover", "--delivered", waived.name)
    site.run(0, "publish", code=3)


def mid_commit(site, drained):
    site.add(HOUR, 1)
    site.run(HOUR, "publish")
    site.add(10, 11, 21, 31, 41, 51)
    site.run(0, "publish", stop=(COMMIT, 3), code=KILLED)
    if drained:
        site.consume(1, 11, 21)


def uncounted(site, _):
    """The release takes the first for damaged, though it is valid."""
    for low, string in ((1, rb"(2:\00\ff)"), (11, b"(9:short)")):
        (mef,) = site.add(60, low)
        mef.write_bytes(gzip.compress(b"<1,1,0,452,5222,2>[%b]" % string, mtime=0))
        os.utime(mef, (WRITTEN - 60,) * 2)
    site.run(0, "publish", code=3)


def generated(site, _):
    site.write_tree()
    site.run(0, "generate")


def mid_hand_over(site, _):
    site.write_tree()
    site.run(0, "generate", "--flush", stop=("os.rename", 2), code=KILLED)
    assert list(site.folder.glob("spool/.mefpub-generate-*"))


def mid_verify(site, _):
    site.add(HOUR, 1, 11, 21, 31, 41)
    site.run(HOUR, "publish")
    site.run(0, "verify", "--deep", stop=("mefpub.audit.checkpoint.Checkpoint.keep", 3), code=1)


if __name__ == "__main__":
    for name, story in {
        "kept": after_passes,
        "drained": after_passes,
        "kept-mid-commit": mid_commit,
        "drained-mid-commit": mid_commit,
        "uncounted": uncounted,
        "generated": generated,
        "mid-hand-over": mid_hand_over,
        "mid-verify": mid_verify,
    }.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder, drained = Path(temporary).resolve(), name.startswith("drained")
            story(Installation(Path(sys.argv[1], "bin/python").absolute(), folder, drained=drained), drained)
            pack(folder, name)
