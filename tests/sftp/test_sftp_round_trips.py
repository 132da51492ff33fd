"""What each operation costs on OpenSSH, counted by a relay."""

import subprocess
import sys

import pytest

from samples import write_config, write_mef
from servers.relay import Relay, relay_process


@pytest.fixture
def relay(openssh_server):
    with Relay(openssh_server.port, 0.04) as relay:
        yield relay


def test_round_trips(openssh_store, relay, connect):
    def measure(tag):
        target = connect(openssh_store, url=openssh_store.server.url(openssh_store.folder, relay.port))
        names = [f"mef_{tag}_{number}" for number in range(3)]
        counts = {}

        def count(what, action):
            before = relay.round_trips
            answer = action()
            counts[what] = relay.round_trips - before
            return answer

        count("connect", lambda: target.backend)
        count("first read", lambda: target.read(names, 1 << 20))
        count("first stage", lambda: target.uploads.stage([target.uploads.new("mef", "mef_first", b"first")]))
        staged = count(
            "stage",
            lambda: target.uploads.stage([target.uploads.new("mef", name, bytes(99_000)) for name in names]),
        )
        count("commit", lambda: target.uploads.commit(staged[1:]))
        count("replace", lambda: target.backend.replace(staged[0], None))
        count("stat", lambda: target.stat(names))
        count("read", lambda: target.read(names, 1 << 20))
        count("list", target.files)
        count("remove", lambda: target.remove(names))
        target.close()
        return counts

    most = {"connect": 8, "first read": 1, "first stage": 2, "list": 2}
    most |= dict.fromkeys(["stage", "commit", "replace", "stat", "read", "remove"], 1)
    # On a busy machine, a request may happen to follow a reply that it did not wait for.
    for tag in range(8):
        counts = measure(tag)
        most = {what: limit for what, limit in most.items() if not 0 < counts[what] <= limit}
        if not most:
            break
        relay.round_trip *= 1.5
    assert not most, counts


def test_round_trips_of_a_routine_pass(openssh_store, openssh_server, cli, spool, tmp_path):
    with Relay(openssh_server.port, 0.02) as relay:
        settings = openssh_store.settings(url=openssh_server.url(openssh_store.folder, relay.port))
        write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"billing": settings}})

        def measure(low):
            write_mef(spool, low, low + 9)
            before = relay.round_trips
            assert cli("publish").code == 0
            return relay.round_trips - before

        measure(1)
        for low in range(11, 81, 10):
            if (count := measure(low)) <= 22:
                break
            # On a busy machine, a request may happen to follow a reply that it did not wait for.
            relay.round_trip *= 2
        assert count <= 22


def test_paramiko_is_imported_only_to_connect(openssh_store):
    with relay_process(openssh_store.server.port, 0) as port:
        settings = openssh_store.settings(url=openssh_store.server.url(openssh_store.folder, port))
        script = f"""
import sys
from mefpub.storage.open import open_target
with open_target(**{settings!r}) as target:
    assert "paramiko" not in sys.modules
    assert target.uploads.commit(target.uploads.stage([target.uploads.new("mef", "mef_a", b"a")])) == [None]
"""
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, input="")
    assert (done.returncode, done.stderr) == (0, "")
