"""Whether this instance is the active one, going by the leases of its targets.

Two instances that both generate would cut the same events into different MEFs. So only the one that no
other instance keeps from any target generates. The role can be out of date after a pause or an outage, so
it only saves work: `publish/repeats.py` is what keeps an event from going out twice.
"""

import enum
import threading
from collections.abc import Collection, Iterable
from itertools import takewhile

from mefpub.service.log import log_event


class LeaseState(enum.Enum):
    UNTRIED = enum.auto()
    OURS = enum.auto()
    THEIRS = enum.auto()
    UNREACHABLE = enum.auto()


class Role(enum.StrEnum):
    STARTING = "starting"
    ACTIVE = "active"
    STANDBY = "standby"
    CUT_OFF = "cut off"
    """No target has answered since the start, so another instance may be the active one."""


_MESSAGES = {
    Role.ACTIVE: "this is the active instance",
    Role.STANDBY: "another publisher owns a target's lease; waiting as the standby",
    Role.CUT_OFF: "no target has answered yet; no MEF is generated until one shows that this is no standby",
}


def _next_role(before: Role, leases: Collection[LeaseState]) -> Role:
    """An outage changes nothing: the active instance goes on filling its spool, and a standby waits."""
    if LeaseState.THEIRS in leases:
        return Role.STANDBY
    if LeaseState.UNTRIED in leases:
        return before
    if LeaseState.OURS in leases or not leases:
        return Role.ACTIVE
    return Role.CUT_OFF if before is Role.STARTING else before


class Election:
    def __init__(self, targets: Iterable[str]) -> None:
        self.leases = dict.fromkeys(targets, LeaseState.UNTRIED)
        self.role = _next_role(Role.STARTING, self.leases.values())
        self.term = 0
        """Rises each time that this instance becomes the active one."""
        self.subscribers: list[threading.Event] = []
        """Each is set when a lease's state changes."""
        self._lock = threading.Lock()

    def has_lost_one_before(self, target: str) -> bool:
        earlier = takewhile(lambda name: name != target, self.leases)
        return any(self.leases[name] is LeaseState.THEIRS for name in earlier)

    def note(self, target: str, state: LeaseState) -> None:
        with self._lock:
            if self.leases[target] is state:
                return
            self.leases[target] = state
            role = _next_role(self.role, self.leases.values())
            if role is not self.role:
                self.term += role is Role.ACTIVE
                self.role = role
                log_event("role", _MESSAGES[role], role=role.value)
        for event in self.subscribers:
            event.set()
