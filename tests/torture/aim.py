"""When a fault strikes. Whatever reports to the trigger holds the publisher up until it has an answer."""

import threading
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Fault:
    kind: str
    act: Callable
    """Called with the publisher. It says whether the fault struck."""
    prefix: str = "mef_"
    nth: int = 1
    """The fault is due once this many files with that prefix have shown."""
    steps: int = 0
    """Further replies, or changes to a local folder, that go by first."""
    early: bool = False
    """On S3, strike as the request sets out and not as its reply comes back."""
    shown: set = field(default_factory=set)
    victim: object = None
    struck: bool = False

    def __str__(self):
        moment = "before" if self.early and not self.steps else f"{self.steps} steps after"
        return f"{self.kind}, {moment} {self.prefix}* number {self.nth}"


class Trigger:
    def __init__(self, active, on_show):
        """`active()` gives the publisher that owns the lease, or None if that is not known."""
        self.lock = threading.RLock()
        self._active, self._on_show = active, on_show
        self._fault = None

    def arm(self, fault):
        """With None, it waits for a strike that is under way, and lets no other come."""
        with self.lock:
            self._fault = fault

    @contextmanager
    def suspended(self):
        """For an operator's command, which a fault would take for the publisher."""
        with self.lock:
            fault, self._fault = self._fault, None
        try:
            yield
        finally:
            self.arm(fault)

    def note(self, name, publisher=None, *, requested=False):
        """A file has shown on the target, or a request to show it sets out."""
        if not requested:
            self._on_show()
        with self.lock:
            fault = self._fault
            if fault and name.startswith(fault.prefix) and (fault.early or not requested):
                fault.shown.add(name)
                if len(fault.shown) >= fault.nth and not fault.victim:
                    fault.victim = publisher or self._active()

    def step(self, publisher=None, *, is_reply=False):
        """Strike if that is due. Gives the kind of fault that struck."""
        with self.lock:
            fault = self._fault
            if not fault or not fault.victim or publisher not in (None, fault.victim):
                return None
            if fault.kind == "drop" and not (is_reply and publisher):
                return None
            if fault.steps:
                fault.steps -= 1
                return None
            self._fault = None
            fault.struck = fault.act(fault.victim)
            return fault.kind if fault.struck else None
