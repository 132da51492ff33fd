"""What a resend did or would do, and why it leaves a MEF out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from mefpub.formats.findings import Finding, command
from mefpub.formats.names import MefName
from mefpub.storage.target import Target

Check = Literal["digest", "count", "gzip"]


@dataclass(frozen=True, slots=True)
class ResentMef:
    name: str
    state: Literal["planned", "sent", "sent before", "not sent"]
    """`sent before`: it has gone out for this very reason. `not sent` has a finding, or was cancelled."""
    events: int | None = None
    source: str | None = None
    """`spool`, `event files`, or a target's name."""
    checked: Check | None = None
    """What that copy has in common with the first delivery."""


@dataclass(frozen=True, kw_only=True)
class Resend:
    target: str
    applied: bool
    reason: str | None
    since: datetime | None
    until: datetime | None
    mefs: tuple[ResentMef, ...]
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]


@dataclass
class Tally:
    """By name, so that a repeated attempt replaces what it said before."""

    target: Target
    reason: str | None
    mefs: dict[str, ResentMef] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)

    def add(self, mef: ResentMef) -> None:
        if mef.name not in self.mefs or self.mefs[mef.name].state != "sent":
            self.mefs[mef.name] = mef
            self.findings.pop(mef.name, None)

    def in_order(self) -> tuple[ResentMef, ...]:
        names = sorted(filter(None, map(MefName.parse, self.mefs)))
        return tuple(self.mefs[name.text] for name in names)

    def leave_out(self, name: str, finding: Finding) -> None:
        self.add(ResentMef(name, "not sent"))
        self.findings[name] = finding

    def is_there(self, name: str, path: str) -> None:
        first = (
            "the consumer has not taken it yet; if it is to get a second copy, wait until it has"
            if self.target.settings.drained
            else "have the consumer read it there, or move it away"
        )
        message = (
            f"{path} is still on the target, and is never overwritten; {first}, and run {self._again(name)}"
        )
        self.leave_out(name, Finding("still-there", message, name, self.target.name))

    def has_no_copy(self, name: str, causes: Sequence[str], *, can_rebuild: bool = False) -> None:
        message = f"{'; '.join(causes)}; put the delivered file in the spool, and run {self._again(name)}"
        if can_rebuild:
            message += f", or send the rebuilt one with {self._again(name, '--accept-rebuilt')}"
        self.leave_out(name, Finding("no-copy", message, name, self.target.name))

    def has_no_time(self, mef: MefName, day: object) -> None:
        known = f"only its day is known, {day}" if day else "its time of delivery is not known"
        message = (
            f"{known}, so it may lie outside these times, and is not sent; if the consumer wants it, run "
            f"{self._again(mef.text)}, or choose several with --gtc or by whole days"
        )
        self.leave_out(mef.text, Finding("unknown-time", message, mef.text, self.target.name))

    def _again(self, name: str, *flags: str) -> str:
        return command("resend", self.target.name, name, "--reason", self.reason or "TEXT", *flags, "--apply")
