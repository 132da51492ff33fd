"""The audit of a long history, at 10,000 MEFs a day."""

import itertools
import shutil
import subprocess
import time
from contextlib import contextmanager

from bench import material
from bench.material import SMALL
from bench.measuring import Run, measure, require

A_DAY, FEW_DAYS = 10_000, 10


def _history(bench, days, a_day=None):
    """`--scale` changes the number of days, and below 1 that of a day's MEFs."""
    folder = bench.fresh()
    return folder, material.fill_days(folder, days, a_day or min(bench.sized(A_DAY), A_DAY), meta_days=0)


def _config(bench, folder):
    """With a state directory that has no summaries yet."""
    return bench.config(state=bench.fresh(), targets={"t": {"url": folder}})


def _audit(mefpub, config, lines, *arguments):
    run, result = mefpub("audit", "-c", config, *arguments)
    require((result["files"], result["events"], result["gaps"]) == (lines, lines * SMALL, []), "wrong audit")
    return run


def first_audit(bench, mefpub, folder, lines):
    return _audit(mefpub, _config(bench, folder), lines)


def whole(bench, mefpub, days, a_day=None):
    folder, lines = _history(bench, days, a_day)

    def peer():
        run = measure(["sh", "-c", "cat cmr_* | wc -l"], cwd=folder)
        require(int(run.output) == lines, "lines are missing")
        return run

    return lambda: first_audit(bench, mefpub, folder, lines), peer


def last_day(bench, mefpub, days):
    def on(days):
        folder, lines = _history(bench, days)
        config, last = _config(bench, folder), max(folder.iterdir())
        _audit(mefpub, config, lines)

        def run():
            # Each morning's audit finds one report that is new to it.
            shutil.copystat(last, last)
            return _audit(mefpub, config, lines // days, "--date", last.name.rpartition("_")[2])

        return run

    return on(days), on(FEW_DAYS)


@contextmanager
def delays(bench, mefpub, program, days):
    """Each run is the longest wait of a MEF while the service audits without summaries."""
    folder, lines = _history(bench, days)
    spool, waiting, state, indexes = bench.fresh(), bench.fresh(), bench.fresh(), itertools.count(lines)
    settings = {"state": state, "spool": {"path": spool}, "targets": {"t": {"url": folder, "drained": True}}}
    mefpub("publish", "-c", config := bench.config(**settings, service={"audit_every": 1}))

    def wait():
        name = material.mef_name(index := next(indexes), SMALL)
        new = f"mef_{int(time.time())}_{name.split('_', 2)[2]}"
        material.fill_spool(waiting, 1, SMALL, index)
        time.sleep(0.05)
        started = time.perf_counter()
        shutil.move(waiting / name, spool / new)
        while not (folder / new).exists():
            require(time.perf_counter() < started + 60, f"{new} was not delivered")
            time.sleep(0.002)
        return time.perf_counter() - started

    def ours():
        [summaries], waits = state.glob("*.audit"), []
        summaries.unlink()
        while not (waits and summaries.exists()):
            require(len(waits) < 10_000, "the audit did not end")
            waits.append(wait())
        return Run(max(waits))

    mefpub("audit", "-c", config)
    with subprocess.Popen([program, "run", "-c", config], stderr=subprocess.DEVNULL) as service:
        try:
            wait()
            yield ours, lambda: Run(1.0)
        finally:
            service.terminate()
