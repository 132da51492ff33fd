"""`mefpub trace`."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack

import click

from mefpub.cli.invocation import FINDINGS, Invocation, shared_options, worst
from mefpub.cli.output import counted, print_findings, print_json, print_table
from mefpub.recover.trace import TargetTrace, Trace, trace_gtc
from mefpub.storage.open import configured_targets

log = logging.getLogger(__name__)

Row = tuple[str, str, str, str]
_NONE = "-"


@click.command()
@click.argument("gtc", type=int)
@click.argument("places", nargs=-1, metavar="[TARGET]...")
@shared_options
def trace(invocation: Invocation, gtc: int, places: tuple[str, ...]) -> int:
    """Show which files contain one GTC.

    Looks in the event files, the spool, and each target's MEFs, meta files and reports. Without a
    TARGET, looks on every configured one.
    """
    with ExitStack() as stack:
        named = (
            [stack.enter_context(each) for each in configured_targets(invocation.config, places)]
            if places
            else None
        )
        found = trace_gtc(invocation.config, gtc, named)
    errors = [*found.errors, *(target.error for target in found.targets if target.error)]
    for error in errors:
        log.error("%s", error)
    if invocation.as_json:
        print_json(found)
    else:
        print_table(("Place", "Kind", "File", "State"), _rows(found))
        print_findings(found.findings)
    return worst([*(error.exit_code for error in errors), FINDINGS if found.findings else 0])


def _rows(found: Trace) -> Iterator[Row]:
    for file in found.event_files or ():
        yield file.tree, "event file", file.file or _NONE, file.state
    if found.event_files == ():
        yield "stream", "event file", _NONE, "none found"
    for path in found.spool or ():
        yield "spool", "MEF", path, "present"
    if found.spool == ():
        yield "spool", "MEF", _NONE, "none found"
    for target in found.targets:
        yield from _target_rows(target)


def _target_rows(target: TargetTrace) -> Iterator[Row]:
    absent = f"not looked for, since {target.unchecked}" if target.unchecked else None
    if not target.mefs:
        yield target.target, "MEF", _NONE, "could not look" if target.error else absent or "none found"
    for mef in target.mefs:
        gone = "published, and gone since" if mef.reports else "not there"
        state = "present" if mef.present else absent or gone
        events = "" if mef.events is None else f", {counted(mef.events, 'event')}"
        yield target.target, "MEF", mef.path or mef.name, state + events
        if mef.trimmed:
            yield target.target, "trim", mef.name, mef.trimmed.removeprefix(f"{mef.name} was ")
        yield from ((target.target, "meta file", name, "") for name in mef.meta_files)
        if not mef.meta_files:
            yield target.target, "meta file", _NONE, "none; may be purged" if mef.reports else "none names it"
        yield from ((target.target, "report", name, "") for name in mef.reports)
        if not mef.reports:
            yield target.target, "report", _NONE, "none lists it"
