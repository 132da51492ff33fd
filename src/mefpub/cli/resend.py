"""`mefpub resend`."""

from collections import Counter

import click

from mefpub.cli.invocation import Invocation, one_engine_options
from mefpub.cli.output import counted, print_findings, print_table, say
from mefpub.cli.per_target import conclude
from mefpub.cli.selectors import print_notes, selectors, window_text
from mefpub.errors import ConfigError
from mefpub.ledger.owner import require_own_state
from mefpub.resend.api import cancel_resend, resend_files, resume_resend
from mefpub.resend.results import Resend
from mefpub.storage.open import configured_targets


@click.command()
@selectors
@click.option("--reason", metavar="TEXT", help="Why, for the record. A MEF goes out again once for each.")
@click.option("--apply", is_flag=True, help="Carry the plan out.")
@click.option("--accept-rebuilt", is_flag=True, help="Send a MEF from the event files that has other bytes.")
@click.option("--resume", is_flag=True, help="Send the rest of a resend that was interrupted.")
@click.option("--cancel", is_flag=True, help="End one without sending the rest.")
@one_engine_options
def resend(
    invocation: Invocation,
    target: str,
    names: tuple[str, ...],
    gtc: str | None,
    since: str | None,
    until: str | None,
    reason: str | None,
    apply: bool,
    accept_rebuilt: bool,
    resume: bool,
    cancel: bool,
) -> int:
    """Send delivered MEFs again, on purpose.

    They come from the spool, another target or the event files, and must have the first delivery's
    digest. Reports gain no line. Without --apply it only shows the plan. After a failure, run the same
    command again: it sends only the rest.
    """
    config = invocation.config
    is_selecting = bool(names or accept_rebuilt) or (gtc, since, until) != (None, None, None)
    if resume + cancel + is_selecting > 1 or (resume and reason is not None):
        raise ConfigError("give --resume alone, and --cancel alone or with --reason")
    require_own_state(config)
    [chosen] = configured_targets(config, [target])
    with chosen:
        if resume:
            result = resume_resend(config, chosen)
        elif cancel:
            result = cancel_resend(config, chosen, reason=reason)
        else:
            result = resend_files(
                config,
                chosen,
                names,
                gtcs=gtc,
                since=since,
                until=until,
                reason=reason,
                apply=apply,
                accept_rebuilt=accept_rebuilt,
            )
    return conclude(invocation, [result], _print_resend)


def _print_resend(result: Resend) -> None:
    if not result.mefs:
        say(f"{result.target}: no resend is unfinished")
    else:
        print_table(
            ("MEF", "Events", "State", "From", "Checked by"),
            ((each.name, each.events, each.state, each.source, each.checked) for each in result.mefs),
        )
        _print_totals(result)
    print_notes(result.notes)
    print_findings(result.findings)


def _print_totals(result: Resend) -> None:
    states = Counter(each.state for each in result.mefs)
    going = [each for each in result.mefs if each.state in ("planned", "sent")]
    what = f"{counted(len(going), 'MEF')} with {counted(sum(each.events or 0 for each in going), 'event')}"
    times = window_text(result.since, result.until)
    say(
        f"{result.target}: {'sent' if result.applied else 'would send'} {what} again"
        + (f", of those delivered{times}" if times else "")
        + (f"; {states['not sent']:,} left out" if states["not sent"] else "")
    )
    if count := states["sent before"]:
        say(f"{counted(count, 'MEF')} had gone out for this reason already; to send once more, give another")
    if states["planned"]:
        say(f"to send, add {'' if result.reason else '--reason TEXT and '}--apply")
