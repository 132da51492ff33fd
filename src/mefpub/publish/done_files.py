"""The done file that follows each MEF: never before it, never missing, and once where the store can tell.

It is staged with its MEF, and the step that records the MEF as committing records both staged copies.
"""

import logging
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress

from mefpub.backend import AlreadyExistsError, Content, PermanentError, Staged, StorageError
from mefpub.errors import TargetError
from mefpub.ledger.rows import Record
from mefpub.publish.comparison import digest_of
from mefpub.publish.outgoing import commit_files, make_folders, stage_files
from mefpub.publish.resolve import found_witnesses, is_within_grace, was_not_done
from mefpub.publish.session import Session

log = logging.getLogger(__name__)

_LONGEST = 1024


def stage_done_files(session: Session, records: Sequence[Record]) -> list[Staged | StorageError]:
    """For records whose `done` is set, and whose digest is known."""
    target = session.target
    once = target.settings.drained
    uploads = [target.uploads.new("mef", each.done or "", _line(each), once=once) for each in records]
    return stage_files(target, uploads)


def commit_done_files(session: Session, records: Sequence[Record], staged: Sequence[Staged]) -> None:
    """One attempt each, for MEFs that are delivered. What fails is left to `finish_done_files`."""
    for record, error in zip(records, commit_files(session.target, staged), strict=True):
        if error is None:
            _mark_shown(session, record)
            continue
        session.summary.failures[record.name] = f"its done file {record.done}: {error}"
        if isinstance(error, AlreadyExistsError) and session.target.is_drop_box:
            _mark_shown(session, record)
        elif was_not_done(error) or isinstance(error, PermanentError):
            # So a staged copy that is gone proves nothing.
            record.target_time = None
    session.ledger.save(records)


def finish_done_files(session: Session, is_listed: Callable[[str], bool] | None = None) -> None:
    """Show each done file that the ledger still owes. Those that keep failing wait for the next pass."""
    target, budget = session.target, session.target.connection.budget()
    while records := session.ledger.awaiting_done():
        before = len(records)
        for record in records:
            if is_listed and is_listed(record.name) and not record.forced:
                _mark_shown(session, record)
        staged = _look(session, [record for record in records if record.done])
        session.ledger.save(records)
        again = [record for record in records if record.done and record.name in staged]
        make_folders(target, (record.done or "" for record in records), set())
        commit_done_files(session, again, [record.copies[-1] for record in again])
        _send_anew(session, [record for record in records if record.done and record.name not in staged])
        left = [record for record in records if record.done]
        if len(left) < before:
            budget.reset()
        if left and not budget.retry(TargetError(session.summary.failures.get(left[0].name))):
            return


def _look(session: Session, records: Sequence[Record]) -> set[str]:
    """Mark those that have shown, and give the names of the others whose staged copies are still there."""
    target = session.target
    copies = [record for record in records if record.done_token]
    found = target.uploads.find([record.copies[-1] for record in copies])
    is_staged = {record.name: answer for record, answer in zip(copies, found, strict=True)}
    contents = target.read([record.done or "" for record in records], _LONGEST)
    mefs = target.stat([record.staged.name for record in records])
    witnesses = found_witnesses(target, records)
    # Only now: a successor's fence would also explain a missing staged copy.
    session.lease.renew()
    leftovers, outdated = [], []
    for record, content, mef in zip(records, contents, mefs, strict=True):
        digest = record.sent_as(record.staged.name)[1]
        if isinstance(content, Content) and digest and content.data != _line(record):
            outdated.append(record.done or "")
            continue
        is_witnessed = record.witness in witnesses and is_within_grace(session, record)
        # While the MEF is still there, its consumer may be waiting for the done file.
        was_taken = is_witnessed and is_staged.get(record.name) is False and mef is None
        if isinstance(content, Content) or was_taken:
            leftovers.append(record.copies[-1])
            _mark_shown(session, record)
    target.remove(outdated)
    target.uploads.abandon(leftovers)
    return {name for name, answer in is_staged.items() if answer}


def _send_anew(session: Session, records: Sequence[Record]) -> None:
    records = [record for record in records if _has_digest(session, record)]
    if not records:
        return
    ready = []
    for record, answer in zip(records, stage_done_files(session, records), strict=True):
        if isinstance(answer, Staged):
            # It has no witness, so nothing is inferred if this copy vanishes.
            record.done_token, record.witness = answer.token, None
            ready.append((record, answer))
        else:
            session.summary.failures[record.name] = f"its done file {record.done}: {answer}"
    session.advance([record for record, _ in ready])
    commit_done_files(session, [record for record, _ in ready], [staged for _, staged in ready])


def _has_digest(session: Session, record: Record) -> bool:
    """Of a MEF that another ledger delivered, the target's copy is read."""
    target, path = session.target, record.staged.name
    if record.sent_as(path)[1]:
        return True
    with suppress(FileNotFoundError, PermissionError), target.filesystem.open(path) as stream:
        record.sent_digest, record.sent_size = digest_of(stream), stream.tell()
        return True
    log.warning("%s: %s gets no done file, since its checksum is known nowhere", target.name, path)
    _mark_shown(session, record)
    session.ledger.save([record])
    return False


def _line(record: Record) -> bytes:
    """As `sha256sum` writes it."""
    path = record.staged.name
    digest = record.sent_as(path)[1] or b""
    return f"{digest.hex()}  {posixpath.basename(path)}\n".encode()


def _mark_shown(session: Session, record: Record) -> None:
    record.done = record.done_token = record.witness = record.target_time = None
    record.forced = False
    session.summary.failures.pop(record.name, None)
