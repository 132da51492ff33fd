"""The full reconcile of a target with a long history. `--scale 10` gives it 10,000 MEFs a day."""

import itertools
import os
import shutil
import subprocess
import time
from contextlib import contextmanager

from bench import material
from bench.measuring import Run, measure, require
from servers import wait_until

A_DAY, FEW_DAYS = 1000, 10
_PROBE_EVERY = 0.05


class History:
    def __init__(self, bench, days, *, kept=False, **settings):
        self.bench, self.folder, self.spool = bench, bench.fresh(), bench.fresh()
        days = min(days, max(bench.sized(days), 2 * FEW_DAYS))
        self.mefs = material.fill_days(self.folder, days, bench.sized(A_DAY))
        for report in self.folder.glob("cmr_*") if kept else ():
            for line in report.read_text().splitlines():
                os.close(os.open(f"{self.folder}/{line.rpartition(',')[2]}", os.O_CREAT | os.O_WRONLY))
        # A day more than the meta files have, so that none expires between two runs.
        self.target = {"url": self.folder, "drained": not kept, "meta_retention": "16d", **settings}
        self.forget()

    def forget(self):
        """As a new publisher, with no ledger and no cache."""
        self.config = self.bench.config(
            spool={"path": self.spool}, targets={"t": self.target}, service={"audit_every": 0}
        )

    def publish(self, mefpub, reported=0):
        run, result = mefpub("publish", "-c", self.config)
        require((result["published"], result["reported"]) == (0, reported), result)
        return run

    def require_learnt(self, mefpub):
        _, status = mefpub("status", "-c", self.config)
        require(status["files"] == self.mefs, status)


def first_pass(bench, days, mefpub):
    history = History(bench, days)

    def ours():
        history.forget()
        run = history.publish(mefpub)
        history.require_learnt(mefpub)
        return run

    def peer():
        run = measure(["sh", "-c", "cat cmr_* | sort -t, -n | wc -l"], cwd=history.folder)
        require(int(run.output) == history.mefs, "lines are missing")
        return run

    return ours, peer


def repeated(bench, days, mefpub, *, kept=False):
    """Each run must find a re-dated meta file."""

    def on(history):
        history.publish(mefpub)
        metas = iter(sorted(history.folder.glob("lst_*")))

        def run():
            meta = next(metas)
            os.utime(meta, (meta.stat().st_mtime - material.DAY,) * 2)
            return history.publish(mefpub, reported=1)

        return run

    return [on(History(bench, each, kept=kept, reconcile_every=0)) for each in (days, FEW_DAYS)]


@contextmanager
def delays(bench, days, mefpub, program):
    """Each run is the longest wait of a MEF, from the start of one reconcile to that of the next."""
    history, waiting, log = History(bench, days, reconcile_every=1), bench.fresh(), bench.fresh() / "log"
    history.publish(mefpub)
    indexes = itertools.count(history.mefs)

    def wait():
        index = next(indexes)
        material.fill_spool(waiting, 1, material.SMALL, index)
        name = material.mef_name(index, material.SMALL)
        new = f"mef_{int(time.time())}_{name.split('_', 2)[2]}"
        time.sleep(_PROBE_EVERY)
        started = time.perf_counter()
        shutil.move(waiting / name, history.spool / new)
        while not (history.folder / new).exists():
            require(time.perf_counter() < started + 120, f"{new} was not delivered")
            time.sleep(0.002)
        return time.perf_counter() - started

    def reconciles():
        return log.read_text().count("reconciling")

    def ours():
        until, waits = reconciles() + 2, []
        while reconciles() < until:
            waits.append(wait())
        return Run(max(waits))

    command = [program, "run", "-v", "-c", history.config]
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as service:
        try:
            wait_until(reconciles, "the service's first reconcile")
            wait()
            yield ours, lambda: Run(1.0)
        finally:
            service.terminate()
