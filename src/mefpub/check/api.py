"""`check_target`: runs the steps in order, and cleans up."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mefpub.check.probes import Probes
from mefpub.check.steps import STEPS, VITAL, Outcome, Steps, Verdict, failure
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.formats.findings import Finding
from mefpub.ledger.state import StateFolder
from mefpub.storage.attempts import with_attempts
from mefpub.storage.risks import risk_findings
from mefpub.storage.target import Target


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    """`warning` is a limit to know of, and no fault. `skipped` follows a failure of what it needs."""
    detail: str
    hint: str | None = None


@dataclass(frozen=True)
class CheckResult:
    target: str
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]
    """One for each failed check."""
    error: MefpubError | None = None
    """Why no MEF could be delivered at all."""


def check_target(
    target: Target, *, state: str | os.PathLike[str] | None = None, config: Config | None = None
) -> CheckResult:
    """Try what publishing needs of a target, with small hidden files that are removed again.

    It takes no lease, so a publisher may be running. With the publisher's `state` directory, it also
    finds out whether this is the target that the ledger knows, and with its `config`, whether the target
    accepts the name in `engine`.
    """
    probes = Probes(target)
    steps = Steps(target, probes, None if state is None else StateFolder(Path(state)), config)
    verdicts: dict[str, Verdict] = {}
    risks: list[Finding] = []
    vital_error = None
    try:
        for name, run, needs, hint in STEPS:
            if name == "staging" and not target.settings.drained:
                continue
            if needs and verdicts[needs].outcome in ("failed", "skipped"):
                verdicts[name] = Verdict("skipped", f"needs {needs}")
                continue
            try:
                verdicts[name] = with_attempts(target, partial(run, steps))
                risks = risk_findings(target) if name == "listing" else risks
            except MefpubError as error:
                hint = "correct the target's settings" if isinstance(error, ConfigError) else hint
                verdicts[name] = Verdict("failed", _cause(target, error), hint)
                vital_error = error if name in VITAL else vital_error
    finally:
        if probes.names:
            verdicts["remove"] = _clean_up(target, probes)
    failed = (f"{name}: {v.detail}; {v.hint}" for name, v in verdicts.items() if v.outcome == "failed")
    findings = (*(Finding("check", message, None, target.name) for message in failed), *risks)
    target.plugins.announce(findings)
    verdicts |= {risk.kind: failure(risk.message) for risk in risks}
    checks = tuple(Check(name, *verdict) for name, verdict in verdicts.items())
    return CheckResult(target.name, checks, findings, vital_error)


def _clean_up(target: Target, probes: Probes) -> Verdict:
    try:
        left = probes.remove()
    except MefpubError as error:
        return Verdict("failed", _cause(target, error), f"remove any {probes.stem}* files by hand")
    if left:
        hint = f"let this account remove files, and remove the {probes.stem}* files by hand"
        return Verdict("failed", f"{len(left)} of this check's files cannot be removed", hint)
    return Verdict("ok", "nothing is left behind")


def _cause(target: Target, error: MefpubError) -> str:
    return str(error).removeprefix(f"{target.name}: ")
