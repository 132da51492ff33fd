"""Fixtures that run the service, in a thread or a process, and read its metrics."""

import json
import logging
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from weakref import WeakKeyDictionary

import pytest
from prometheus_client.parser import text_string_to_metric_families

from clocks import FakeClock
from mefpub import make_config, run_service
from samples import write_config
from servers import free_port, wait_until


def parse_metrics(text):
    """`name` or `name:label`, without the common prefix, for each sample."""
    return {
        ":".join([sample.name.removeprefix("mefpub_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


class Instance:
    def __init__(self, settings):
        self.settings = {**settings}
        self.settings["service"] = {"listen": f"127.0.0.1:{free_port()}", **settings.get("service", {})}

    def get(self, path):
        """The status and the body, once it listens."""

        def answer():
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            try:
                with opener.open(f"http://{self.settings['service']['listen']}{path}", timeout=30) as reply:
                    return reply.status, reply.read().decode()
            except urllib.error.HTTPError as error:
                with error:
                    return error.code, error.read().decode()
            except OSError:
                return None

        return wait_until(answer, "the listener")

    def metrics(self):
        return parse_metrics(self.get("/metrics")[1])

    def health(self):
        return json.loads(self.get("/healthz")[1])

    def wait_for(self, metric, value):
        wait_until(lambda: self.metrics().get(metric) == value, f"{metric} to be {value}")

    def wait_for_role(self, role):
        wait_until(lambda: self.health()["role"] == role, f"the role {role}")


class InThread(Instance):
    def __init__(self, settings, **arguments):
        super().__init__(settings)
        self.config, self._stop, self.result = make_config(self.settings), threading.Event(), None

        def run():
            self.result = run_service(self.config, stop=self._stop, **arguments)

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join()
        return self.result


class InProcess(Instance):
    def __init__(self, settings, folder, *arguments):
        super().__init__(settings)
        folder.mkdir()
        self.log = folder / "log"
        config = write_config(folder / "mefpub.toml", self.settings)
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "mefpub", "run", "-c", config, *arguments]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log.read_text(), f"{text!r} in the log")

    def end(self, signal):
        self.process.send_signal(signal)
        self.out = self.process.communicate(timeout=60)[0]
        return self.process.returncode

    def stop(self):
        if self.process.returncode is None:
            self.end(9)


class SteppedClock(FakeClock):
    """Tasks wait for this clock, and `pass_time` returns once they all do again."""

    def __init__(self, now):
        super().__init__(now)
        self._moves = 0
        # Weak, since each pass has a heartbeat thread of its own that waits here too.
        self._seen = WeakKeyDictionary()

    def sleep(self, seconds):
        pass

    def wait(self, event, seconds):
        thread, moves = threading.current_thread(), self._moves
        # Only from its second wait on is a task sure to have read the new time.
        self._seen[thread] = (moves, self._seen.get(thread, (None,))[0] == moves)
        event.wait(0.01)

    def pass_time(self, seconds):
        self.advance(seconds)
        self._moves += 1
        wait_until(self._is_at_rest, "the tasks to rest")

    def _is_at_rest(self):
        at_rest = {each.name for each in threading.enumerate() if self._seen.get(each) == (self._moves, True)}
        return at_rest >= self._tasks

    def follow(self, service):
        wait_until(lambda: service.health()["role"] not in ("standby", "starting"), "the first pass")
        self._tasks = {key.partition(":")[2] for key in service.metrics() if key.startswith("task_failing")}
        self.pass_time(0)


@pytest.fixture
def instances():
    started = []
    yield started
    for instance in started:
        instance.stop()


@pytest.fixture
def start(instances, caplog):
    """Starts the service in a thread. Its log is in `caplog`."""
    caplog.set_level(logging.INFO, "mefpub.service")

    def start(settings, **arguments):
        instances.append(InThread(settings, **arguments))
        return instances[-1]

    yield start
    for instance in instances:
        instance.stop()


@pytest.fixture
def launch(instances, tmp_path):
    """Starts `mefpub run` in a process."""

    def launch(settings, *arguments):
        instances.append(InProcess(settings, tmp_path / f"instance-{len(instances)}", *arguments))
        return instances[-1]

    return launch


@pytest.fixture
def read_metrics():
    return lambda path: parse_metrics(path.read_text())
