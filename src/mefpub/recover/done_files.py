"""Writes again the done files that a target has lost, or that have a wrong checksum."""

from collections.abc import Sequence
from dataclasses import replace

from mefpub.audit.findings import resend_text
from mefpub.backend import Staged
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, TargetError
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.comparison import digest_of
from mefpub.publish.done_files import stage_done_files
from mefpub.publish.on_record import Recorder, checked_reason
from mefpub.publish.outgoing import commit_files
from mefpub.publish.session import Session
from mefpub.storage.target import Target
from mefpub.verify.done_files import confirms, read_done_files
from mefpub.verify.mefs import find_mefs


def restore_done_files(
    config: Config, target: Target, names: Sequence[str], reason: str | None = None
) -> list[str]:
    """Returns the paths that were written. A done file that is right is left alone, and no MEF is sent."""
    written: list[str] = []
    recorder = Recorder(checked_reason(reason))
    with Session(target, StateFolder.of(config), config) as session:
        for attempt in session.attempts():
            with attempt:
                resync.if_needed(session)
                records = [_as_found(session, name) for name in dict.fromkeys(names)]
                recorder.record(session, "recover --done", names)
                for record in records:
                    written += _write(session, record)
    if session.result.error:
        raise session.result.error
    return written


def _as_found(session: Session, name: str) -> Record:
    """A record, for no ledger, of the MEF as the target has it."""
    target = session.target
    if not target.layout.current.done_file:
        raise ConfigError(f"{target.name}: it has no done files; set done_file first")
    if target.settings.drained:
        raise ConfigError(f"{target.name}: it is drained, so a consumer may have taken that done file")
    known = session.ledger.records([name]).get(name)
    if not (known and known.state is State.DELIVERED):
        raise ConfigError(f"{target.name}: {name} is not the name of a delivered MEF")
    if not (file := find_mefs(target, [name]).get(name)):
        raise ConfigError(f"{target.name}: {name} is not on the target; {resend_text(name, target.name)}")
    try:
        with target.filesystem.open(file.name) as stream:
            digest = digest_of(stream)
    except FileNotFoundError:
        raise TargetError(f"{target.name}: {file.name} has just gone; run again") from None
    if known.evidence is not Evidence.REPORTED and known.sent_as(file.name)[1] not in (None, digest):
        raise TargetError(
            f"{target.name}: {file.name} is not the file that was sent; move it out of the target and keep "
            f"it; then, {resend_text(name, target.name)}"
        )
    done = target.layout.done_path(file.name)
    return replace(known, path=file.name, done=done, digest=digest, sent_digest=digest)


def _write(session: Session, record: Record) -> list[str]:
    target, path = session.target, record.staged.name
    there = read_done_files(target, [path]).get(path)
    if there and confirms(there[1], path, record.digest or b""):
        return []
    [staged] = stage_done_files(session, [record])
    if not isinstance(staged, Staged):
        raise target.connection.failure(f"write {record.done}", staged)
    session.lease.renew()
    target.remove([there[0]] if there else [])
    if error := commit_files(target, [staged])[0]:
        target.uploads.abandon([staged])
        raise target.connection.failure(f"write {record.done}", error)
    return [staged.name]
