"""The service's log lines, and the findings that it logs once."""

import logging
import traceback
from collections.abc import Iterable
from pathlib import Path

from mefpub.formats.engine_advice import for_engine
from mefpub.formats.findings import Finding
from mefpub.formats.wording import counted
from mefpub.publish.summary import TargetResult
from mefpub.registry.plugins import Registry
from mefpub.system.clock import Clock
from mefpub.system.engine_scope import current_engine

_log = logging.getLogger("mefpub.service")


def log_event(event: str, message: str, level: int = logging.INFO, /, **fields: object) -> None:
    """A log line, with fields for those who read JSON."""
    if engine := current_engine():
        message, fields = for_engine(message, engine), {"engine": engine, **fields}
    _log.log(level, "%s", message, extra={"fields": {"event": event, **fields}})


def log_pass(result: TargetResult, seconds: float) -> None:
    name, files, events = result.target, result.published, result.events
    if files:
        what = f"{counted(files, 'MEF')} with {counted(events, 'event')} in {seconds:.2f} s"
        more = {"bytes": result.bytes, "seconds": round(seconds, 3), "reports": result.reports}
        log_event("published", f"{name}: published {what}", target=name, files=files, events=events, **more)
    if result.trimmed:
        what = f"{counted(result.dropped, 'repeated event')} from {counted(len(result.trimmed), 'MEF')}"
        log_event(
            "trimmed", f"{name}: dropped {what}", target=name, mefs=result.trimmed, events=result.dropped
        )
    for report in result.closed:
        log_event("closed", f"{name}: closed {report}", target=name, report=report)
    for seal in result.sealed:
        log_event("sealed", f"{name}: wrote {seal}", target=name, seal=seal)
    if count := len(result.purged):
        log_event("purged", f"{name}: purged {counted(count, 'meta file')}", target=name, files=count)


def describe_crash(error: BaseException) -> str:
    """Where it happened, and not its text, in which a library may have put a secret."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    return f"unexpected {type(error).__name__}{cause} at {places}; this is a bug, and it is tried again"


class QuietRegistry(Registry):
    """Keeps passes from announcing all that they find, so that a `FindingLog` can announce what is new."""

    def announce(self, findings: Iterable[Finding]) -> None:
        pass


class FindingLog:
    """Logs and announces a finding when it appears. One that was gone for `memory` seconds is new again."""

    def __init__(self, plugins: Registry, clock: Clock, memory: float = 0.0) -> None:
        self._plugins, self._clock, self._memory = plugins, clock, memory
        self._seen: dict[Finding, float] = {}

    def update(self, findings: Iterable[Finding]) -> None:
        now = self._clock.monotonic()
        current = dict.fromkeys(findings, now)
        new = [finding for finding in current if finding not in self._seen]
        self._seen = {each: at for each, at in self._seen.items() if now - at < self._memory} | current
        for finding in new:
            fields = {"kind": finding.kind, "target": finding.target, "file": finding.file}
            log_event("finding", f"{finding.kind}: {finding}", logging.WARNING, **fields)
        Registry.announce(self._plugins, for_engine(new, current_engine()))
