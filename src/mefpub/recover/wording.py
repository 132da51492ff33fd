"""A repair's steps in words."""

from mefpub.audit.findings import accept_text
from mefpub.formats.findings import command
from mefpub.recover.api import Recovery
from mefpub.recover.plan import RepairStep

_TO_DO = {
    "report": "{apply} adds the delivered MEFs to the report",
    "decide": "first resolve {file}; `mefpub status` says how",
    "archived": "nothing is sent, since an old report that is gone or unreadable may list them: put it back, "
    "or, if it does list them, {accept}; if no report was ever removed, "
    "set the target's complete_history = true and run {apply}",
    "publish": "run `mefpub publish`: {file} is waiting, and reaches past the gap",
    "send": "{apply} sends {file} from {source}",
    "generate": "{apply} generates a MEF from the event files, and sends it",
    "rebuild": "{apply} rebuilds a MEF from the event files, and sends it",
    "logs": "take them from the transaction logs with "
    "`mefpub stream fill --log FILE --from {low} --to {high}`, then run {apply}",
}
_NO_TREE = (
    "no copy was found, and stream.path is not set; have the engine make a MEF of exactly these GTCs "
    "from its transaction logs, put it in the spool, then run {apply}"
)
_DONE = {
    "send": "sent {file} from {source}",
    "rebuild": "rebuilt from the event files, and sent",
}


def repair_text(step: RepairStep, recovery: Recovery) -> str:
    phrase = _NO_TREE if step.action == "logs" and not recovery.has_tree else _TO_DO[step.action]
    return phrase.format(
        file=step.file,
        source=step.source,
        accept=accept_text(step.gtcs),
        low=step.min_gtc,
        high=step.max_gtc,
        apply=command("recover", recovery.target, "--apply"),
    )


def done_text(step: RepairStep) -> str:
    return _DONE[step.action].format(file=step.file, source=step.source)
