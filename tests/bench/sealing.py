"""Sealing a day whose digests the ledger has, beside hashing its MEFs."""

import json
import os
import time

from bench import material
from bench.measuring import measure, require
from seal.rig import new_pair


def sealing(bench, count, publish, mefpub):
    spool = material.fill_spool(bench.folder / "spool", count, material.SMALL)
    key = new_pair(bench.fresh(), "bench").private
    sums = {}

    def peer():
        run = measure(["find", ".", "-type", "f", "-exec", "sha256sum", "{}", "+"], cwd=spool)
        sums.update(line.split("  ./")[::-1] for line in run.output.splitlines())
        return run

    def ours():
        folder = bench.fresh()
        target = {"url": folder, "reconcile_every": 0}
        settings = {"state": bench.fresh(), "spool": {"path": spool}, "targets": {"t": target}}
        unsealed = bench.config(**settings)
        publish(unsealed, count, material.SMALL)
        # A MEF is reported on the day of its meta file, so this makes a closed day.
        for meta in folder.glob("lst_*"):
            os.utime(meta, (time.time() - 2 * material.DAY,) * 2)
        mefpub("report", "-c", unsealed)
        mefs = [*folder.glob("mef_*"), *spool.iterdir()]
        # Where the mount keeps access times, any read then shows. Elsewhere a digest's source tells.
        for mef in mefs:
            os.utime(mef, ns=(0, mef.stat().st_mtime_ns))

        run, _ = mefpub("publish", "-c", bench.config(**settings, seal={"key": key}))

        require(not any(mef.stat().st_atime for mef in mefs), "sealing read a MEF")
        sealed = [mef for seal in folder.glob("seal_*.json") for mef in json.loads(seal.read_bytes())["mefs"]]
        require({mef["file"]: mef["sha256"] for mef in sealed} == sums, "the seal lacks digests")
        require({mef["source"] for mef in sealed} == {"ledger"}, "a digest is not the ledger's")
        return run

    return ours, peer
