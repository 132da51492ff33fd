"""Histories one after another on one server, and the table of what they came to."""

import os
import shutil
import sys
from collections import Counter
from pathlib import Path

from torture.history import History
from torture.sites import running

INSTALLED = [str(Path(sys.executable).with_name("mefpub"))]
_COLUMNS = (
    "kill",
    "pause",
    "drop",
    "restart",
    "mefs",
    "in doubt",
    "inferred",
    "wrongly",
    "lost",
    "doubled",
    "partial",
    "done",
    "no done",
    "done twice",
)


def play(server, folder, command, plans):
    """Gives the counts, and an account of each history that failed. The folders of those stay."""
    counts, failures, cpu = Counter(), [], sum(os.times()[:4])
    with running(server, folder / "server") as site:
        for number, plan in enumerate(plans):
            history = History(site, folder / str(number), command, plan)
            history.play()
            if history.failures:
                failures.append(history.account())
                (history.folder / "faults.log").write_text("\n".join(history.diary))
            else:
                shutil.rmtree(history.folder)
            counts += history.counts
    return counts + Counter({"failed": len(failures), "CPU s": round(sum(os.times()[:4]) - cpu)}), failures


def table(counts_by_server):
    """`lost` and `doubled` are events, `failed` is histories, and the rest are faults and MEFs.

    `wrongly` were inferred and had not arrived, until the operator's check sent them from the spool.
    The columns with `done` count done files, which only the histories with a partner's settings have.
    """
    columns = (*_COLUMNS, "failed", "CPU s")
    rows = {**counts_by_server, "all": sum(counts_by_server.values(), Counter())}
    lines = [f"{'':12}" + "".join(f"{column.replace('mefs', 'MEFs'):>11}" for column in columns)]
    lines += [
        f"{name:12}" + "".join(f"{row[column]:>11,}" for column in columns) for name, row in rows.items()
    ]
    if rows.get("rclone-s3", {}).get("partial"):
        lines.append("rclone-s3 itself showed partial MEFs, which the consumer had to reject")
    return "\n".join(lines)
