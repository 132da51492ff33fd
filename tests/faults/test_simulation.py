"""A quick slice of the simulation. The package `simulation` says how to run more."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from simulation import seeds_of, simulate
from simulation.summary import Summary


@pytest.mark.parametrize("first", range(0, 30, 10))
def test_ten_histories_keep_the_promises(first):
    outcomes = [simulate(seed) for seed in range(first, first + 10)]

    assert {outcome.setup.sort for outcome in outcomes} == {"cron", "service", "single fault"}
    assert sum(outcome.faults.total() for outcome in outcomes) > 1000
    assert all(outcome.counts["events"] for outcome in outcomes)
    assert any(outcome.counts["receipts"] for outcome in outcomes)
    assert any(outcome.counts["trimmed"] for outcome in outcomes)
    assert any(outcome.counts["recalled"] for outcome in outcomes)


@pytest.mark.parametrize(("sort", "jobs"), [("cron", 2), ("service", 1)])
def test_a_seed_gives_the_same_history_in_another_process(sort, jobs):
    [seed] = seeds_of(1, sort=sort, receipts="exports with ids", overlaps="trim", resends=True)
    summary = Summary()
    summary.add(simulate(seed), 0)

    output = subprocess.run(
        [sys.executable, "-m", "simulation", "--seed", str(seed), "--jobs", str(jobs)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"PYTHONHASHSEED": str(seed)},
        capture_output=True,
        text=True,
        check=True,
    )

    assert str(summary).splitlines()[0] in output.stdout
