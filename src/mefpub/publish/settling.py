"""Finds out what became of MEFs that were being made visible when a reply or a process was lost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mefpub.backend import AlreadyExistsError, NotFoundError, PermanentError, Staged, StorageError
from mefpub.publish.books import Books, finding_for
from mefpub.publish.comparing import Copy, compare
from mefpub.publish.ledger import Ledger
from mefpub.publish.records import Record, State
from mefpub.target.connection import Target
from mefpub.target.lease_record import LedgerMark


@dataclass(frozen=True, kw_only=True)
class Evidence:
    drained: bool
    atomic: bool
    """A commit takes the staged copy away in the same step that makes the file visible."""
    final: Copy
    listed: bool
    staged: bool
    vouched: bool
    """There was a staged copy, and nothing but our own commit can have removed it."""


@dataclass(frozen=True)
class Verdict:
    state: State
    """`COMMITTING` means that the staged copy is to be committed."""
    note: str | None = None


def judge(evidence: Evidence) -> Verdict:
    if evidence.final is Copy.DIFFERENT:
        return Verdict(State.CONFLICT, "the target has a different file under this name")
    if evidence.final is Copy.SAME or evidence.listed:
        return Verdict(State.DELIVERED)
    if evidence.final is Copy.UNREADABLE:
        if evidence.vouched and not evidence.staged:
            return Verdict(State.DELIVERED)
        return Verdict(State.CONFLICT, "the target has a file under this name that we may not read")
    if evidence.staged:
        if evidence.drained and not evidence.atomic:
            return Verdict(
                State.IN_DOUBT, "its rename was interrupted, and on this store may have shown the file"
            )
        return Verdict(State.COMMITTING)
    if evidence.vouched:
        if evidence.drained:
            return Verdict(State.DELIVERED)
        # Either an undeclared consumer took the file, or somebody removed the staged copy early.
        return Verdict(
            State.IN_DOUBT, "both it and its staged copy are gone, though the target is not `drained`"
        )
    if evidence.drained:
        return Verdict(State.IN_DOUBT, "its delivery was interrupted, and a consumer may have taken it")
    return Verdict(State.PENDING)


def check_unconfirmed(target: Target, ledger: Ledger, mark: LedgerMark) -> None:
    """For a ledger whose last step the lease, at `mark`, does not show.

    That step's staged copies or meta file may have gone into an empty mount point, or been swept under
    another copy of this ledger.
    """
    records = [record for record in ledger.unreported(State.COMMITTING) if record.token]
    found = target.find_staged([Staged(record.name, record.token) for record in records])
    names = sorted({record.meta for record in records if record.meta})
    metas = dict(zip(names, target.stat(names), strict=True))
    for record, is_staged in zip(records, found, strict=True):
        if not is_staged:
            record.target_time = None
        elif not metas.get(record.meta or ""):
            record.state, record.token = State.PENDING, None
    with ledger.transaction():
        ledger.save(records)
        # The lease never gets that step's token, since a backup that has it knows nothing of this look.
        ledger.save_standing(ledger.standing.advanced(mark))


def unvouch(ledger: Ledger, records: Sequence[Record]) -> None:
    """From now on, a missing staged copy does not show that these were delivered."""
    for record in records:
        record.target_time = None
    ledger.save(records)


def settle(
    books: Books, records: Sequence[Record], *, is_listed: Callable[[str], bool] | None = None
) -> None:
    """Bring committing records to an end, where the target allows. Those that it refuses stay as they are."""
    target = books.target
    attempt = 0
    while records:
        ready = _apply(books, records, _verdicts(books, records, is_listed))
        answers = target.commit([Staged(record.name, record.token) for record in ready])
        books.record_delivered(
            [record for record, error in zip(ready, answers, strict=True) if error is None]
        )
        failed = [(record, error) for record, error in zip(ready, answers, strict=True) if error is not None]
        books.tally.failures.update((record.name, str(error)) for record, error in failed)
        unvouch(books.ledger, [record for record, error in failed if isinstance(error, AlreadyExistsError)])
        records = [record for record, error in failed if not is_refusal(error)]
        if records and len(failed) == len(ready):
            if attempt == target.settings.retries:
                return
            attempt += 1
        if records:
            target.pause(attempt, failed[0][1])


def is_refusal(error: StorageError) -> bool:
    """The store did nothing, and nothing about the file has changed."""
    return isinstance(error, PermanentError) and not isinstance(error, NotFoundError | AlreadyExistsError)


def _verdicts(
    books: Books, records: Sequence[Record], is_listed: Callable[[str], bool] | None
) -> list[Verdict]:
    target = books.target
    held = [Staged(record.name, record.token) for record in records if record.token]
    staged = {file.name for file, found in zip(held, target.find_staged(held), strict=True) if found}
    finals = compare(target, records, target.stat([record.name for record in records]))
    # Only now: a successor's sweep or a vanished mount would also explain a missing staged copy. The
    # renewal reads the target's clock afresh as well.
    books.lease.renew()
    abilities = target.backend.abilities
    return [
        judge(
            Evidence(
                drained=target.settings.drained,
                atomic=abilities.atomic_rename or abilities.staged_uploads,
                final=final,
                listed=bool(is_listed and is_listed(record.name)),
                staged=record.name in staged,
                vouched=bool(record.token) and _is_within_grace(books, record),
            )
        )
        for record, final in zip(records, finals, strict=True)
    ]


def _is_within_grace(books: Books, record: Record) -> bool:
    """By both clocks, since a janitor may go by either."""
    target = books.target
    if record.time is None or record.target_time is None:
        return False
    ages = (target.clock.time() - record.time, books.lease.calendar.now - record.target_time)
    slack = target.backend.mtime_semantics.resolution + 1
    return all(-slack <= age < target.settings.staging_grace for age in ages)


def _apply(books: Books, records: Sequence[Record], verdicts: Sequence[Verdict]) -> list[Record]:
    """Record the verdicts, and return the records that are to be committed."""
    ready, delivered, others, leftovers = [], [], [], []
    for record, verdict in zip(records, verdicts, strict=True):
        if verdict.state is State.COMMITTING:
            ready.append(record)
            continue
        leftovers.append(Staged(record.name, record.token))
        books.tally.failures.pop(record.name, None)
        if verdict.state is State.DELIVERED:
            delivered.append(record)
        else:
            record.state, record.note, record.token = verdict.state, verdict.note, None
            others.append(record)
    books.record_delivered(delivered)
    if others:
        books.advance(others)
        books.tally.add_findings(finding_for(record, books.target.name) for record in others if record.note)
    books.target.discard(leftovers)
    return ready
