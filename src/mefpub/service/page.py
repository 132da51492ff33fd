"""The service's status page. However many look at it, it is made no more often."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from mefpub.formats.findings import command
from mefpub.service.election import LeaseState, Role
from mefpub.service.engine import Engine
from mefpub.service.monitor_tasks import AuditTask
from mefpub.service.site import Site
from mefpub.status.notes import Level, Note, finding_notes
from mefpub.status.overview import EngineView
from mefpub.status.page import status_page
from mefpub.status.results import Status, TargetStatus
from mefpub.status.wording import ago
from mefpub.system.clock import Clock

_FRESH_FOR = 2.0
# With a huge backlog it is made less often, so that it takes at most this part of one core.
_SHARE_OF_CORE = 0.05
# Reading a status that takes longer is taken to hang, as it does on a dead mount.
_MOST_SECONDS = 30.0
# The service delivers within seconds, and a busy one always has a MEF under way.
_PATIENCE = 60.0
_ROLES = {
    Role.STARTING: "it has not yet found out whether another instance is the active one",
    Role.CUT_OFF: "no target has answered since the start, so another instance may be the active one",
}


class Page:
    def __init__(self, site: Site, clock: Clock) -> None:
        self._site, self._clock = site, clock
        self._lock = threading.Lock()
        self._body: bytes | None = None
        self._fresh_until = self._begun = 0.0

    def read(self) -> bytes | None:
        """While one viewer's request makes it anew, the others get the last. None if that request hangs."""
        if not self._lock.acquire(timeout=0 if self._body else _MOST_SECONDS):
            return self._body if self._clock.monotonic() - self._begun < _MOST_SECONDS else None
        try:
            self._begun, start = self._clock.monotonic(), time.thread_time()
            if self._body is None or self._begun >= self._fresh_until:
                self._body = _make(self._site).encode(errors="backslashreplace")
                pause = max(_FRESH_FOR, (time.thread_time() - start) / _SHARE_OF_CORE)
                self._fresh_until = self._clock.monotonic() + pause
            return self._body
        finally:
            self._lock.release()


def _make(site: Site) -> str:
    config, engines, failures = site.config, site.engines, site.failures
    views = {engine.context.config.engine_label: _view(engine) for engine in engines}
    for each in config.each_engine():
        if cause := failures.get(each.engine_label):
            views[each.engine_label] = EngineView(each, error=f"it cannot start: {cause}")
    ordered = [views[each.engine_label] for each in config.each_engine() if each.engine_label in views]
    notes = []
    if cause := site.reload_error:
        text = (
            f"the service runs on its old settings: {cause}; correct the file, test it with "
            f"{command('run', '--dry-run')}, and send SIGHUP again"
        )
        notes.append(Note("reload", text, Level.WARNING))
    clock = engines[0].context.clock if engines else Clock()
    return status_page(ordered, notes, clock.time(), config.timezone)


def _view(engine: Engine) -> EngineView:
    config, error = engine.context.config, None
    status = engine.status() if config.spool.path else Status(())
    if status is None:
        status = Status(())
        error = f"the spool or the state directory cannot be read; mount it, and run {command('check')}"
    notes = tuple(_service_notes(engine, status))
    # Only now, since the election may have ended while the status was read.
    leases = dict(engine.context.election.leases)
    is_standby = engine.role is Role.STANDBY and LeaseState.OURS not in leases.values()
    others = {
        name: TargetStatus(target=name, standby=True, error="another publisher has its lease")
        for name, lease in leases.items()
        if lease is LeaseState.THEIRS and not is_standby
    }
    targets = {each.target: each for each in status.targets} | others
    status = replace(status, targets=tuple(targets.values()))
    return EngineView(config, status, error, _PATIENCE, is_standby, notes)


def _service_notes(engine: Engine, status: Status) -> Iterator[Note]:
    targets = {each.target: each for each in status.targets}
    if (role := engine.role) in _ROLES:
        yield Note(role.value, _ROLES[role], Level.WARNING)
    for task, problem in engine.problems().items():
        if problem and task not in (f"publish {name}" for name in targets):
            yield Note("failing", f"{task}: {problem}", Level.WARNING)
    for audit in engine.tasks:
        if isinstance(audit, AuditTask) and (each := targets.get(audit.target.name)):
            # The ledger's word on gaps is newer.
            found = [finding for finding in audit.findings if not (finding.kind == "gap" and each.gaps)]
            when = ago(audit.ended, audit.clock.time())
            for note in finding_notes(each.target, found):
                yield Note(note.kind, f"by the audit of {when}: {note.text}", note.level)
