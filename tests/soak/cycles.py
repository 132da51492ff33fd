"""Two engines and their consumer, around a service in a process of its own.

`steady` makes each cycle's MEF. Its settings never change, since its restart would hide a leak.
`reloaded` has new settings at each SIGHUP.
"""

import json
import queue
import signal
import subprocess
import sys
import threading
import urllib.request
from collections import Counter
from pathlib import Path

from samples import write_config, write_mef
from servers import free_port
from soak.service import SharedClock

DAY = 86400
ENGINES = ("steady", "reloaded")
_PATIENCE = 120
_BILLING = {
    "drained": True,
    "receipts_every": "1h",
    "receipts_remove": True,
    "reconcile_every": "3h",
    "meta_retention": "2d",
    "ledger_retention": "3d",
    "max_disk_use": "100%",
    # The clock leaps while other tasks are at work.
    **dict.fromkeys(("lease", "timeout", "max_clock_skew"), "1d"),
}


class Soak:
    def __init__(self, folder, cycles_a_day):
        self.folder, self.cycles = folder, 0
        self.events = Counter()
        """How often the service has logged each."""
        self._cycles_a_day, self._address = cycles_a_day, f"127.0.0.1:{free_port()}"
        self._clock = SharedClock(folder / "clock")
        self._sent = {engine: [] for engine in ENGINES}
        self._log = queue.SimpleQueue()
        for engine in ENGINES:
            for place in ("spool", "billing", "acks"):
                (folder / place / engine).mkdir(parents=True)

    def __enter__(self):
        command = ["-m", "soak.service", self.folder / "clock", "run", "-c", self._configure()]
        self.process = subprocess.Popen(
            [sys.executable, *command, "--log-format", "json"],
            cwd=Path(__file__).parents[1],
            stderr=subprocess.PIPE,
        )
        self._reader = threading.Thread(target=self._read_log)
        self._reader.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._reader.join()

    def cycle(self):
        """One MEF, in a pass of its own. The page is read 24 times a day, and SIGHUP comes 4 times."""
        while self.events["role"] < len(ENGINES):
            self._wait_for("role")
        self._clock.advance(DAY / self._cycles_a_day)
        self._deliver("steady")
        self.cycles += 1
        if self._is_turn(24):
            self.fetch("/"), self.fetch("/metrics"), self.fetch("/healthz")
        if self._is_turn(4):
            self._configure()
            self.process.send_signal(signal.SIGHUP)
            self._wait_for("started", "reloaded")
            self._deliver("reloaded")

    def finish(self):
        """Stop the service, and require that each MEF came once, is reported once, and nothing else came."""
        self.process.terminate()
        self._wait_for("stopped")
        assert self.process.wait(_PATIENCE) == 0
        for engine, sent in self._sent.items():
            target = self.folder / "billing" / engine
            assert not (again := list(target.glob("mef_*"))), f"these came twice: {again}"
            reports = [*target.glob("cmr_*"), *target.glob("rep_*")]
            listed = [line.split(",")[3] for report in reports for line in report.read_text().splitlines()]
            assert sorted(listed) == sorted(sent), f"the reports of {engine} differ from what came"

    def fetch(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self._address}{path}", timeout=_PATIENCE) as reply:
            return reply.read().decode()

    def _is_turn(self, times_a_day):
        return self.cycles % max(self._cycles_a_day // times_a_day, 1) == 0

    def _configure(self):
        folder = self.folder
        billing = {"url": f"clocked://{folder}/billing/{{engine}}", "receipts": f"{folder}/acks/{{engine}}"}
        settings = {
            "timezone": "UTC",
            "state": folder / "state",
            "spool": {"path": folder / "spool/{engine}", "keep": "2h", "max_disk_use": "100%"},
            "engines": {"steady": {}, "reloaded": {"spool": {"keep": 7200 + self.cycles}}},
            "targets": {"billing": billing | _BILLING},
            "service": {"listen": self._address, "rescan": "1h", "audit_every": "6h"},
        }
        return write_config(folder / "mefpub.toml", settings)

    def _deliver(self, engine):
        sent, now = self._sent[engine], self._clock.time()
        low = 10 * len(sent) + 1
        made = write_mef(self.folder / "spool" / engine, low, low + 9, time=int(now), mtime=now)
        sent.append(made.name)
        content = made.read_bytes()
        assert self._wait_for("published", engine)["files"] == 1
        taken = self.folder / "billing" / engine / made.name
        assert taken.read_bytes() == content
        taken.unlink()
        (self.folder / "acks" / engine / f"{made.name}.ack").touch()

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self._log.put(line)
        self._log.put(b"the service has ended")

    def _wait_for(self, event, engine=None):
        """An error on the way is a failure, and a warning is printed."""
        while True:
            line = self._log.get(timeout=_PATIENCE)
            entry = json.loads(line) if line.startswith(b"{") else {}
            if entry.get("level") != "info":
                print(f"in cycle {self.cycles + 1}: {line.decode().strip()}", flush=True)
                assert entry.get("level") == "warning", line
            self.events[entry.get("event")] += 1
            if entry.get("event") == event and engine in (None, entry.get("engine")):
                return entry
