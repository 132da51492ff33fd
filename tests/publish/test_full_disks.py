"""A full disk, the target's or our own, drains by itself."""

import gzip
import json
import os
import random
import shutil
from contextlib import closing
from datetime import date

import pytest

from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Evidence, Record, State
from samples import mef_name, write_config


def write_mefs(folder, numbers, size=3500):
    """Of about that size, since noise does not shrink."""
    for number in numbers:
        noise = random.Random(number).randbytes(size).hex()
        content = f"<a><MtxEventRecordData>{noise}</MtxEventRecordData></a>".encode()
        (folder / mef_name(number, number)).write_bytes(gzip.compress(content, 6))
    return [mef_name(number, number) for number in numbers]


def take(folder):
    names = [name for name in os.listdir(folder) if name.startswith("mef_")]
    for name in names:
        os.unlink(folder / name)
    return names


def drain(disk, config, count):
    """Passes from cron, with the consumer at work between them."""
    taken = []
    for _ in range(12):
        done = disk.mefpub("publish", "--json", "-c", config)
        assert json.loads(done.stdout)["findings"] == []
        taken += take(disk.view)
        if done.returncode == 0:
            return taken
        assert (done.returncode, "No space left" in done.stderr) == (1, True), done.stderr
    raise AssertionError(f"only {len(taken)} of {count} arrived")


@pytest.mark.parametrize(("count", "size"), [(700, 3500), (9, 400_000)])
def test_a_backlog_larger_than_the_target_arrives_as_the_consumer_makes_room(
    small_disk, spool, tmp_path, count, size
):
    disk = small_disk("2m")
    names = write_mefs(spool, range(1, count + 1), size)
    target = {"url": disk.path, "drained": True}
    config = write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"t": target}})

    assert sorted(drain(disk, config, count)) == sorted(names)
    [report] = disk.view.glob("rep_*")
    assert [line.rpartition(",")[2] for line in report.read_text().splitlines()] == names


@pytest.mark.parametrize("state", ["state", "other state"])
def test_staged_files_that_fill_the_target_give_way_to_the_lease(small_disk, spool, tmp_path, state):
    disk = small_disk("1m")
    settings = {"spool": {"path": spool}, "targets": {"t": {"url": disk.path, "drained": True}}}
    config = write_config(tmp_path / "mefpub.toml", settings | {"state": tmp_path / "state"})
    assert disk.mefpub("publish", "-c", config).returncode == 0
    disk.fill().rename(disk.view / f".mefpub-stage-mef-{'0' * 24}")
    names = write_mefs(spool, [1, 2])

    write_config(config, settings | {"state": tmp_path / state})
    assert sorted(drain(disk, config, 2)) == names


@pytest.mark.parametrize("drained", [False, True], ids=["kept", "drained"])
def test_a_spool_that_has_filled_the_disk_of_the_state_is_sent_and_freed(
    small_disk, local_store, tmp_path, drained
):
    disk = small_disk("4m")
    target = local_store.settings(drained=drained, reconcile_every=0)
    settings = {"spool": {"path": disk.path, "keep": "0s"}, "targets": {"t": target}}
    config = write_config(tmp_path / "mefpub.toml", settings)
    assert disk.mefpub("publish", "-c", config).returncode == 0
    names = write_mefs(disk.view, range(1, 301))
    disk.fill()

    done = disk.mefpub("publish", "-c", config)

    assert done.returncode == 0, done.stderr
    assert local_store.names("mef_") == sorted(names)
    assert not list(disk.view.glob("mef_*"))


def test_pruning_waits_for_room_on_the_disk_of_the_state(small_disk, local_store, spool, tmp_path):
    disk = small_disk("2m")
    settings = {"spool": {"path": spool}, "state": disk.path, "targets": {"t": local_store.settings()}}
    config = write_config(tmp_path / "mefpub.toml", settings)
    assert disk.mefpub("publish", "-c", config).returncode == 0
    [file] = disk.view.glob("*.ledger.sqlite")
    old = {"day": date(2020, 1, 1), "reported": True, "evidence": Evidence.ANSWERED, "digest": bytes(200)}
    with closing(Ledger(shutil.copy(file, tmp_path / "copy"))) as ledger:
        ledger.save([Record(mef_name(n, n), State.DELIVERED, **old) for n in range(1, 2001)])
    shutil.copy(tmp_path / "copy", file)
    disk.fill()

    done = disk.mefpub("publish", "-c", config)

    assert done.returncode == 0, done.stderr
    with closing(Ledger(shutil.copy(file, tmp_path / "copy"))) as ledger:
        assert ledger.reported_on(old["day"]) == 2000
