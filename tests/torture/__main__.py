"""The long run: `tox -e torture -- --faults 2000`. A seed fixes the choices, but not the timing."""

import argparse
import math
import os
import random
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from torture.history import Plan
from torture.lanes import INSTALLED, play, table
from torture.partner import DIRECT, TAKES_ALL, WAITS
from torture.sites import SERVERS, Disk

_FAULTS_A_HISTORY = 36
_PARTNERS = {"takes-all": TAKES_ALL, "plain": None, "waits": WAITS, "direct": DIRECT}
# A fault costs up to four times as much CPU on the later ones.
_WEIGHTS = dict.fromkeys(SERVERS, 1) | {"local": 3, "openssh": 3, "proftpd": 3, "minio": 2}


def shares(total, parts):
    return [share for part in range(parts) if (share := (total + part) // parts)]


def plans(server, faults, options):
    """Every third history is from cron, which costs a process for each pass."""
    subcommands = options.subcommands
    cycle = [subcommands[0], subcommands[-1], subcommands[0]]
    # Its consumer tells a whole MEF by the content, which must be plain for that.
    names = ["plain"] if server == "rclone-s3" else options.partners
    parts = shares(faults, max(-(-faults // _FAULTS_A_HISTORY), len(subcommands), len(names)))
    for number, part in enumerate(parts):
        partner = _PARTNERS[names[number % len(names)]]
        # Only from cron is it known when a paused publisher has ended its direct uploads.
        subcommand = "publish" if partner is DIRECT else cycle[number % 3]
        yield Plan(f"{options.seed}/{server}/{number}", part, subcommand, options.kinds, partner=partner)


def arguments():
    parser = argparse.ArgumentParser(prog="python -m torture", description=__doc__)
    parser.add_argument("--faults", type=int, default=2000, help="in all; the faster servers get more")
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=SERVERS)
    parser.add_argument("--seed", default=str(random.randrange(10**6)))
    # With many more, a publisher waits so long for a core that it loses its short lease.
    parser.add_argument(
        "--jobs", type=int, default=4 * os.cpu_count(), help="histories that run side by side"
    )
    parser.add_argument("--subcommands", nargs="+", choices=("run", "publish"), default=("run", "publish"))
    parser.add_argument("--partners", nargs="+", choices=_PARTNERS, default=list(_PARTNERS))
    parser.add_argument("--kinds", nargs="+", choices=Plan.kinds, default=Plan.kinds)
    parser.add_argument("--command", type=shlex.split, default=INSTALLED, help="another mefpub to try")
    options = parser.parse_args()
    if "local" in options.servers and not set(options.kinds) & set(Disk.kinds):
        parser.error(f"local disk has only the kinds {' and '.join(Disk.kinds)}; leave it out of --servers")
    return options


def clean_up_when_ended():
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def main():
    options, began = arguments(), time.monotonic()
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull)
    folder = Path(tempfile.mkdtemp(prefix="mefpub-torture-"))
    print(f"seed {options.seed}, in {folder}", flush=True)
    counts = {server: Counter() for server in options.servers}
    with ProcessPoolExecutor(options.jobs, initializer=clean_up_when_ended) as pool:
        lanes = {}
        weight = sum(_WEIGHTS[server] for server in counts)
        # The slow ones first, so that the run does not end with one of them alone.
        for server in sorted(counts, key=_WEIGHTS.get):
            faults = math.ceil(options.faults * _WEIGHTS[server] / weight)
            for number, plan in enumerate(plans(server, faults, options)):
                home = folder / f"{server}-{number}"
                lanes[pool.submit(play, server, home, options.command, [plan])] = server
        for lane in as_completed(lanes):
            more, failures = lane.result()
            counts[lanes[lane]] += more
            print(
                *failures,
                f"{lanes[lane]}: a history has ended after {time.monotonic() - began:.0f} s",
                sep="\n\n",
                flush=True,
            )
    print(table(counts))
    has_failed = any(each["failed"] for each in counts.values())
    print(f"seed {options.seed}: " + (f"FAILED; the logs are in {folder}" if has_failed else "passed"))
    if not has_failed:
        shutil.rmtree(folder)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
