"""Runs the installed `mefpub` and a peer in turn on the same files, and prints the median ratios."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench.rows import ROWS, Bench

HEADINGS = (
    "Work",
    "Peer",
    "Ours s",
    "Peer s",
    "Ratio",
    "Range",
    "Must",
    "Aim",
    "Our CPU s",
    "Peer CPU s",
    "Machine's CPU s in our run",
    "Peak MB",
)


def median(runs, field):
    values = [getattr(run, field) for run in runs]
    return None if None in values else statistics.median(values)


def number(value, digits=2):
    return "" if value is None else f"{value:.{digits}f}"


def run_row(row, scale, repeats, folder):
    folder.mkdir()
    with row.set_up(Bench(folder, scale)) as (ours, peer):
        theirs, mine = zip(*((peer(), ours()) for _ in range(repeats)), strict=True)
    ratios = [own.seconds / other.seconds for own, other in zip(mine, theirs, strict=True)]
    return (
        row.title,
        row.peer.replace("|", r"\|"),
        *(number(median(runs, "seconds")) for runs in (mine, theirs)),
        number(statistics.median(ratios)),
        f"{min(ratios):.2f}-{max(ratios):.2f}",
        number(row.must),
        number(row.aim),
        *(number(median(runs, "cpu"), 1) for runs in (mine, theirs)),
        number(median(mine, "machine_cpu"), 1),
        number(mine[0].megabytes and max(run.megabytes for run in mine), 0),
    )


def main():
    parser = argparse.ArgumentParser(prog="python tests/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; default: all")
    parser.add_argument("--scale", type=float, default=1, help="a factor on every size")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scratch", help="a folder on the disk to measure; default: the temporary one")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    for name in [name for name in os.environ if name.startswith(("AWS_", "MEFPUB_", "SSH_", "RCLONE_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull, LC_ALL="C", TZ="UTC"
    )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, scale {arguments.scale:g}, {arguments.repeats} runs\n")
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|", flush=True)
    # Deleted only at the end: a file system is slow for minutes after it has freed many files.
    with tempfile.TemporaryDirectory(prefix="mefpub-bench-", dir=arguments.scratch) as folder:
        for key in dict.fromkeys(arguments.rows or ROWS):
            try:
                cells = run_row(ROWS[key], arguments.scale, arguments.repeats, Path(folder, key))
            except (pytest.skip.Exception, pytest.fail.Exception) as missing_program:
                sys.exit(missing_program.msg)
            print(f"| {' | '.join(cells)} |", flush=True)


main()
