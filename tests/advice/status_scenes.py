"""The alarms of `status`."""

import os
import time

from advice.rig import KEPT, scene
from disks import fill_disks
from servers.gnupg import GnuPG


@scene("silence")
def the_engine_had_stopped(site):
    site.configure({"spool": {"path": site.spool, "expect_every": "1h", "keep": "0s"}})
    os.utime(site.write(1, 10), (site.now - 7200,) * 2)
    site.publish()

    advice = site.advice("status")
    advice.run("check")
    advice.says("The next MEF ends this")
    site.publish((11, 20))


@scene("disk-space")
def delivered_files_fill_the_spool(site):
    fill_disks(site.monkeypatch, {site.spool: lambda: 86 if list(site.spool.glob("mef_*")) else 40})
    site.publish((1, 10))

    advice = site.advice("status")
    advice.says("set spool.keep")
    site.configure({"spool": {"path": site.spool, "keep": "0s"}})
    advice.run("mefpub publish")


@scene("disk-space")
def the_target_fills(site):
    use = [86]
    fill_disks(site.monkeypatch, {site.billing.folder: lambda: use[0]})
    site.publish((1, 10))

    advice = site.advice("status")
    advice.says("have files taken or archived")
    use[0] = 60
    advice.run("publish")


@scene("key-expiry", KEPT)
def the_seals_key_is_extended(site):
    file = site.folder / "mefpub.key.asc"
    with GnuPG() as gpg:
        key = gpg.new_key("mefpub", expires=time.time() + 10 * 86400)
        file.write_bytes(gpg.private(key))
        site.configure({"seal": {"key": file}})
        site.publish((1, 10))

        advice = site.advice("status")
        advice.says("extend or replace it, export it to this file")
        gpg.run("--quick-set-expire", key, "1y", at=time.time() - 3600)
        file.write_bytes(gpg.private(key))
    advice.run("check")
