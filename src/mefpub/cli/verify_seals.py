"""`mefpub verify --seals`."""

import functools
import os
from collections.abc import Sequence
from contextlib import nullcontext

from mefpub.cli.invocation import Invocation
from mefpub.cli.output import counted, say
from mefpub.cli.per_target import conclude, on_each
from mefpub.cli.progress import progress_bars
from mefpub.cli.verify import print_counted
from mefpub.errors import ConfigError
from mefpub.storage.open import configured_targets, open_target
from mefpub.storage.target import Target
from mefpub.verify.seals import SealVerification, verify_seals

_SHOWN = 20


def check_seals(
    invocation: Invocation,
    places: Sequence[str],
    keys: Sequence[str],
    first: str | None,
    last: str | None,
    mefs: str | None,
) -> int:
    targets, files = configured_targets(invocation.config, places), list(map(os.path.expanduser, keys))
    if mefs is not None and len(targets) > 1:
        raise ConfigError("--mefs is for one TARGET; name it")
    with progress_bars() as show:

        def of_target(target: Target) -> SealVerification:
            progress = functools.partial(show, target.name) if show else None
            with nullcontext() if mefs is None else open_target(mefs) as store:
                return verify_seals(target, files, first=first, last=last, mefs=store, progress=progress)

        outcomes = on_each(targets, of_target)
    return conclude(invocation, outcomes, functools.partial(_print, has_end=last is not None))


def _print(result: SealVerification, *, has_end: bool) -> None:
    days = f" from {result.first_day} to {result.last_day}" if result.seals else ""
    engine = f" of the engine {result.engine}" if result.engine else ""
    findings = counted(sum(result.finding_counts.values()), "finding")
    say(f"{result.target}: {counted(result.seals, 'valid seal')}{engine}{days}; {findings}")
    if result.seals:
        _print_statement(result)
    if result.seals and not has_end:
        say(f"not shown: whether days after {result.last_day} were removed whole; --to DAY requires them")
    print_counted(result.findings, result.finding_counts)


def _print_statement(result: SealVerification) -> None:
    parts = [f"{result.matching:,} read and unchanged"]
    if result.absent and not result.unchecked:
        parts.append(f"{result.absent:,} no longer there to compare")
    if result.without_digest:
        parts.append(f"{result.without_digest:,} sealed without a SHA-256")
    say(
        f"they state {counted(result.mefs, 'MEF')} with {counted(result.events, 'event')}: {', '.join(parts)}"
    )
    if result.unchecked:
        say(f"not checked: {result.unchecked}")
    for fingerprint, seals in result.signers.items():
        say(f"key {fingerprint} signed {counted(seals, 'seal')}")
    if result.late_seals:
        say(f"{counted(result.late_seals, 'seal')} added late MEFs to a sealed day")
    for each in result.amendments:
        say(f"{each.seal}: {each.kind} by {each.by}: {each.reason}")
    for kind, runs in (("gap", result.gaps), ("overlap", result.overlaps)):
        for run in runs[:_SHOWN]:
            say(f"sealed {kind} {run.gtcs}: {run.reason}")
        if len(runs) > _SHOWN:
            say(f"{counted(len(runs) - _SHOWN, f'more {kind}')} are shown by --json")
    say(f"last seal: {result.last_seal_sha256}  {result.last_seal}")
