"""One installation of the command: its configuration, its state, its log and its running process."""

import json
import os
import signal
import subprocess
import threading
from contextlib import suppress

# Nothing of the developer's own reaches the command, and it asks no metadata service.
_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing-secret",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "TZ": "UTC",
}


class Publisher:
    def __init__(self, name, folder, command):
        self.name = name
        self.config, self.log = folder / f"{name}.toml", folder / f"{name}.log"
        self.process = None
        self.is_paused = False
        self.on_start = lambda pid: None
        self._command = command
        self._environment = {**_ENVIRONMENT, "HOME": str(folder), "PATH": os.environ.get("PATH", "")}
        self._reading = threading.Lock()
        self._read, self._active_since, self._has_findings = 0, None, False
        self.log.touch()

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def start(self, subcommand):
        self._read_log()
        self._active_since = None
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self._command, subcommand, "--log-format", "json", "-c", self.config],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self.on_start(self.process.pid)

    def call(self, *arguments):
        """Run another command to its end, beside the process."""
        command = [*self._command, *arguments, "-c", self.config]
        done = subprocess.run(
            command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        with self.log.open("a") as log:
            output = " ".join(done.stdout.split())
            log.write(f"$ exit {done.returncode} of mefpub {' '.join(arguments)}\n{output}\n{done.stderr}")
        return done

    def signal(self, number):
        if self.is_running:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def kill(self):
        """Whether it was the signal that ended the process."""
        if not self.is_running:
            return False
        self.signal(signal.SIGKILL)
        self.is_paused = False
        return self.process.wait() == -signal.SIGKILL

    def pause(self):
        self.is_paused = self.is_running
        self.signal(signal.SIGSTOP)
        return self.is_paused

    def resume(self):
        self.is_paused = False
        self.signal(signal.SIGCONT)
        return True

    def active_since(self):
        """When the service said that it became the active one, if that is its last word."""
        self._read_log()
        return self._active_since

    def has_new_findings(self):
        self._read_log()
        has, self._has_findings = self._has_findings, False
        return has

    def _read_log(self):
        with self._reading, self.log.open("rb") as log:
            log.seek(self._read)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._read += len(line)
                if b'"event": "role"' in line:
                    entry = json.loads(line)
                    self._active_since = entry["time"] if entry["role"] == "active" else None
                self._has_findings |= b'"event": "finding"' in line
