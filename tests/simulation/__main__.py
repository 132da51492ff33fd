"""Runs histories until enough faults were injected. A failure prints its seed at once."""

import argparse
import itertools
import multiprocessing
import sys
import time
import traceback
from collections import deque
from concurrent.futures import ProcessPoolExecutor

from simulation.seeds import simulate
from simulation.summary import Summary

_PROGRESS_EVERY = 30
_MOST_FAILURES = 100


def attempt(seed):
    """The outcome or the failure's text, with the CPU time."""
    began = time.process_time()
    try:
        return seed, simulate(seed), time.process_time() - began
    except Exception as error:
        return (
            seed,
            (f"{error}"[:400], getattr(error, "__notes__", [f"seed {seed}"])[-1], traceback.format_exc()),
            0,
        )


def attempts(first, jobs, ahead):
    """In the order of the seeds, so that the totals do not depend on `jobs`."""
    if jobs == 1:
        yield from map(attempt, itertools.count(first))
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"))
    try:
        waiting = deque()
        for seed in itertools.count(first):
            waiting.append(pool.submit(attempt, seed))
            if len(waiting) == ahead:
                yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m simulation", description=__doc__)
    parser.add_argument("--faults", type=int, default=0, help="by default, one history runs")
    parser.add_argument("--seed", type=int, default=0, help="the first history")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    arguments = parser.parse_args()
    summary, failed, told = Summary(), [], time.monotonic()
    jobs = max(arguments.jobs, 1)
    for seed, outcome, seconds in attempts(arguments.seed, jobs, 8 * jobs if arguments.faults else 1):
        if isinstance(outcome, tuple):
            cause, setup, steps = outcome
            failed.append(seed)
            print(f"FAILED {cause}\n  {setup}" if arguments.faults else steps, flush=True)
        else:
            summary.add(outcome, seconds)
        if time.monotonic() - told > _PROGRESS_EVERY:
            told = time.monotonic()
            print(f"seed {seed}: {summary.faults.total():,} faults, {len(failed)} failed seeds", flush=True)
        if summary.faults.total() >= arguments.faults or len(failed) == _MOST_FAILURES:
            break
    print(f"Seeds {arguments.seed} to {seed}: {summary}")
    if failed:
        sys.exit(f"These seeds failed: {failed}")
    print("No other event was doubled, none was lost or partial, and nothing was left stuck.")


if __name__ == "__main__":
    main()
