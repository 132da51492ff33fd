"""`check_target`: tries a target and its control place, each for what it needs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from mefpub.check.account import Account
from mefpub.check.fit import control_folder, fitting_settings
from mefpub.check.place import Place
from mefpub.check.plan import account_steps, lease_steps, mef_steps
from mefpub.check.steps import Steps
from mefpub.check.transfer import Transfers, realistic_size
from mefpub.check.verdict import Outcome, Verdict, cause_of, failure
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.formats.findings import Finding
from mefpub.formats.wording import counted
from mefpub.ledger.state import StateFolder
from mefpub.publish.encryption import keys_of
from mefpub.storage.risks import risk_findings
from mefpub.storage.target import Target

_KEY_NOTICE_SECONDS = 30 * 24 * 3600
_UNTRIED = (
    "the server may take only the names of MEFs, which `check` never sends; if `mefpub publish` delivers "
    "none, let this account create files here"
)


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
    settings: Mapping[str, object] = field(default_factory=dict)
    """Those to change so that the target fits what its account may do. None means to remove one."""


def check_target(
    target: Target, *, state: str | os.PathLike[str] | None = None, config: Config | None = None
) -> CheckResult:
    """Try what publishing needs of a target, with hidden files that are removed again where that is allowed.

    It takes no lease, so a publisher may be running. With the publisher's `state` directory, it also
    finds out whether this is the target that the ledger knows, and with its `config`, whether the target
    accepts the name in `engine`.
    """
    folder = None if state is None else StateFolder(Path(state))
    # On connections of its own, since the steps try other settings.
    with target.clone() as own:
        mefs, control, has_delivered = _try_places(own, folder, config)
        is_up = mefs.works("listing") or "listing" in mefs.denied
        own.settings = target.settings
        risks = risk_findings(own) if is_up else []
        warnings = _backend_warnings(own) if is_up else {}
        may_filter = "write" in mefs.denied and own.renames and own.connection.location.scheme != "file"
        fits = _fitting_settings(target, mefs, config) if mefs.works("write") or may_filter else {}
    if may_filter and not fits:
        outcome: Outcome = "warning" if has_delivered else "failed"
        mefs.verdicts["write"], mefs.error = Verdict(outcome, mefs.verdicts["write"].detail, _UNTRIED), None
    verdicts = {**mefs.verdicts, **warnings, **_keys(target), **_seal_key(target, config)}
    verdicts |= {f"control {name}": each for name, each in (control.verdicts if control else {}).items()}
    if target.settings.receipts:
        from mefpub.check.receipts import try_receipts

        verdicts["receipts"] = try_receipts(target, config)
    failed = [f"{name}: {v.detail}; {v.hint}" for name, v in verdicts.items() if v.outcome == "failed"]
    findings = (*(Finding("check", message, None, target.name) for message in failed), *risks)
    target.plugins.announce(findings)
    verdicts |= {risk.kind: failure(risk.message) for risk in risks}
    checks = tuple(Check(name, *verdict) for name, verdict in verdicts.items())
    error = mefs.error or (control.error if control else None)
    return CheckResult(target.name, checks, findings, error, fits if failed else {})


def _try_places(
    target: Target, state: StateFolder | None, config: Config | None
) -> tuple[Place, Place | None, bool]:
    """The target, its control place, and whether a report there lists a MEF."""
    mefs = Place(target)
    account = Account(target, mefs.probes)
    steps = Steps(target, mefs.probes, account, state, config)
    transfers = Transfers(target, mefs.probes, realistic_size(config.spool.path if config else None))
    for_mefs = chain(account_steps(mefs, account), mef_steps(target.settings, transfers, steps))
    if target.control is target:
        mefs.run(chain(for_mefs, lease_steps(steps)))
        return mefs, None, False
    mefs.run(for_mefs)
    control = Place(target.control)
    control.target.settings = replace(control.target.settings, folders=None)
    account = Account(control.target, control.probes)
    steps = Steps(target, control.probes, account, state, config)
    control.run(chain(account_steps(control, account), lease_steps(steps)))
    return mefs, control, any(account.reports.values())


def _fitting_settings(target: Target, mefs: Place, config: Config | None) -> dict[str, object]:
    return fitting_settings(
        target.settings,
        mefs.denied,
        prefix="_mefpub" if "hidden files" in mefs.denied else mefs.probes.prefix,
        renames=mefs.target.renames,
        control=control_folder(target.name, (config.folder if config else Path()).absolute()),
    )


def _backend_warnings(target: Target) -> dict[str, Verdict]:
    return {
        f"backend {number}".removesuffix(" 1"): failure(warning)._replace(outcome="warning")
        for number, warning in enumerate(target.backend.check_warnings(), 1)
    }


def _seal_key(target: Target, config: Config | None) -> dict[str, Verdict]:
    if not (path := (config.seal.key if config else None) or target.seal_key):
        return {}
    from mefpub.seal.sealer import load_seal_key

    now = target.clock.time()
    try:
        key = load_seal_key(path, now)
    except ConfigError as error:
        return {"seal key": failure(error, "correct key under [seal]")}
    if key.expires > now + _KEY_NOTICE_SECONDS:
        return {"seal key": Verdict("ok", f"{key.title} signs, and is valid for more than 30 days")}
    return {"seal key": failure(key.expiry_message(now))._replace(outcome="warning")}


def _keys(target: Target) -> dict[str, Verdict]:
    try:
        keys = keys_of(target)
    except ConfigError as error:
        return {"keys": failure(cause_of(error, target.name), "correct encrypt_to or sign_with")}
    if keys is None:
        return {}
    if not (expiring := keys.expiring(target.clock.time(), _KEY_NOTICE_SECONDS)):
        return {"keys": Verdict("ok", f"{counted(len(keys.all), 'key')}, valid for more than 30 days")}
    warnings = [failure(message) for message in expiring]
    return {"keys": Verdict("warning", ", and ".join(each.detail for each in warnings), warnings[0].hint)}
