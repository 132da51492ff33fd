"""`mefpub check`."""

import click

from mefpub.cli.invocation import FINDINGS, Invocation, shared_options, worst
from mefpub.cli.output import print_json, say
from mefpub.service.checking import CheckResult, check_target
from mefpub.target.connection import Target
from mefpub.target.opening import configured_targets


@click.command()
@click.argument("target", required=False)
@shared_options
def check(invocation: Invocation, target: str | None) -> int:
    """Try whether a target is fit to use.

    It writes a few small hidden files and removes them again. It shows a consumer no MEF, and a publisher
    may be running. It exits 1 if login, listing, write or rename is refused, and 3 if another check fails.
    """

    def try_out(each: Target) -> CheckResult:
        with each:
            return check_target(each, state=invocation.config.state_folder)

    targets = configured_targets(invocation.config, [target] if target else [])
    # In turn and in this thread, so that an interrupt still removes the files.
    results = [try_out(each) for each in targets]
    if invocation.as_json:
        print_json(results[0] if len(results) == 1 else {"targets": results})
    else:
        for result in results:
            _show(result)
    return worst(each.error.exit_code if each.error else FINDINGS * bool(each.findings) for each in results)


def _show(result: CheckResult) -> None:
    say(f"{result.target}:")
    for each in result.checks:
        outcome = each.outcome.upper() if each.outcome == "failed" else each.outcome
        say(f"  {each.name:<13}{outcome:<9}{each.detail}{f' (hint: {each.hint})' if each.hint else ''}")
