"""Whether a target is fit to use."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mefpub.check.probes import Probes
from mefpub.check.steps import Outcome, Steps, Verdict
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


@dataclass(frozen=True)
class _Step:
    name: str
    trial: Callable[[Steps], Verdict]
    needs: str | None
    hint: str
    """For when the store refuses."""
    vital: bool = False


_MAY_READ = "let this account read what it writes"
_MAY_WRITE = "let this account create files here, and look at the free space"
_STEPS = (
    _Step("login", Steps.login, None, "look at the url, the options and the network", vital=True),
    _Step(
        "listing", Steps.listing, "login", "the place must exist, and this account may list it", vital=True
    ),
    _Step(
        "write",
        Steps.write,
        "listing",
        f'{_MAY_WRITE}; if the server forbids dot files, set staging_prefix = "_mefpub"',
        vital=True,
    ),
    _Step("rename", Steps.rename, "write", "let this account rename files here", vital=True),
    _Step("read back", Steps.read, "rename", _MAY_READ),
    _Step("create-only", Steps.create_only, "read back", _MAY_WRITE),
    _Step("replace", Steps.replace, "read back", "let this account overwrite reports and the lease"),
    _Step("staging", Steps.staging, "read back", "let this account list and abort unfinished uploads"),
    _Step("hidden files", Steps.hidden_files, "read back", _MAY_WRITE),
    _Step("mtime", Steps.mtime, "read back", _MAY_READ),
    _Step("skew", Steps.skew, "read back", _MAY_READ),
    _Step("zone", Steps.zone, "listing", _MAY_READ),
    _Step("lease", Steps.lease, "listing", _MAY_READ),
)


def check_target(
    target: Target, *, state: str | os.PathLike[str] | None = None, config: Config | None = None
) -> CheckResult:
    """Try what publishing needs of a target, with small hidden files that are removed again.

    It takes no lease, so a publisher may be running. With the publisher's `state` directory, it also
    finds out whether this is the target that the ledger knows, and with its `config`, whether the target
    accepts the name in `engine`.
    """
    probes = Probes(target)
    trials = Steps(target, probes, None if state is None else StateFolder(Path(state)), config)
    checks: dict[str, Check] = {}
    error = None
    risks: list[Finding] = []
    try:
        for step in _STEPS:
            if step.name == "staging" and not target.settings.drained:
                continue
            if step.needs and checks[step.needs].outcome in ("failed", "skipped"):
                checks[step.name] = Check(step.name, "skipped", f"needs {step.needs}")
                continue
            checks[step.name], failure = _try(target, trials, step)
            error = failure if step.vital and failure else error
            if step.name == "listing" and not failure:
                risks = risk_findings(target)
    finally:
        if probes.are_written:
            checks["remove"] = _clean_up(target, probes)
    findings = tuple(
        Finding("check", f"{check.name}: {check.detail}; {check.hint}", None, target.name)
        for check in checks.values()
        if check.outcome == "failed"
    )
    for risk in risks:
        detail, _, hint = risk.message.partition("; ")
        checks[risk.kind] = Check(risk.kind, "failed", detail, hint or None)
    findings += tuple(risks)
    target.plugins.announce(findings)
    return CheckResult(target.name, tuple(checks.values()), findings, error)


def _try(target: Target, trials: Steps, step: _Step) -> tuple[Check, MefpubError | None]:
    try:
        verdict = with_attempts(target, lambda: step.trial(trials))
    except MefpubError as error:
        hint = "correct the target's settings" if isinstance(error, ConfigError) else step.hint
        return Check(step.name, "failed", _cause(target, error), hint), error
    return Check(step.name, verdict.outcome, verdict.detail, verdict.hint), None


def _clean_up(target: Target, probes: Probes) -> Check:
    pattern = f"{target.own.stem}stage-check-*"
    try:
        left = probes.remove()
    except MefpubError as error:
        return Check("remove", "failed", _cause(target, error), f"remove any {pattern} files by hand")
    if left:
        hint = f"let this account remove files, and remove the {pattern} files by hand"
        return Check("remove", "failed", f"{len(left)} of this check's files cannot be removed", hint)
    return Check("remove", "ok", "nothing is left behind")


def _cause(target: Target, error: MefpubError) -> str:
    return str(error).removeprefix(f"{target.name}: ")
