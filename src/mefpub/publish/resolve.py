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
)
from mefpub.ledger.findings import CUT_OFF, DIFFERENT, UNREADABLE, finding_for
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.publish.comparison import Copy, compare
from mefpub.publish.outgoing import make_folders
from mefpub.publish.session import Session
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
    direct: bool = False
    """It was written under its final name, where a part of it shows."""


@dataclass(frozen=True)
class Resolution:
    state: State
    """`COMMITTING` means that the staged copy is to be committed."""
    note: str | None = None
    evidence: Evidence | None = None


def decide(facts: Facts) -> Resolution:
    if facts.direct and facts.final is not Copy.SAME and not facts.listed:
        return Resolution(State.IN_DOUBT, CUT_OFF)
    if facts.final is Copy.DIFFERENT:
        return Resolution(State.CONFLICT, DIFFERENT)
    if facts.final is Copy.SAME:
        return Resolution(State.DELIVERED, evidence=Evidence.SEEN)
    if facts.listed:
        return Resolution(State.DELIVERED, evidence=Evidence.REPORTED)
    if facts.witnessed and not facts.staged and (facts.drained or facts.final is Copy.UNREADABLE):
        return Resolution(State.DELIVERED, evidence=Evidence.INFERRED)
    if facts.final is Copy.UNREADABLE:
        return Resolution(State.CONFLICT, UNREADABLE)
    if facts.staged:
        return _decide_staged(facts)
    if facts.drained:
        return Resolution(State.IN_DOUBT, "its delivery was interrupted, and a consumer may have taken it")
    if facts.witnessed:
        # Either an undeclared consumer took the file, or somebody removed the staged copy early.
        return Resolution(
            State.IN_DOUBT, "both it and its staged copy are gone, though the target is not `drained`"
        )
    return Resolution(State.PENDING)


def _decide_staged(facts: Facts) -> Resolution:
    if facts.drained and not facts.atomic:
        return Resolution(
            State.IN_DOUBT, "its rename did not finish, and on this store may have shown the file"
        )
    if facts.drained and facts.retry is Retry.NONE:
        return Resolution(State.IN_DOUBT, "its commit was interrupted, and the store will not finish it")
    return Resolution(State.COMMITTING if facts.retry is Retry.SAME_COPY else State.PENDING)


def is_refused(error: StorageError) -> bool:
    """The store did nothing, and will refuse again."""
    return isinstance(error, PermanentError) and not isinstance(error, NotFoundError | AlreadyExistsError)


def was_not_done(error: StorageError) -> bool:
    return is_refused(error) or (isinstance(error, TransientError) and error.refused)


def note_failures(
    session: Session, failed: Sequence[tuple[Record, StorageError]], *, is_repeat: bool
) -> None:
    """Record what failed commits show, before the store is asked anything else."""
    if not failed:
        return
    target = session.target
    is_atomic, is_put = target.commits_atomically, not target.renames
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
    _save_unless_down(session, failed)


def _save_unless_down(session: Session, failed: Sequence[tuple[Record, StorageError]]) -> None:
    """A store that dies in a completion can use up the upload, show nothing, and still have the witness."""
    records = [record for record, _ in failed]
    cut = [record for record, error in failed if isinstance(error, TransientError) and record.target_time]
    if session.target.renames or not any(record.token or record.done_token for record in cut):
        session.ledger.save(records)
        return
    session.ledger.save([*records, *(replace(record, target_time=None) for record in cut)])
    if session.target.answers_at_once():
        session.ledger.save(cut)
    else:
        for record in cut:
            record.target_time = None


def resolve(
    session: Session,
    records: Sequence[Record],
    *,
    is_listed: Callable[[str], bool] | None = None,
    retries: Mapping[str, Retry] | None = None,
) -> None:
    """Bring committing records to an end. Those whose commits keep failing stay, until `staging_grace`."""
    target, retries = session.target, dict(retries or {})
    budget = target.connection.budget()
    while records:
        ready = _apply(session, records, _resolutions(session, records, is_listed, retries), is_listed)
        staged_at = {record.name: record.target_time for record in ready}
        record_repeat(session, ready)
        make_folders(target, (record.staged.name for record in ready), set())
        answers = target.uploads.commit([record.staged for record in ready])
        failed = [(record, error) for record, error in zip(ready, answers, strict=True) if error]
        for record, error in failed:
            if isinstance(error, NotFoundError):
                # The repeat met no upload, and so has voided none.
                record.target_time = staged_at[record.name]
        note_failures(session, failed, is_repeat=True)
        session.record_delivered([record for record, error in zip(ready, answers, strict=True) if not error])
        session.summary.failures.update((record.name, str(error)) for record, error in failed)
        if len(failed) < len(ready):
            budget.reset()
        is_last = bool(failed) and not budget.retry(failed[0][1])
        if is_last:
            target.close()
            failed = [(r, error) for r, error in failed if is_refused(error) or not is_recent(session, r)]
            retries.update((record.name, Retry.NONE) for record, _ in failed)
        records = [record for record, _ in failed]


def resolve_failures(session: Session, failed: Sequence[tuple[Record, StorageError]]) -> None:
    """For a window's first commits, after `note_failures`."""
    target = session.target
    turned_away = [
        record
        for record, error in failed
        if (was_not_done(error) and not (target.renames and record.token))
        # With no staged copy to miss, it is the folder that has gone.
        or (isinstance(error, NotFoundError) and not record.token)
    ]
    if turned_away:
        copies = [copy for record in turned_away for copy in record.copies]
        session.advance([record.put_back() for record in turned_away])
        target.uploads.discard(copies)
    if unknown := [(record, error) for record, error in failed if record.state is State.COMMITTING]:
        # A new connection, so that a request stuck in the old one cannot arrive later.
        target.close()
        anew = {
            record.name: Retry.NEW_COPY
            for record, error in unknown
            if (was_not_done(error) if target.settings.drained else is_refused(error))
        }
        resolve(session, [record for record, _ in unknown], retries=anew)


def record_repeat(session: Session, records: Sequence[Record]) -> None:
    """Say beforehand what will no longer be provable, since the answer to the repeat may be lost."""
    target = session.target
    if not (records and target.settings.drained):
        return
    is_atomic, is_put = target.commits_atomically, not target.renames
    for record in records:
        record.atomic = is_atomic
        if is_put and record.note:
            # The failed completion may still be under way, and the two may void the upload.
            record.target_time = None
    if not is_atomic or any(record.target_time is None for record in records):
        session.advance(records)


def _resolutions(
    session: Session,
    records: Sequence[Record],
    is_listed: Callable[[str], bool] | None,
    retries: Mapping[str, Retry],
) -> list[Resolution]:
    target = session.target
    copies = [record for record in records if record.token]
    staged = set()
    answers = target.uploads.find([record.staged for record in copies])
    for record, is_staged in zip(copies, answers, strict=True):
        if is_staged:
            staged.add(record.token)
        elif is_staged is None:
            record.target_time = None
    finals = compare(target, records, target.stat([record.staged.name for record in records]))
    # After the copies: whatever removed them by age, or forgot them, has taken the witness by now.
    witnesses = found_witnesses(target, records)
    # Only now: a successor's fence or a vanished mount would also explain a missing staged copy. The
    # renewal reads the target's clock afresh as well.
    session.lease.renew()
    # Rows of schema 1, and of a target that is not drained, have no witness of their own.
    keeps_copies = bool(staged) or target.renames
    setting = target.settings.atomic_rename
    return [
        decide(
            Facts(
                drained=target.settings.drained,
                atomic=bool(setting) or (target.commits_atomically if each.atomic is None else each.atomic),
                final=final,
                listed=bool(is_listed and is_listed(each.name) and not each.forced),
                staged=each.token in staged,
                witnessed=bool(each.token)
                and (each.witness in witnesses if each.witness else keeps_copies)
                and is_within_grace(session, each),
                retry=retries.get(each.name, Retry.SAME_COPY),
                direct=each.token is None and target.renames,
            )
        )
        for each, final in zip(records, finals, strict=True)
    ]


def found_witnesses(target: Target, records: Sequence[Record]) -> set[str]:
    tokens = sorted({record.witness for record in records if record.witness})
    found = target.uploads.find([Staged(target.layout.witness, token) for token in tokens])
    return {token for token, is_there in zip(tokens, found, strict=True) if is_there}


def is_within_grace(session: Session, record: Record) -> bool:
    """By both clocks, since a janitor may go by either."""
    if record.target_time is None:
        return False
    return is_recent(session, record) and _is_young(session, session.lease.calendar.now - record.target_time)


def is_recent(session: Session, record: Record) -> bool:
    return record.time is not None and _is_young(session, session.target.clock.time() - record.time)


def _is_young(session: Session, age: float) -> bool:
    target = session.target
    return -(target.backend.mtime_semantics.resolution + 1) <= age < target.settings.staging_grace


def _apply(
    session: Session,
    records: Sequence[Record],
    resolutions: Sequence[Resolution],
    is_listed: Callable[[str], bool] | None,
) -> list[Record]:
    """Record the resolutions, and return the records that are to be committed."""
    ready, others, leftovers = [], [], []
    with session.ledger.transaction():
        for record, resolution in zip(records, resolutions, strict=True):
            if resolution.state is State.COMMITTING:
                ready.append(record)
                continue
            leftovers.append(record.staged)
            is_reported = bool(is_listed and is_listed(record.name) and not record.forced)
            if is_reported or not resolution.evidence:
                leftovers += record.copies[1:]
                record.done = record.done_token = None
            session.summary.failures.pop(record.name, None)
            if resolution.evidence:
                record.reported = is_reported
                session.record_delivered([record], resolution.evidence, sent=not record.reported)
                continue
            record.put_back()
            if resolution.state is not State.PENDING:
                record.state, record.note = resolution.state, resolution.note
            others.append(record)
    if others:
        session.advance(others)
        session.summary.add_findings(
            finding_for(record, session.target.name) for record in others if record.note
        )
    session.target.uploads.discard(leftovers)
    return ready
