"""The service while its spool or its tree is not there."""

import io
import json

import pytest

from mefpub import make_config
from mefpub.stream.writing import write_stream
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
