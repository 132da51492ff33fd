"""Cuts a process's work into steps, on the target and on the ledger, at each of which a fault can strike."""

import enum
import errno
import sqlite3
import threading
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

from faults.paths import announced_by, mef_at
from mefpub.backend import PermanentError, StorageError, TransientError
from mefpub.ledger.database import Ledger
from mefpub.spool import retention as keeping
from mefpub.storage.lease import Lease

_LEDGER_READS = ("records", "states", "unreported", "delivered", "report_of", "last_report", "enqueue")
_running = threading.local()


class Crash(BaseException):
    """The process is dead. Every later step of it, in a `finally` for one, raises this again."""


class Disconnected(TransientError):
    """Ends a whole batch, where other errors answer for one file."""


class Fault(enum.Enum):
    CRASH_BEFORE = enum.auto()
    CRASH_AFTER = enum.auto()
    ERROR = enum.auto()
    LOST_REPLY = enum.auto()
    REFUSAL = enum.auto()
    DISCONNECT = enum.auto()
    """A lost reply that takes the rest of the batch with it."""
    LATE = enum.auto()
    """The request times out, and is carried out some time later."""


@dataclass(frozen=True, slots=True)
class Step:
    place: str
    """`target`, `midway` through a request to it, `ledger`, `spool`, or `disk` for any other local file."""
    action: str
    name: str = ""
    writes: bool = False

    def __str__(self):
        return f"{self.place} {self.action} {self.name}".strip()

    def is_on_mef(self, action):
        return self.action == action and mef_at(self.name) is not None

    def is_on_done(self, action):
        return self.action == action and announced_by(self.name) is not None


class Process:
    """One run of a command, or one life of the service. `plan` gives each step's fault, or None."""

    def __init__(self, world, name, plan=None):
        self.world, self.name, self.plan = world, name, plan
        self.dead = False
        self.lease = None
        """The lease that a heartbeat would now be renewing."""

    @contextmanager
    def running(self):
        before, _running.process = getattr(_running, "process", None), self
        try:
            yield
        except Crash:
            pass
        finally:
            _running.process = before

    def step(self, step, action):
        if self.dead:
            raise Crash
        fault = self.plan(step) if self.plan else None
        if self.dead:
            raise Crash
        self.world.trace.append((self.name, step, fault))
        if fault is None:
            return self._perform(step, action)
        if fault in (Fault.CRASH_AFTER, Fault.LOST_REPLY, Fault.DISCONNECT):
            with suppress(StorageError):
                self._perform(step, action)
        if fault in (Fault.CRASH_BEFORE, Fault.CRASH_AFTER):
            self.dead = True
            raise Crash
        if fault is Fault.LATE:
            self.world.in_flight.append((step, action))
        if step.place == "ledger":
            raise sqlite3.OperationalError("disk I/O error")
        if step.place == "disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        raise {Fault.REFUSAL: PermanentError, Fault.DISCONNECT: Disconnected}.get(fault, TransientError)(
            f"injected {fault.name}"
        )

    def midway(self, action, name):
        if not self.world.delivering_late:
            self.world.look()
            self.step(Step("midway", action, name), lambda: None)

    def _perform(self, step, action):
        try:
            return action()
        finally:
            if step.writes and step.place in ("target", "spool"):
                self.world.look(spools=step.place == "spool")


class Stepped:
    """Any backend, with each file of a batch as a step of its own."""

    def __init__(self, backend, process):
        self._backend, self._process = backend, process

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def start(self):
        self._one("connect", "", self._backend.start)

    def scan(self, folder, *arguments):
        return iter(self._one("list", folder, lambda: list(self._backend.scan(folder, *arguments))))

    def make_folder(self, name):
        self._one("make folder", name, lambda: self._backend.make_folder(name), writes=True)

    def staged_uploads(self, names):
        return self._one("list uploads", "", lambda: self._backend.staged_uploads(names))

    def replace(self, staged, version):
        return self._one("replace", staged.name, lambda: self._backend.replace(staged, version), writes=True)

    def move(self, source, destination):
        self._one("move", source, lambda: self._backend.move(source, destination), writes=True)

    def stat(self, names):
        return self._each("stat", names)

    def read(self, names, limit):
        return self._each("read", names, limit)

    def find_staged(self, staged):
        return self._each("find_staged", staged)

    def stage(self, uploads):
        return self._each("stage", uploads, writes=True)

    def stage_ahead(self, uploads):
        """All at once, which is the furthest that a store can get ahead."""
        if not (self._backend.abilities.ordered or self._backend.abilities.staged_uploads):
            return None
        try:
            answers = self.stage(uploads)
        except Disconnected as error:
            answers = [error] * len(uploads)
        return lambda: answers

    def commit(self, staged):
        return self._each("commit", staged, writes=True)

    def write_directly(self, uploads):
        return self._each("commit", uploads, writes=True, method="write_directly")

    def discard(self, staged):
        return self._each("discard", staged, writes=True)

    def remove(self, names):
        return self._each("remove", names, writes=True)

    def _one(self, action, name, call, writes=False):
        return self._process.step(Step("target", action, name, writes), call)

    def _each(self, action, items, *more, writes=False, method=None):
        method, answers = getattr(self._backend, method or action), []
        for item in items:
            try:
                answer = self._one(
                    action, getattr(item, "name", item), lambda i=item: method([i], *more)[0], writes
                )
            except StorageError as error:
                answer = error
            if isinstance(answer, Disconnected):
                raise answer
            answers.append(answer)
        return answers


def as_step(step, function):
    def stepped(*arguments, **options):
        action = partial(function, *arguments, **options)
        process = getattr(_running, "process", None)
        return process.step(step, action) if process else action()

    return stepped


@contextmanager
def _beating_on_request(lease):
    process = getattr(_running, "process", None)
    if process:
        process.lease = lease
    try:
        yield
    finally:
        if process:
            process.lease = None


@contextmanager
def stepping(*, heartbeat=False):
    """Make steps of the ledger's and the spool's operations. With no `heartbeat`, plans renew the lease."""
    reads = {name: as_step(Step("ledger", name), getattr(Ledger, name)) for name in _LEDGER_READS}
    with ExitStack() as stack:
        for change in (
            patch.multiple(Ledger, **reads),
            patch.object(Ledger, "_prepare", as_step(Step("ledger", "open"), Ledger._prepare)),
            patch.object(Ledger, "_commit", as_step(Step("ledger", "write", writes=True), Ledger._commit)),
            patch.object(keeping, "_remove", as_step(Step("spool", "remove", writes=True), keeping._remove)),
            nullcontext() if heartbeat else patch.object(Lease, "kept_alive", _beating_on_request),
        ):
            stack.enter_context(change)
        yield


def at(condition, fault, *, skip=0):
    """A plan with one fault, at a step that meets `condition`. `fault` may be a function to call there."""
    left = skip

    def plan(step):
        nonlocal left
        if left < 0 or not condition(step):
            return None
        left -= 1
        if left >= 0:
            return None
        return fault if isinstance(fault, Fault) else fault() and None

    return plan
