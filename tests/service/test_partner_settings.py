"""The service with done files, keys and a `control` place."""

import json
import threading
import time

import pytest

from mefpub import ConfigError, make_config, run_service
from mefpub.backend import PermanentError
from mefpub.system.clock import Clock
from mefpub_local.backend import LocalBackend
from partners import DONE, FOLDER, FOLDERS
from samples import write_mef
from servers import wait_until
from servers.gnupg import GnuPG


class Ahead(Clock):
    seconds = 0

    def time(self):
        return super().time() + self.seconds


def site(spool, target):
    service = {"rescan": "1d", "audit_every": "0.2s"}
    return {"timezone": "UTC", "spool": {"path": spool}, "targets": {"t": target}, "service": service}


def test_a_refused_done_file_is_tried_again(start, spool, local_store, monkeypatch):
    real, refusing = LocalBackend.commit, True

    def commit(backend, staged):
        is_refused = refusing and staged[0].name.endswith(".done")
        return [PermanentError("denied")] * len(staged) if is_refused else real(backend, staged)

    monkeypatch.setattr(LocalBackend, "commit", commit)
    name = write_mef(spool, 1, 9).name
    service = start(site(spool, local_store.settings(done_file=DONE, retries=0, lease="1h")))
    service.wait_for("target_failing:t", 1)
    assert service.metrics()["awaiting_done_files:t"] == 1 and local_store.names("mef_") == [name]
    refusing = False
    service.wait_for("backlog_files:t", 0)
    service.wait_for("target_failing:t", 0)
    assert local_store.names("mef_") == [name, f"{name}.done"]


def test_it_stops_when_the_key_expires_and_goes_on_with_a_new_one(
    start, spool, local_store, tmp_path, caplog
):
    key = tmp_path / "billing.asc"
    clock = Ahead()
    with GnuPG() as gpg:
        key.write_bytes(gpg.public(gpg.new_pair("old", expires=time.time() + 3600)))
        target = local_store.settings(encrypt_to=[key], max_clock_skew="1d")
        first = write_mef(spool, 1, 9)
        service = start(site(spool, target), clock=clock)
        service.wait_for("delivered_files:t", 1)
        clock.seconds = 7200
        second = write_mef(spool, 10, 19)
        wait_until(lambda: "expired" in caplog.text, "the log line")
        assert str(key) in service.health()["failing"]["publish t"] and service.health()["healthy"]
        assert local_store.names("mef_") == [f"{first.name}.gpg"]
        new = gpg.new_pair("new")
        key.write_bytes(gpg.public(new))
        service.wait_for("delivered_files:t", 2)
        assert gpg.decrypt(local_store.get(f"{second.name}.gpg"))[0] == second.read_bytes()
    wait_until(lambda: "publish t: works again" in caplog.text, "the recovery")


def test_a_standby_takes_a_drop_box_over_by_its_control_place(start, spool, partner, drop_box, tmp_path):
    box, other_spool = drop_box(), tmp_path / "other"
    target = box.settings(control=partner.control.url, upload="direct", done_file=DONE, lease="3s")
    other_spool.mkdir()
    first, _ = (write_mef(folder, 1, 9).name for folder in (spool, other_spool))
    active = start(site(spool, target))
    active.wait_for("backlog_files:t", 0)
    active.wait_for("audit_gaps:t", 0)
    standby = start(site(other_spool, target))
    standby.wait_for_role("standby")
    assert box.names() == [first, f"{first}.done"]
    for name in box.names():
        box.remove(name)
    active.stop()
    name = write_mef(other_spool, 20, 29).name
    standby.wait_for("audit_gaps:t", 1)
    assert box.names() == [name, f"{name}.done"] and standby.health()["failing"] == {}


def test_the_lease_is_released_while_only_the_mefs_server_is_down(start, spool, partner, sftp_store):
    target = sftp_store.settings(control=partner.control.url, folders=FOLDERS, retries=0)
    name = write_mef(spool, 1, 9).name
    service = start(site(spool, target))
    service.wait_for("backlog_files:t", 0)
    assert sftp_store.get(f"{FOLDER}/{name}")
    sftp_store.server.fail("open", "hang up", times=10**6)
    write_mef(spool, 10, 19)
    service.wait_for("task_failing:publish t", 1)
    service.stop()
    assert json.loads(partner.control.get(".mefpub-lease"))["holder"] is None


def test_a_control_place_that_hangs_shows_before_its_retries_are_over(start, spool, local_store, sftp_store):
    sftp_store.server.quirks.stall = "banner"
    control = {"control": sftp_store.url, "control_options": sftp_store.options}
    write_mef(spool, 1, 9)
    service = start(site(spool, local_store.settings(timeout="1s", retries=10**6, **control)))
    service.wait_for("target_failing:t", 1)
    assert "trying again" in service.health()["failing"]["publish t"]
    sftp_store.server.quirks.stall = None
    service.wait_for("backlog_files:t", 0)


def test_two_targets_cannot_share_a_control_place(spool, tmp_path):
    targets = {name: {"url": str(tmp_path / name), "control": str(tmp_path / "control")} for name in "ab"}
    with pytest.raises(ConfigError, match="is in use already"):
        run_service(
            make_config({"spool": {"path": spool}, "targets": targets}), stop=threading.Event(), dry_run=True
        )
