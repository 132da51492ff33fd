"""The real command, killed with SIGKILL again and again, against a consumer that takes each MEF at once."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

from samples import line, write_config, write_mef

_KILLS = 12
_MEFS_A_RUN = 12


class Consumer(threading.Thread):
    def __init__(self, store):
        super().__init__(daemon=True)
        self.store = store
        self.taken = []
        self.took_one, self.stop = threading.Event(), threading.Event()
        self.error = None

    def run(self):
        try:
            while not self.stop.wait(0.002):
                self.drain()
            self.drain()
        except Exception as error:
            self.error = error

    def drain(self):
        for name in self.store.names("mef_"):
            self.took_one.set()
            self.taken.append((name, self.store.get(name)))
            self.store.remove(name)


@pytest.mark.parametrize("server", ["local", "openssh", "minio"])
def test_a_storm_of_kills_loses_nothing_doubles_nothing_and_leaves_no_doubt(request, server, spool, tmp_path):
    store = request.getfixturevalue(f"{server}_store")
    target = store.settings(drained=True, batch_size=4)
    config = write_config(
        tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"billing": target}}
    )
    command = [sys.executable, "-m", "mefpub", "publish", "--json", "-c", config]
    dice, consumer, made, kills = random.Random(server), Consumer(store), {}, 0
    consumer.start()
    try:
        for _ in range(4 * _KILLS):
            while len(made) < len(consumer.taken) + _MEFS_A_RUN:
                path = write_mef(spool, 10 * len(made) + 1, 10 * len(made) + 10)
                made[path.name] = path.read_bytes()
            consumer.took_one.clear()
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                # Timed from a delivery, since a kill during the imports would show nothing.
                while process.poll() is None and not consumer.took_one.wait(0.02):
                    pass
                time.sleep(dice.choice([0, 0, 0.002, 0.01, 0.05]) * dice.random())
                process.kill()
            assert process.returncode in (0, -signal.SIGKILL)
            kills += process.returncode != 0
            if kills == _KILLS:
                break
        last = subprocess.run(command, capture_output=True, text=True)
    finally:
        consumer.stop.set()
        consumer.join()

    assert kills == _KILLS
    assert consumer.error is None
    assert (last.returncode, json.loads(last.stdout)["findings"]) == (0, []), last.stderr
    assert sorted(consumer.taken) == sorted(made.items())
    reported = b"".join(store.get(name) for name in store.names("cmr_") + store.names("rep_"))
    assert set(reported.splitlines(keepends=True)) == {
        line(10 * n + 1, 10 * n + 10) for n in range(len(made))
    }
    assert not [name for name in store.all_names() if name.startswith(".mefpub-stage-mef")]
    assert sorted(os.listdir(spool)) == [".mefpub", *sorted(made)]
