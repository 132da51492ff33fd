"""A standby with its own state finishes the batch of a service that was killed."""

import signal

import pytest

from mefpub import make_config, read_status
from samples import line, write_mef
from servers import wait_until

_MEFS = 300


@pytest.mark.parametrize("server", ["local", "openssh", "minio"])
def test_a_kill_as_the_first_mef_shows_leaves_none_in_doubt(request, server, launch, spool, tmp_path):
    store, taken = request.getfixturevalue(f"{server}_store"), []

    def consume():
        for name in store.names("mef_"):
            taken.append((name, store.get(name)))
            store.remove(name)
        return len(taken)

    (backlog := tmp_path / "backlog").mkdir()
    paths = [write_mef(backlog, 10 * n + 1, 10 * n + 10) for n in range(_MEFS)]
    made = sorted((path.name, path.read_bytes()) for path in paths)
    shared = {"spool": {"path": spool}, "targets": {"t": store.settings(drained=True, lease="3s")}}
    shared["service"] = {"rescan": "0.5s"}
    active = launch({**shared, "state": tmp_path / "a"})
    active.wait_for_role("active")
    standby = launch({**shared, "state": tmp_path / "b"})
    standby.wait_for_log("owns the lease")
    backlog.replace(spool)
    wait_until(lambda: store.names("mef_"), "the first MEF")
    active.end(signal.SIGKILL)

    wait_until(lambda: consume() >= _MEFS or standby.metrics().get("in_doubt_files:t"), "the others", 180)
    assert standby.metrics().get("in_doubt_files:t", 0) == 0
    wait_until(lambda: read_status(make_config(standby.settings)).delivered, "a clean status")
    assert standby.end(signal.SIGTERM) == 0
    consume()
    assert sorted(taken) == made
    reported = b"".join(store.get(name) for name in store.names("cmr_") + store.names("rep_"))
    lines = sorted(line(10 * n + 1, 10 * n + 10) for n in range(_MEFS))
    assert sorted(reported.splitlines(keepends=True)) == lines
