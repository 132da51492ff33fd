"""What a statement says."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import date, datetime
from typing import Literal

from mefpub.errors import MefpubError
from mefpub.formats.findings import Finding

Verdict = Literal["agreed", "awaiting", "empty", "differences", "incomplete"]
Reason = Literal["missing", "count", "other-period", "trimmed", "not-expected", "other-names"]


@dataclass(frozen=True, slots=True)
class StatementFinding(Finding):
    engine: str | None = None
    day: date | None = None
    events: int | None = None
    """As delivered."""
    other_events: int | None = None
    """As the consumer loaded them, or as the other target has them."""


@dataclass(frozen=True, kw_only=True)
class Totals:
    """What was delivered, and what became of it. Each file is loaded, awaiting, exempt or a finding."""

    files: int = 0
    events: int = 0
    uncounted_files: int = 0
    """Their lines have no count, so they add nothing to `events`."""
    loaded_files: int = 0
    loaded_events: int = 0
    """By the consumer's count where it gives one, and once for each load."""
    accepted_files: int = 0
    """Those of `loaded_files` that rest on an operator's word."""
    awaiting_files: int = 0
    """They have no receipt, and `receipt_within` has not passed."""
    awaiting_events: int = 0
    exempt_files: int = 0
    """They need no receipt."""
    exempt_events: int = 0
    differences: int = 0

    @property
    def unexplained_events(self) -> int:
        """How many more events were loaded than should have been by now."""
        return self.loaded_events + self.awaiting_events + self.exempt_events - self.events


def added_up(totals: Iterable[Totals]) -> dict[str, int]:
    every = list(totals)
    return {field.name: sum(getattr(each, field.name) for each in every) for field in fields(Totals)}


@dataclass(frozen=True, kw_only=True)
class DayTotals(Totals):
    day: date


@dataclass(frozen=True, kw_only=True)
class SiteTotals(Totals):
    """One target, over all the engines that use it."""

    target: str
    takes_receipts: bool
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class Adjustment:
    """How many more files and events a target has than another, for one reason. Fewer are negative."""

    reason: Reason
    files: int
    events: int


@dataclass(frozen=True, kw_only=True)
class TargetStatement(Totals):
    """One engine's target. With an `error` it could not be read, and has no figures."""

    engine: str | None
    target: str
    verdict: Verdict
    error: MefpubError | None = None
    timezone: str | None = None
    takes_receipts: bool = False
    compared_with: str | None = None
    adjustments: tuple[Adjustment, ...] = ()
    """They lead from the totals of `compared_with` to this target's."""
    days: tuple[DayTotals, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Statement:
    verdict: Verdict
    first_day: date | None
    last_day: date | None
    timezone: str
    made_at: datetime
    is_period_over: bool
    totals: tuple[SiteTotals, ...]
    targets: tuple[TargetStatement, ...]
    findings: tuple[StatementFinding, ...]


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    order: tuple[Verdict, ...] = ("empty", "agreed", "awaiting", "differences", "incomplete")
    return max(verdicts, key=order.index, default="empty")
