"""The service while its spool, its tree or a target is not there."""

import io
import json

import pytest

from mefpub import configured_targets, make_config, write_stream
from mefpub.ledger.state import StateFolder
from mefpub.status.backlog import read_ledger
from samples import write_config, write_mef
from servers import wait_until


def transact(settings, gtc):
    line = json.dumps({"gtc": gtc, "time": 1, "events": ["<MtxEventRecordData/>"]})
    write_stream(make_config(settings), io.BytesIO(f"{line}\n".encode()))


@pytest.mark.parametrize("leaves_a_mount_point", [False, True])
def test_a_spool_with_the_state_in_it_is_not_made_anew(
    start, spool, local_store, tmp_path, caplog, leaves_a_mount_point
):
    settings = {"spool": {"path": spool}, "targets": {"t": local_store.settings()}}
    active = start(settings)
    # Only a watch that has started can find the second.
    for low in (1, 6):
        write_mef(spool, low, low + 4)
        active.wait_for("last_gtc:t", low + 4)
    standby = start(settings)
    wait_until(lambda: "waiting as the standby" in caplog.text, "the standby")
    away = spool.rename(tmp_path / "away")
    if leaves_a_mount_point:
        spool.mkdir()
    error = f"publish t: {spool}/.mefpub: the state directory is gone"
    wait_until(lambda: error in caplog.text, "the error")
    assert active.metrics()["spool_readable"] == 0 and standby.health()["role"] == "standby"
    assert list(spool.iterdir()) == [] if leaves_a_mount_point else not spool.exists()
    write_mef(away, 11, 20)
    away.replace(spool)
    active.wait_for("last_gtc:t", 20)
    active.wait_for("task_failing:publish t", 0)
    assert "polled instead" not in caplog.text


def test_stopping_does_not_make_the_spool_anew(start, spool, local_store, tmp_path):
    service = start({"spool": {"path": spool}, "targets": {"t": local_store.settings()}})
    wait_until(lambda: service.metrics().get("last_success_timestamp_seconds:t"), "a pass")
    spool.rename(tmp_path / "away")
    service.stop()
    assert not spool.exists()


def test_no_mef_is_generated_where_the_spool_was(start, spool, local_store, tmp_path):
    settings = {
        "state": tmp_path / "state",
        "spool": {"path": spool},
        "targets": {"t": local_store.settings()},
        "stream": {"path": tmp_path / "tree"},
        "generate": {"max_age": 0},
    }
    transact(settings, 1)
    service = start(settings)
    service.wait_for("last_gtc:t", 1)
    away = spool.rename(tmp_path / "away")
    transact(settings, 2)
    service.wait_for("task_failing:generate", 1)
    assert not spool.exists()
    away.rename(spool)
    service.wait_for("last_gtc:t", 2)


def test_a_missing_tree_is_not_made_for_the_lock(cli, tmp_path):
    write_config(tmp_path / "mefpub.toml", {"stream": {"path": "tree"}})
    outcome = cli("run")
    assert outcome.code == 1 and "mount it" in outcome.err and not (tmp_path / "tree").exists()


def test_targets_without_a_spool_get_a_warning(cli, tmp_path):
    write_config(tmp_path / "mefpub.toml", {"stream": {"path": "."}, "targets": {"t": {"url": "t"}}})
    outcome = cli("run", "--dry-run")
    assert outcome.code == 0 and "nothing is published" in outcome.err


@pytest.fixture
def mounted(tmp_path, spool, local_store):
    """Two targets, and the settings of two instances with one spool and a state each."""
    stores = [local_store, type(local_store)(tmp_path / "second")]
    targets = {f"t{at}": store.settings(lease="2s") for at, store in enumerate(stores)}
    shared = {"spool": {"path": spool, "keep": "0s"}, "targets": targets, "service": {"rescan": "0.2s"}}
    return stores, *({**shared, "state": tmp_path / name} for name in "ab")


def unmount(store):
    away = store.folder.rename(store.folder.with_suffix(".away"))
    store.folder.mkdir()
    return away


def knows(settings, name):
    config = make_config(settings)
    with read_ledger(StateFolder.of(config), configured_targets(config, [name])[0]) as ledger:
        return ledger.header.target_id


@pytest.mark.parametrize("generates", [False, True])
@pytest.mark.parametrize("at", [0, 1])
def test_a_standby_does_not_deliver_into_a_mount_point(start, mounted, spool, tmp_path, at, generates):
    stores, a, b = mounted
    if generates:
        # Such a standby leaves the later targets alone, once it has found the first one taken.
        (tmp_path / "tree").mkdir()
        a["stream"] = b["stream"] = {"path": tmp_path / "tree"}
    (link := tmp_path / "link").symlink_to(tmp_path / "nowhere")
    b["targets"] = {**b["targets"], "t1": {**b["targets"]["t1"], "url": str(link)}}
    active = start(a)
    for name in ("t0", "t1"):
        wait_until(lambda name=name: active.metrics().get(f"last_success_timestamp_seconds:{name}"), "a pass")
    standby = start(b)
    standby.wait_for_role("standby")
    link.unlink()
    link.symlink_to(stores[1].folder)
    wait_until(lambda: knows(b, "t0") and knows(b, "t1"), "a look at both targets")
    away = unmount(stores[at])
    mef = write_mef(tmp_path, 1, 10)
    mef = mef.rename(spool / mef.name)
    active.wait_for(f"target_failing:t{at}", 1)
    active.stop()
    wait_until(lambda: "mounted?" in standby.health()["failing"].get(f"publish t{at}", ""), "the error")
    wait_until(lambda: stores[1 - at].names("mef_"), "the other target's copy")
    assert stores[at].names("mef_") == [] and mef.exists()
    away.replace(stores[at].folder)
    wait_until(lambda: stores[at].names("mef_") == [mef.name], "the delivery")


def test_nor_does_one_that_runs_from_cron(start, cli, mounted, spool, tmp_path):
    stores, a, b = mounted
    for target in a["targets"].values():
        target["lease"] = "1h"
    active = start(a)
    for name in ("t0", "t1"):
        wait_until(lambda name=name: active.metrics().get(f"last_success_timestamp_seconds:{name}"), "a pass")
    write_config(tmp_path / "mefpub.toml", b)
    assert cli("publish").code == 4
    active.stop()
    for store in stores:
        unmount(store)
    mef = write_mef(spool, 1, 10)
    outcome = cli("publish")
    assert outcome.code == 1 and outcome.err.count("Is it mounted?") == 2
    assert [store.all_names() for store in stores] == [[], []] and mef.exists()
