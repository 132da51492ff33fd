"""`take_receipts`: takes in a consumer's answers, from files or from its folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from mefpub.config.receipts import Repeats
from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.formats.findings import Finding
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.on_record import checked_reason
from mefpub.publish.session import Session
from mefpub.receipts.folder import ReceiptFolder
from mefpub.receipts.names import Mention
from mefpub.receipts.poll import Job, Poll
from mefpub.receipts.standing import receipt_status
from mefpub.storage.target import Target
from mefpub.system.operator import operator


@dataclass(frozen=True, kw_only=True)
class ReceiptResult:
    target: str
    new: int
    """Answers that were taken in."""
    repeated: int
    """Rows and files that were read, and whose answers were on record already."""
    skipped: int
    """Rows that name no MEF or another publisher's, or have an ignored status."""
    resolved: tuple[str, ...]
    """The MEFs that were in doubt or not proved, and that a receipt has now shown to be delivered."""
    waiting: tuple[str, ...]
    """The folder's files that may still be being written, and are left for the next time."""
    receipted: int = 0
    """This count and the next four are of all the target's MEFs."""
    awaiting: int = 0
    overdue: int = 0
    rejected: int = 0
    differing: int = 0
    findings: tuple[Finding, ...]


def take_receipts(
    config: Config,
    target: Target,
    files: Sequence[str | os.PathLike[str]] = (),
    *,
    repeats: Repeats | None = None,
    accept: Sequence[str] = (),
    reason: str | None = None,
) -> ReceiptResult:
    """Take in CSV, `.ack` and `.nak` files or, without any, what is new in the target's `receipts` folder.

    A file that cannot be read is a finding, and stops no other. `repeats` overrides that setting. Each MEF
    in `accept` counts from now on as loaded once and correctly, which is recorded with the `reason`.
    """
    config.require_one_engine()
    for name in accept:
        if not Mention.parse(name):
            raise ConfigError(f"{name!r} is not the name of a MEF")
    if bool(accept) != bool(reason := checked_reason(reason) or ""):
        raise ConfigError("--accept and --reason go together")
    if repeats not in (None, "auto", "same", "new"):
        raise ConfigError('repeats must be "auto", "same" or "new"')
    poll, findings = Poll(config, target, repeats), list[Finding]()
    for job in _jobs(config, target, poll, [Path(each) for each in files], accept, reason):
        findings += _run(config, target, job)
    with poll.ledger() as ledger:
        status = receipt_status(target, ledger, target.clock.time())
    if not (status or files):
        raise ConfigError(f"{target.name}: give the files to take in, or set its receipts to a folder")
    own = (*poll.findings, *(status.findings if status else ()))
    target.plugins.announce(own)
    totals = ("receipted", "awaiting", "overdue", "rejected", "differing")
    return ReceiptResult(
        target=target.name,
        new=poll.new,
        repeated=poll.repeated,
        skipped=poll.skipped,
        resolved=tuple(poll.resolved),
        waiting=tuple(poll.waiting),
        findings=tuple(dict.fromkeys((*(each for each in findings if each.file not in poll.resolved), *own))),
        **{name: getattr(status, name, 0) for name in totals},
    )


def _jobs(
    config: Config, target: Target, poll: Poll, files: Sequence[Path], accept: Sequence[str], reason: str
) -> Iterator[Job]:
    folder = ReceiptFolder(config, target) if target.settings.receipts and not (files or accept) else None
    yield poll.catch_up
    yield from poll.files(files)
    if folder:
        with closing(folder):
            yield from poll.folder(folder, retry_refused=True)
    if mentions := [mention for name in accept if (mention := Mention.parse(name))]:
        yield from poll.accept(mentions, f"{operator()}: {reason}")
    yield from poll.confirmations()


def _run(config: Config, target: Target, job: Job) -> tuple[Finding, ...]:
    """In a session of its own, so that a running service has its turn in between."""
    with Session(target, StateFolder.of(config), config) as session:
        for attempt in session.attempts():
            with attempt:
                resync.if_needed(session)
                job(session)
    if session.result.error:
        raise session.result.error
    return session.result.findings
