import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from bench import measuring, rows
from bench.rows import ROWS, Bench

TINY = 0.002


@pytest.mark.parametrize("key", ROWS)
def test_a_row_does_its_job_at_a_tiny_size(key, cli, tmp_path, monkeypatch):
    """Without what only timing needs: a process for each command, the syncs, and the network's delay."""

    def in_this_process(command, *, stdin=os.devnull, **how):
        if command[0] != rows.MEFPUB:
            return measuring.measure(command, stdin=stdin, **how)
        outcome = cli(*command[1:], input=Path(stdin).read_bytes())
        assert outcome.code == 0, outcome
        return measuring.Run(1.0, output=outcome.out)

    monkeypatch.setattr(rows, "measure", in_this_process)
    monkeypatch.setattr(rows, "ROUND_TRIP", 0)
    monkeypatch.setattr(os, "sync", lambda: None)

    with mock.patch.dict(os.environ), ROWS[key].set_up(Bench(tmp_path, TINY)) as (ours, peer):
        assert peer().seconds > 0 < ours().seconds


def test_the_script_prints_a_table(tmp_path):
    arguments = ["statement", "--scale", str(TINY), "--repeats", "1", "--scratch", tmp_path]

    finished = subprocess.run(
        [sys.executable, Path(__file__).parent, *arguments], capture_output=True, text=True
    )

    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines()[-1].startswith(f"| {ROWS['statement'].title} |")
