"""The done file that follows each MEF: never before it, never missing, and once where the store can tell.

It is staged with its MEF, and the step that records the MEF as committing records both staged copies.
"""

import logging
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress

from mefpub.backend import AlreadyExistsError, Content, PermanentError, Staged, StorageError, TransientError
from mefpub.formats.findings import command
from mefpub.ledger.rows import Record
from mefpub.publish.comparison import digest_of
from mefpub.publish.outgoing import commit_files, make_folders, remove_visible, stage_files
from mefpub.publish.resolve import (
    found_witnesses,
    is_recent,
    is_refused,
    is_within_grace,
    note_failures,
    record_repeat,
)
from mefpub.publish.session import Session

log = logging.getLogger(__name__)

_LONGEST = 1024

Errors = dict[str, StorageError]
"""By the name of the MEF."""


def stage_done_files(session: Session, records: Sequence[Record]) -> list[Staged | StorageError]:
    """For records whose `path` is set, and whose digest is known."""
    target, once = session.target, session.target.settings.drained
    paths = [each.done or target.layout.done_path(each.staged.name) or "" for each in records]
    return stage_files(
        target,
        [
            target.uploads.new("mef", path, _line(record), once=once)
            for record, path in zip(records, paths, strict=True)
        ],
    )


def commit_done_files(
    session: Session, copies: Sequence[tuple[Record, Staged]], *, is_repeat: bool = False
) -> Errors:
    """One attempt each, for MEFs that are delivered. What fails is left to `finish_done_files`."""
    answers = commit_files(session.target, [staged for _, staged in copies])
    failed = [(record, error) for (record, _), error in zip(copies, answers, strict=True) if error]
    note_failures(session, failed, is_repeat=is_repeat)
    _mark_shown(session, [record for (record, _), error in zip(copies, answers, strict=True) if not error])
    if any(isinstance(error, TransientError) for _, error in failed):
        # A new connection, so that a request stuck in the old one cannot arrive later.
        session.target.close()
    return _told(session, failed)


def finish_done_files(session: Session, is_listed: Callable[[str], bool] | None = None) -> None:
    """Show each done file that the ledger still owes. Those that keep failing wait for the next pass."""
    records, budget = session.ledger.awaiting_done(), session.target.connection.budget()
    if is_listed:
        end_done_files(session, [each for each in records if is_listed(each.name) and not each.forced])
    errors: Errors = {}
    while records := [record for record in records if record.done]:
        staged = _look(session, records, errors)
        left = [record for record in records if record.done]
        if len(left) < len(records):
            budget.reset()
        if not left or (errors and not budget.retry(errors[left[0].name])):
            return
        same = {each.name for each in left if each.name in staged and _may_work(session, each, errors)}
        make_folders(session.target, (record.done or "" for record in left), set())
        before, errors = errors, _commit_again(session, [record for record in left if record.name in same])
        anew = _send_anew(session, [record for record in left if record.name not in same])
        errors |= anew
        records = [each for each in left if not _is_final(anew.get(each.name), before.get(each.name))]


def _is_final(error: StorageError | None, before: StorageError | None) -> bool:
    """A new copy was refused, or a file is still in the way after the look that should have removed it."""
    is_taken = isinstance(error, AlreadyExistsError) and isinstance(before, AlreadyExistsError)
    return is_taken or (error is not None and is_refused(error))


def _look(session: Session, records: Sequence[Record], errors: Errors) -> set[str]:
    """End those that have shown, and give the names of the MEFs whose done files are still staged."""
    target, paths = session.target, [record.done or "" for record in records]
    copies = [record for record in records if record.done_token]
    found = target.uploads.find([record.copies[-1] for record in copies])
    is_staged = {record.name: answer for record, answer in zip(copies, found, strict=True)}
    contents, infos = target.read(paths, _LONGEST), target.stat(paths)
    mefs = target.stat([record.staged.name for record in records])
    witnesses = found_witnesses(target, records)
    # Only now: a successor's fence would also explain a missing staged copy.
    session.lease.renew()
    shown, wrong = [], []
    for record, content, info, mef in zip(records, contents, infos, mefs, strict=True):
        data = content.data if isinstance(content, Content) else None
        if _differs(record, data, info.size if info else None):
            wrong.append(record.done or "")
        elif info or data is not None:
            shown.append(record)
        elif content and isinstance(errors.get(record.name), AlreadyExistsError):
            # A drop box shows it in no other way. But it may be an earlier delivery's, or a part.
            if record.forced or (target.renames and not record.done_token):
                wrong.append(record.done or "")
            else:
                shown.append(record)
        elif is_staged.get(record.name) is False and record.witness in witnesses:
            # A store can lose an upload unnoticed, and the consumer of a MEF that stays may be waiting.
            shown += [record] if is_within_grace(session, record) and (target.renames or not mef) else []
    remove_visible(session, wrong)
    end_done_files(session, shown)
    return {name for name, answer in is_staged.items() if answer}


def _differs(record: Record, data: bytes | None, size: int | None) -> bool:
    """It is an earlier delivery's, or a part that a direct upload left."""
    line = _line(record)
    if data is None:
        return size not in (None, len(line))
    return data != line if _digest(record) else len(data) != len(line)


def _may_work(session: Session, record: Record, errors: Errors) -> bool:
    """Whether to commit its staged copy again. Of all the commits of one copy, only one can succeed."""
    error = errors.get(record.name)
    return error is None or (not is_refused(error) and is_recent(session, record))


def _commit_again(session: Session, records: Sequence[Record]) -> Errors:
    record_repeat(session, records)
    return commit_done_files(session, [(record, record.copies[-1]) for record in records], is_repeat=True)


def _send_anew(session: Session, records: Sequence[Record]) -> Errors:
    records = [record for record in records if _has_digest(session, record)]
    ready, failed, replaced = [], [], []
    for record, answer in zip(records, stage_done_files(session, records), strict=True):
        if isinstance(answer, Staged):
            replaced.append(record.copies[-1])
            # It has no witness, so nothing is inferred if this copy vanishes.
            record.done_token, record.witness, record.note = answer.token, None, None
            ready.append((record, answer))
        else:
            failed.append((record, answer))
    if ready:
        session.advance([record for record, _ in ready])
        # Only now, or the journal's copy would pass for committed.
        session.target.uploads.abandon(replaced)
    return _told(session, failed) | commit_done_files(session, ready)


def _has_digest(session: Session, record: Record) -> bool:
    """Of a MEF that another ledger delivered, the target's copy is read."""
    target, path = session.target, record.staged.name
    if _digest(record):
        return True
    with suppress(FileNotFoundError, PermissionError), target.filesystem.open(path) as stream:
        record.sent_digest, record.sent_size = digest_of(stream), stream.tell()
        return True
    # A vanished mount would look the same.
    session.lease.check()
    if target.control is not target:
        target.shows_its_files()
    log.warning(
        "%s: %s gets no done file, since it cannot be read and no ledger has its checksum; "
        "tell the consumer, if that waits for one",
        target.name,
        path,
    )
    _mark_shown(session, [record])
    return False


def _digest(record: Record) -> bytes | None:
    return record.sent_as(record.staged.name)[1]


def _line(record: Record) -> bytes:
    """As `sha256sum` writes it."""
    digest = _digest(record) or bytes(32)
    return f"{digest.hex()}  {posixpath.basename(record.staged.name)}\n".encode()


def _told(session: Session, failed: Sequence[tuple[Record, StorageError]]) -> Errors:
    for record, error in failed:
        message = f"its done file {record.done}: {error}"
        if isinstance(error, PermanentError):
            decide = command("recover", "--delivered", record.name, session.target.name)
            message += f"; each pass tries again, or if the consumer has it or needs none, run {decide}"
        session.summary.failures[record.name] = message
    return {record.name: error for record, error in failed}


def end_done_files(session: Session, records: Sequence[Record]) -> None:
    """For those that have shown, though perhaps not from the staged copy, or that an operator waives."""
    leftovers = [record.copies[-1] for record in records]
    _mark_shown(session, records)
    session.target.uploads.abandon(leftovers)


def _mark_shown(session: Session, records: Sequence[Record]) -> None:
    for record in records:
        record.done = record.done_token = record.witness = record.target_time = None
        record.note, record.atomic, record.forced = None, None, False
        record.reported |= bool(record.resend)
        session.summary.failures.pop(record.name, None)
    session.ledger.save(records)
