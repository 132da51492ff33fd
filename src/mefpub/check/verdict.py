"""What one step of `check` has found."""

from typing import Literal, NamedTuple

from mefpub.errors import TargetError

Outcome = Literal["ok", "warning", "failed", "skipped"]

_SEE_CHECK = "; `mefpub check` shows what this account may do"


class Verdict(NamedTuple):
    outcome: Outcome
    detail: str
    hint: str | None = None


class DeniedError(TargetError):
    """The store answers, and does not let this account do it."""


def failure(message: object, hint: str | None = None) -> Verdict:
    """From an error's or a finding's message, whose advice follows the first semicolon."""
    detail, _, advice = str(message).partition("; ")
    return Verdict("failed", detail, advice or hint)


def cause_of(error: Exception, target: str) -> str:
    return str(error).removeprefix(f"{target}: ").replace(_SEE_CHECK, "")
