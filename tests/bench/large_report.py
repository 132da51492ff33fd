"""A backlog into a day whose report has a million lines, beside `sort` merging the same lines."""

import hashlib
import os
import time

from bench import material
from bench.material import SMALL
from bench.measuring import Run, measure, require

HEADING = "# checked by finance\nmin_gtc,max_gtc,events,file\n"


def large_report(bench, publish):
    """Somebody has given the report a heading. Only its last line has a MEF, since no other is looked at."""
    lines, count = bench.sized(1_000_000), bench.sized(5_000)
    spool = material.fill_spool(bench.folder / "spool", count, SMALL, first=lines + 1)
    old, new = bench.folder / "old", bench.folder / "new"
    for file, indexes in ((old, range(lines + 1)), (new, range(lines + 1, lines + 1 + count))):
        with file.open("w") as stream:
            stream.writelines(material.report_line(index, SMALL) for index in indexes)
    expected = hashlib.sha256(old.read_bytes() + new.read_bytes()).digest()
    # It is about noon there, so no day ends during the run.
    zone = f"Etc/GMT{time.gmtime().tm_hour - 12:+}"
    folder, first = bench.fresh(), material.fill_spool(bench.folder / "first", 1, SMALL, first=lines)

    def ours():
        folder = bench.fresh()
        target = {"url": folder, "reconcile_every": "1d", "batch_size": max(count // 20, 1)}
        settings = {"engine": "bench", "timezone": zone, "state": bench.fresh(), "targets": {"t": target}}
        publish(bench.config(**settings, spool={"path": first}), 1, SMALL)
        [report] = folder.glob("rep_*")
        report.write_bytes(HEADING.encode() + old.read_bytes())

        run = publish(bench.config(**settings, spool={"path": spool}), count, SMALL)

        written = report.read_bytes().removeprefix(HEADING.encode())
        require(hashlib.sha256(written).digest() == expected, "the report is wrong")
        os.truncate(report, 0)
        return run

    def peer():
        with (folder / "merged").open("wb") as merged:
            run = measure(["sort", "-t,", "-n", old, new], stdout=merged)
        require(hashlib.sha256((folder / "merged").read_bytes()).digest() == expected, "sort is wrong")
        return Run(run.seconds, run.cpu, run.megabytes)

    return ours, peer
