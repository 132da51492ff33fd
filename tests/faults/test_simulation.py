"""A quick slice of the simulation. `faults.simulation` says how to run more."""

import subprocess
import sys
from pathlib import Path

import pytest

from faults.simulation import simulate


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_ten_histories_keep_the_promises(first):
    assert sum(simulate(seed)[0].total() for seed in range(first, first + 10)) > 100


def test_a_seed_gives_the_same_history_in_another_process():
    faults, _ = simulate(3)

    command = [sys.executable, "-m", "faults.simulation", "--seed", "3"]
    output = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True
    )

    assert all(f"{count:7} {fault}\n" in output.stdout for fault, count in faults.items())
    assert f"{faults.total()} faults" in output.stdout
