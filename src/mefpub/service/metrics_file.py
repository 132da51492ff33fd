"""Writes the whole site's metrics to `service.metrics_file`."""

import logging
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from prometheus_client.core import Metric

from mefpub.errors import MefpubError
from mefpub.service.log import describe_crash, log_event
from mefpub.service.metrics import write_text_file
from mefpub.system.clock import Clock

_EVERY = 15.0


class MetricsFile:
    NAME = "write the metrics"

    def __init__(self, metrics: Callable[[], Iterable[Metric]], clock: Clock) -> None:
        self.path: Path | None = None
        self.problem: str | None = None
        self.woken = threading.Event()
        self._metrics, self._clock = metrics, clock
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def write_to(self, path: Path | None) -> None:
        if path != self.path:
            self.path, self.problem = path, None
            self.woken.set()
        if path and not self._thread:
            self._thread = threading.Thread(target=self._run, name=self.NAME, daemon=True)
            self._thread.start()

    def close(self, seconds: float) -> None:
        self._is_closed = True
        self.woken.set()
        if self._thread:
            self._thread.join(seconds)

    def _run(self) -> None:
        while True:
            self.woken.clear()
            if self._is_closed:
                return
            if path := self.path:
                self._write(path)
            self._clock.wait(self.woken, _EVERY)

    def _write(self, path: Path) -> None:
        cause = None
        try:
            write_text_file(path, self._metrics())
        except Exception as error:
            cause = str(error) if isinstance(error, MefpubError) else describe_crash(error)
        if cause and cause != self.problem:
            log_event("failed", f"{self.NAME}: {cause}", logging.ERROR, task=self.NAME)
        elif self.problem and not cause:
            log_event("recovered", f"{self.NAME}: works again", task=self.NAME)
        self.problem = cause
