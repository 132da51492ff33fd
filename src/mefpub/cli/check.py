"""`mefpub check`."""

from collections.abc import Iterable

import click

from mefpub.check.api import Check, check_target
from mefpub.check.local import local_checks
from mefpub.cli.invocation import FINDINGS, Invocation, exit_code, shared_options, spool_option, worst
from mefpub.cli.output import by_target, print_json, say
from mefpub.ledger.owner import state_owner
from mefpub.storage.open import configured_targets


@click.command()
@click.argument("target", required=False)
@spool_option
@shared_options
def check(invocation: Invocation, target: str | None, spool: str | None) -> int:
    """Try whether the spool and a target are fit to use.

    It writes a few small hidden files and removes them again. It shows a consumer no MEF, and a publisher
    may be running. It exits 1 if login, listing, write or rename is refused, and 3 if another check fails.
    """
    config = invocation.with_spool(spool)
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
    codes = [exit_code(result.error, result.findings) for result in results]
    return worst([*codes, *(FINDINGS for line in local if line.outcome == "failed")])


def _show(heading: str, checks: Iterable[Check]) -> None:
    say(f"{heading}:")
    for each in checks:
        outcome = each.outcome.upper() if each.outcome == "failed" else each.outcome
        say(f"  {each.name:<13}{outcome:<9}{each.detail}{f' (hint: {each.hint})' if each.hint else ''}")
