"""Finds out what became of MEFs that were being made visible when a reply or a process was lost."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from mefpub.backend import (
    AlreadyExistsError,
    NotFoundError,
    PermanentError,
    Staged,
    StorageError,
    TransientError,
    Visibility,
)
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import DIFFERENT, UNREADABLE, finding_for
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.publish.books import Books
from mefpub.publish.comparison import Copy, compare
from mefpub.storage.journal import JournalRecord
from mefpub.storage.lease_record import LedgerMark
from mefpub.storage.target import Target


class Retry(enum.Enum):
    """What is to happen if a MEF's staged copy is still there."""

    SAME_COPY = enum.auto()
    """Of all the commits of one copy, whoever makes them and however late, only one can succeed."""
    NEW_COPY = enum.auto()
    """Its only commit was refused, so none can still arrive."""
    NONE = enum.auto()
    """The store will not commit this copy, and an earlier commit has an unknown fate."""


@dataclass(frozen=True, kw_only=True)
class Facts:
    drained: bool
    atomic: bool
    """A commit takes the staged copy away in the same step that makes the file visible."""
    final: Copy
    listed: bool
    staged: bool
    witnessed: bool
    """There was a staged copy, and nothing but a commit can have removed it."""
    retry: Retry


@dataclass(frozen=True)
class Verdict:
    state: State
    """`COMMITTING` means that the staged copy is to be committed."""
    note: str | None = None
    evidence: Evidence | None = None


def judge(facts: Facts) -> Verdict:
    if facts.final is Copy.DIFFERENT:
        return Verdict(State.CONFLICT, DIFFERENT)
    if facts.final is Copy.SAME:
        return Verdict(State.DELIVERED, evidence=Evidence.SEEN)
    if facts.listed:
        return Verdict(State.DELIVERED, evidence=Evidence.REPORTED)
    if facts.witnessed and not facts.staged and (facts.drained or facts.final is Copy.UNREADABLE):
        return Verdict(State.DELIVERED, evidence=Evidence.INFERRED)
    if facts.final is Copy.UNREADABLE:
        return Verdict(State.CONFLICT, UNREADABLE)
    if facts.staged:
        return _judge_staged(facts)
    if facts.drained:
        return Verdict(State.IN_DOUBT, "its delivery was interrupted, and a consumer may have taken it")
    if facts.witnessed:
        # Either an undeclared consumer took the file, or somebody removed the staged copy early.
        return Verdict(
            State.IN_DOUBT, "both it and its staged copy are gone, though the target is not `drained`"
        )
    return Verdict(State.PENDING)


def _judge_staged(facts: Facts) -> Verdict:
    if facts.drained and not facts.atomic:
        return Verdict(State.IN_DOUBT, "its rename did not finish, and on this store may have shown the file")
    if facts.drained and facts.retry is Retry.NONE:
        return Verdict(State.IN_DOUBT, "its commit was interrupted, and the store will not finish it")
    return Verdict(State.COMMITTING if facts.retry is Retry.SAME_COPY else State.PENDING)


def is_refusal(error: StorageError) -> bool:
    """The store did nothing, and will refuse again."""
    return isinstance(error, PermanentError) and not isinstance(error, NotFoundError | AlreadyExistsError)


def was_not_done(error: StorageError) -> bool:
    return is_refusal(error) or (isinstance(error, TransientError) and error.refused)


def note_failures(books: Books, failed: Sequence[tuple[Record, StorageError]], *, is_repeat: bool) -> None:
    """Record what failed commits show, before the store is asked anything else."""
    if not failed:
        return
    target = books.target
    is_atomic, is_put = target.commits_atomically, target.backend.visibility is Visibility.PUT
    for record, error in failed:
        record.note = str(error)
        was_not_tried = not is_repeat and isinstance(error, TransientError) and error.refused
        record.atomic = was_not_tried or (is_atomic and record.atomic is not False)
        if is_repeat:
            # An earlier commit may be what took the copy away, but two at once can also void an upload.
            may_vanish = is_put and not isinstance(error, NotFoundError)
        else:
            may_vanish = isinstance(error, NotFoundError) or (was_not_done(error) and target.settings.drained)
        if may_vanish or isinstance(error, AlreadyExistsError):
            record.target_time = None
    _save_unless_down(books, failed)


def _save_unless_down(books: Books, failed: Sequence[tuple[Record, StorageError]]) -> None:
    """A store that dies in a completion can use up the upload, show nothing, and still have the witness."""
    records = [record for record, _ in failed]
    cut = [record for record, error in failed if isinstance(error, TransientError) and record.target_time]
    if books.target.backend.visibility is not Visibility.PUT or not any(record.token for record in cut):
        books.ledger.save(records)
        return
    books.ledger.save([*records, *(replace(record, target_time=None) for record in cut)])
    if books.target.answers_at_once():
        books.ledger.save(cut)
    else:
        for record in cut:
            record.target_time = None


def settle(
    books: Books,
    records: Sequence[Record],
    *,
    is_listed: Callable[[str], bool] | None = None,
    retries: Mapping[str, Retry] | None = None,
) -> None:
    """Bring committing records to an end. Those whose commits keep failing stay, until `staging_grace`."""
    target, retries = books.target, dict(retries or {})
    attempt = 0
    while records:
        ready = _apply(books, records, _verdicts(books, records, is_listed, retries), is_listed)
        staged_at = {record.name: record.target_time for record in ready}
        _record_repeat(books, ready)
        answers = target.commit([Staged(record.name, record.token) for record in ready])
        failed = [(record, error) for record, error in zip(ready, answers, strict=True) if error]
        for record, error in failed:
            if isinstance(error, NotFoundError):
                # The repeat met no upload, and so has voided none.
                record.target_time = staged_at[record.name]
        note_failures(books, failed, is_repeat=True)
        books.record_delivered([record for record, error in zip(ready, answers, strict=True) if not error])
        books.tally.failures.update((record.name, str(error)) for record, error in failed)
        attempt += len(failed) == len(ready)
        is_last = attempt > target.settings.retries
        for record, error in failed:
            if is_last and (is_refusal(error) or not _is_recent(books, record)):
                retries[record.name] = Retry.NONE
        records = [record for record, _ in failed if not is_last or retries.get(record.name) is Retry.NONE]
        if records:
            target.pause(attempt, failed[0][1])


def check_unconfirmed(
    target: Target, ledger: Ledger, mark: LedgerMark, journal: JournalRecord | None
) -> None:
    """For a ledger whose last step the target, at `mark`, does not show.

    That step's staged copies or meta file may have gone into an empty mount point, or been swept under
    another copy of this ledger. No commit follows a step that a journal lacks.
    """
    records = list(ledger.unreported(State.COMMITTING))
    if journal:
        begun = {(entry.name, entry.token) for entry in journal.committing}
        records = [record.put_back() for record in records if (record.name, record.token) not in begun]
    else:
        records = [record for record in records if record.token]
        found = target.find_staged([Staged(record.name, record.token) for record in records])
        names = sorted({record.meta for record in records if record.meta})
        metas = dict(zip(names, target.stat(names), strict=True))
        for record, is_staged in zip(records, found, strict=True):
            if not is_staged:
                record.target_time = None
            elif not metas.get(record.meta or ""):
                record.put_back()
    with ledger.transaction():
        ledger.save(records)
        # The target never gets that step's token, since a backup that has it knows nothing of this look.
        ledger.save_standing(ledger.standing.advanced(mark))


def _record_repeat(books: Books, records: Sequence[Record]) -> None:
    """Say beforehand what will no longer be provable, since the answer to the repeat may be lost."""
    target = books.target
    if not (records and target.settings.drained):
        return
    is_atomic, is_put = target.commits_atomically, target.backend.visibility is Visibility.PUT
    for record in records:
        record.atomic = is_atomic
        if is_put and record.note:
            # The failed completion may still be under way, and the two may void the upload.
            record.target_time = None
    if not is_atomic or any(record.target_time is None for record in records):
        books.advance(records)


def _verdicts(
    books: Books,
    records: Sequence[Record],
    is_listed: Callable[[str], bool] | None,
    retries: Mapping[str, Retry],
) -> list[Verdict]:
    target = books.target
    copies = [record for record in records if record.token]
    staged = set()
    answers = target.find_staged([Staged(record.name, record.token) for record in copies])
    for record, is_staged in zip(copies, answers, strict=True):
        if is_staged:
            staged.add(record.token)
        elif is_staged is None:
            record.target_time = None
    finals = compare(target, records, target.stat([record.name for record in records]))
    # After the copies: whatever removed them by age, or forgot them, has taken the witness by now.
    tokens = sorted({record.witness for record in records if record.witness})
    witnesses = _found(target, [Staged(target.own.witness, token) for token in tokens])
    # Only now: a successor's sweep or a vanished mount would also explain a missing staged copy. The
    # renewal reads the target's clock afresh as well.
    books.lease.renew()
    # Rows of schema 1, and of a target that is not drained, have no witness of their own.
    keeps_copies = bool(staged) or target.backend.visibility is Visibility.RENAME
    setting = target.settings.atomic_rename
    return [
        judge(
            Facts(
                drained=target.settings.drained,
                atomic=bool(setting) or (target.commits_atomically if each.atomic is None else each.atomic),
                final=final,
                listed=bool(is_listed and is_listed(each.name) and not each.forced),
                staged=each.token in staged,
                witnessed=bool(each.token)
                and (each.witness in witnesses if each.witness else keeps_copies)
                and _is_within_grace(books, each),
                retry=retries.get(each.name, Retry.SAME_COPY),
            )
        )
        for each, final in zip(records, finals, strict=True)
    ]


def _found(target: Target, copies: Sequence[Staged]) -> set[str | None]:
    return {each.token for each, found in zip(copies, target.find_staged(copies), strict=True) if found}


def _is_within_grace(books: Books, record: Record) -> bool:
    """By both clocks, since a janitor may go by either."""
    if record.target_time is None:
        return False
    return _is_recent(books, record) and _is_young(books, books.lease.calendar.now - record.target_time)


def _is_recent(books: Books, record: Record) -> bool:
    return record.time is not None and _is_young(books, books.target.clock.time() - record.time)


def _is_young(books: Books, age: float) -> bool:
    target = books.target
    return -(target.backend.mtime_semantics.resolution + 1) <= age < target.settings.staging_grace


def _apply(
    books: Books,
    records: Sequence[Record],
    verdicts: Sequence[Verdict],
    is_listed: Callable[[str], bool] | None,
) -> list[Record]:
    """Record the verdicts, and return the records that are to be committed."""
    ready, others, leftovers = [], [], []
    with books.ledger.transaction():
        for record, verdict in zip(records, verdicts, strict=True):
            if verdict.state is State.COMMITTING:
                ready.append(record)
                continue
            leftovers.append(Staged(record.name, record.token))
            books.tally.failures.pop(record.name, None)
            if verdict.evidence:
                record.reported = bool(is_listed and is_listed(record.name) and not record.forced)
                books.record_delivered([record], verdict.evidence, sent=not record.reported)
                continue
            record.put_back()
            if verdict.state is not State.PENDING:
                record.state, record.note = verdict.state, verdict.note
            others.append(record)
    if others:
        books.advance(others)
        books.tally.add_findings(finding_for(record, books.target.name) for record in others if record.note)
    books.target.discard(leftovers)
    return ready
