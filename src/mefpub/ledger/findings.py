"""The findings about a ledger's rows, each with the commands that end it."""

import shlex

from mefpub.formats.findings import Finding, command
from mefpub.ledger.rows import Header, Record, State
from mefpub.storage.target import Target

# Ledgers store these causes, and rows are told apart by them, so their wording is part of the schema.
DIFFERENT = "the target has a different file under this name"
DELIVERED_DIFFERENT = "a different file was delivered under this name"
WAS_DIFFERENT = "the target had a different file under this name, and a consumer may have taken that"
PARTLY_REPLACED = "it is damaged, and the target has some or all of its GTCs under other names"
UNKNOWN_FATE = "another publisher or a lost ledger was delivering it, and a consumer may have taken it"
CUT_OFF = "its direct upload was cut off, and a consumer may have taken a part of it"
UNREADABLE = "the target has a file under this name that we may not read"
UNLISTED = "an earlier publisher may have delivered its GTCs, though no report that can be read lists them"
OVERLAPS = "overlaps\n"
"""Begins the note of a MEF that the setting `overlaps` holds. The last line is its whole message."""

_ASK = "ask the consumer whether it has the file or its events, then run `{delivered}` or `{resend}`"
# Its GTCs were published before this delivery began, so the consumer's events say nothing about it.
_ASK_IF_FORCED = (
    "ask the consumer whether this very delivery arrived, since it may have the events from an earlier one; "
    "if so, run `{delivered}`; otherwise have it drop the events that it gets twice, and run `{resend}`"
)
_ADVICE = {
    State.IN_DOUBT: _ASK,
    State.COMMITTING: "each pass tries to finish it; to end it now, " + _ASK,
    State.HELD: "if it is from another engine or a new sequence of GTCs, it needs a target of its own. "
    "Otherwise ask the consumer whether it has these events, by their ids, then run `{delivered}`, which "
    "leaves it unsent and in the spool, or `{resend}`",
    State.CONFLICT: "both copies were left alone; if the spool's is right, move the target's away and run "
    "`{resend}`; if the target's is right, run `{delivered}`",
    State.DAMAGED: "it was not sent; put a valid copy in the spool, or have `{repair}` look for its GTCs "
    "elsewhere and then move it away",
}
_ADVICE_BY_CAUSE = {
    UNLISTED: _ASK + "; if old reports were archived, set start_gtc past them and run `{report}`",
    PARTLY_REPLACED: "`{repair}` sends the others from the event files; then run "
    "`{delivered}`, which leaves it unsent and in the spool",
    DELIVERED_DIFFERENT: "if that one is right, move the spool's away; if not, have the consumer discard it, "
    "move it off the target, and run `{resend}`",
    CUT_OFF: "ask the consumer whether it has the whole file, and run `{delivered}`; otherwise have it "
    "discard the part, and run `{resend}`",
    WAS_DIFFERENT: "have the consumer discard it, and run `{resend}`; only if it has that one and that one "
    "is right, run `{delivered}`, which leaves the spool's where it is",
}
_ADVICE_IF_SAME = "run `{delivered}` to leave it unsent, or `{resend}` to send it all the same"
_ADVICE_IF_GZIP = (
    "it was not sent; put a valid copy in the spool, or correct the settings under [events], or run "
    "`{resend}` to send it without a count"
)


def finding_for(record: Record, target: str) -> Finding:
    """For a record that is in doubt, committing, held, in conflict or damaged."""
    if record.state is State.HELD and record.note and record.note.startswith(OVERLAPS):
        return Finding(record.state.value, record.note.rpartition("\n")[2], record.name, target)
    cause = (record.note or "its commit has not ended").rpartition("\n")[2]
    advice = _ADVICE_BY_CAUSE.get(cause, _ADVICE[record.state])
    if record.state is State.HELD and record.is_proved:
        advice = _ADVICE_IF_SAME
    elif record.state is State.DAMAGED and record.digest:
        advice = _ADVICE_IF_GZIP
    elif record.forced:
        advice = advice.replace(_ASK, _ASK_IF_FORCED)
    commands = {
        word: f"mefpub recover --{word} {record.name} {shlex.quote(target)}"
        for word in ("delivered", "resend")
    }
    commands["report"] = f"mefpub report {shlex.quote(target)}"
    commands["repair"] = f"mefpub recover --apply {shlex.quote(target)}"
    return Finding(record.state.value, f"{cause}; {advice.format(**commands)}", record.name, target)


def unproved_advice(count: int, target: str) -> str:
    """For spool files whose delivery is only inferred or reported. They are no finding."""
    return (
        f"spool.keep leaves {count:,} MEF{'s' * (count != 1)} whose delivery is not proved, "
        "after a crash, a failover, a lost ledger or an upgrade; once the consumer has confirmed them, "
        f"run `mefpub recover --release {shlex.quote(target)}` (--dry-run lists them, and --resend NAME "
        "sends one that it lacks)"
    )


def is_further_try(record: Record) -> bool:
    """Of a MEF that `recover --resend` is to send: it was tried before, and no gap shows that it waits."""
    return record.forced and record.day is not None and not record.resend


def no_copy(record: Record, target: str) -> Finding:
    """For a MEF that an operator has said to send once more, and that the spool lacks."""
    advice = (
        "run the `mefpub resend` that began to send it once more, on this machine"
        if record.resend
        else f"put a copy there, or run {command('recover', target, '--apply')} if an audit finds a gap"
    )
    return Finding("no-copy", f"it is not in the spool, so it was not sent; {advice}", record.name, target)


def resend_findings(target: str, header: Header) -> list[Finding]:
    return [unfinished_resend(target)] if header.resending else []


def unfinished_resend(target: str) -> Finding:
    resume, cancel = (command("resend", target, flag) for flag in ("--resume", "--cancel"))
    message = f"a resend has not ended; unless it is running, {resume} sends the rest, and {cancel} does not"
    return Finding("unfinished-resend", message, None, target)


def header_findings(target: Target, header: Header) -> list[Finding]:
    """What stays wrong with a target from one pass to the next."""
    if not header.has_undeclared_consumer or target.is_declared_drained:
        return []
    message = (
        "its MEFs vanish soon after delivery, so it is treated as drained; if a consumer takes them, set "
        f"drained = true; if they were lost, run `mefpub report --adopt {shlex.quote(target.name)}`"
    )
    return [Finding("undeclared-consumer", message, None, target.name)]
