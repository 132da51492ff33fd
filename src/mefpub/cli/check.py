"""`mefpub check`."""

import json
import shlex
from collections.abc import Sequence

import click

from mefpub.check.api import Check, CheckResult, check_target
from mefpub.check.local import local_checks
from mefpub.cli.invocation import FINDINGS, Invocation, exit_code, shared_options, spool_option, worst
from mefpub.cli.output import by_target, print_json, say
from mefpub.ledger.owner import state_owner
from mefpub.storage.open import configured_targets
from mefpub.storage.sharing import sharing


@click.command()
@click.argument("target", required=False)
@spool_option
@shared_options
def check(invocation: Invocation, target: str | None, spool: str | None) -> int:
    """Try whether the spool and a target are fit to use.

    It finds out what the account may do, and prints the settings that fit it. It writes a few hidden files
    and removes them again, or names those that stay. It shows a consumer no MEF, and a publisher may be
    running. It exits 1 if no MEF could be delivered, and 3 if another check fails.
    """
    config = invocation.with_spool(spool)
    # It tries the login too, and what a connection of its own may do.
    with sharing(None):
        targets = configured_targets(config, [target] if target else [])
    is_bare = config.spool.path is None and targets[0].name not in config.targets
    local = [] if is_bare else local_checks(config, state_owner(invocation.config, config))
    results = []
    # In turn and in this thread, so that an interrupt still removes the files.
    for each in targets:
        with each:
            publisher = None if is_bare and not config.engine else config
            results.append(check_target(each, state=config.state_folder, config=publisher))
    if invocation.as_json:
        print_json({**by_target(results), "local_checks": local})
    else:
        if local:
            _show("this machine", local)
        for result in results:
            _show(result.target, result.checks)
            _show_settings(result)
    codes = [exit_code(result.error, result.findings) for result in results]
    return worst([*codes, *(FINDINGS for line in local if line.outcome == "failed")])


def _show(heading: str, checks: Sequence[Check]) -> None:
    width = max(13, *(len(each.name) + 1 for each in checks))
    say(f"{heading}:")
    for each in checks:
        outcome = each.outcome.upper() if each.outcome == "failed" else each.outcome
        say(f"  {each.name:<{width}}{outcome:<9}{each.detail}{f' (hint: {each.hint})' if each.hint else ''}")


def _show_settings(result: CheckResult) -> None:
    """As TOML, with comments for what cannot be pasted."""
    if result.settings:
        say(f"# Unless the account gets more rights, change these settings of {result.target}:")
    for name, value in result.settings.items():
        if value is None:
            say(f"# remove {name}")
            continue
        if name == "control":
            say(f"# First run `mkdir -p {shlex.quote(str(value))}`. A standby must reach that folder too.")
        say(f"{name} = {json.dumps(value, ensure_ascii=False)}")
