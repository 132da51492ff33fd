"""A Chromium that stays open on a page, driven over its DevTools pipe. `browser` only loads a file once."""

import itertools
import json
import os
import signal
import subprocess
from contextlib import suppress

from servers import require_program, wait_until

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --no-proxy-server --remote-debugging-pipe"
)
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
# The pipe is descriptors 3 and 4.
_WITH_PIPE = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'


class LiveBrowser:
    def __init__(self, profile):
        command = [require_program("chromium", "Debian's chromium"), *_FLAGS.split(), _ONLY_LOOPBACK]
        command += [f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0), "about:blank"]
        self._process = subprocess.Popen(
            ["sh", "-c", _WITH_PIPE, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._ids, self._buffer, self._session, self.events = itertools.count(1), b"", {}, []

    def open(self, url):
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")
        self.call("Page.navigate", url=url)
        self.wait_for("location.protocol == 'http:' && document.readyState == 'complete'")

    def resize(self, width, height, *, is_phone=False):
        size = {"width": width, "height": height, "deviceScaleFactor": 1}
        self.call("Emulation.setDeviceMetricsOverride", **size, mobile=is_phone)

    def ask(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_for(self, expression):
        return wait_until(lambda: self.ask(expression), expression, seconds=120)

    def told(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def call(self, method, **parameters):
        message = {"id": next(self._ids), "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._read()).get("id") != message["id"]:
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _read(self):
        while b"\0" not in self._buffer:
            piece = self._process.stdout.read1()
            assert piece, "Chromium has ended"
            self._buffer += piece
        message, _, self._buffer = self._buffer.partition(b"\0")
        return json.loads(message)
