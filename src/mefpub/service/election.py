"""Whether this instance is the active one, going by the leases of its targets.

Two instances that both generate would cut the same events into different MEFs. So only the one that no
other instance keeps from any target generates. The role can be out of date after a pause or an outage, so
it only saves work: `publish/repeats.py` is what keeps an event from going out twice.
"""

import enum
import logging
import threading
from collections.abc import Callable, Iterable, Sequence

from mefpub.service.tasks import log_event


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


_NEWS = {
    Role.ACTIVE: "this is the active instance",
    Role.STANDBY: "another publisher holds a target; waiting as the standby",
    Role.CUT_OFF: "no target has answered yet; no MEF is generated until one shows that this is no standby",
}


def next_role(before: Role, holds: Sequence[LeaseState]) -> Role:
    """An outage changes nothing: the active instance goes on filling its spool, and a standby waits."""
    if LeaseState.THEIRS in holds:
        return Role.STANDBY
    if LeaseState.UNTRIED in holds:
        return before
    if LeaseState.OURS in holds or not holds:
        return Role.ACTIVE
    return Role.CUT_OFF if before is Role.STARTING else before


class Election:
    def __init__(self, targets: Iterable[str], *, all_or_none: bool, on_change: Callable[[], None]) -> None:
        """With `all_or_none`, whoever holds an earlier target is left the later ones too."""
        self._holds = dict.fromkeys(targets, LeaseState.UNTRIED)
        self._all_or_none = all_or_none
        self._on_change = on_change
        self._lock = threading.Lock()
        self.role = next_role(Role.STARTING, list(self._holds.values()))
        self.term = 0
        """Rises each time that this instance becomes the active one."""
        self.recuts = 0
        """Rises with each pass that leaves a generated MEF to be cut again."""

    def hold(self, target: str) -> LeaseState:
        return self._holds[target]

    def must_yield(self, target: str) -> bool:
        earlier = list(self._holds)[: list(self._holds).index(target)]
        return self._all_or_none and any(self._holds[name] is LeaseState.THEIRS for name in earlier)

    def note(self, target: str, hold: LeaseState) -> None:
        with self._lock:
            if self._holds[target] is hold:
                return
            self._holds[target] = hold
            role = next_role(self.role, list(self._holds.values()))
            if role is not self.role:
                self.term += role is Role.ACTIVE
                self.role = role
                log_event(logging.INFO, "role", _NEWS[role], role=role.value)
        self._on_change()
