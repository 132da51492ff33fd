"""Writes meta files, reports, the lease and the journal so that each is seen whole or not at all."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mefpub.backend import (
    AlreadyExistsError,
    ChangedError,
    Content,
    NotFoundError,
    PermanentError,
    Staged,
    StorageError,
    TransientError,
    Upload,
)
from mefpub.errors import MefpubError, TargetError
from mefpub.storage.layout import StagedKind
from mefpub.storage.target import Target


class WriteRefusedError(TargetError):
    """The store would not take a small file, and changed nothing. Its disk may be full."""


class Replaced(NamedTuple):
    staged: Staged
    version: str | None
    """That of the new file, if the store told it."""


def replaces_in_one_step(target: Target) -> bool:
    return not target.renames or target.backend.abilities.rename_replaces


def moved_aside(target: Target, name: str) -> list[str]:
    """Where a file is whose replacement is under way or was interrupted."""
    if replaces_in_one_step(target):
        return []
    layout = target.layout
    files = target.files(layout.folder, prefixes=(layout.stem,), brief=(layout.stem,))
    return [file.name for file in files if layout.moved_from(file.name) == name]


def stage_file(target: Target, upload: Upload, answer: Staged | StorageError | None = None) -> Staged:
    """`answer` is that of a first try, if one was made."""
    uploads = target.uploads
    answer = answer or uploads.stage([upload])[0]
    if isinstance(answer, StorageError) and uploads.make_room():
        [answer] = uploads.stage([uploads.renamed(upload)])
    if isinstance(answer, NotFoundError):
        # Our folder is new, or a new owner of the lease removed the file while it was being written.
        if target.layout.folder:
            target.make_folder(target.layout.folder)
        [answer] = uploads.stage([uploads.renamed(upload)])
    if isinstance(answer, NotFoundError):
        raise target.connection.missing()
    if isinstance(answer, StorageError):
        raise _failure(target, upload.name, answer)
    return answer


def create_file(target: Target, name: str, data: bytes) -> Staged | None:
    """Write a new file. None if the name is taken."""
    staged = stage_file(target, target.uploads.new("file", name, data))
    [error] = target.uploads.commit([staged])
    if error is None:
        return staged
    if isinstance(error, PermanentError):
        target.uploads.abandon([staged])
    if isinstance(error, AlreadyExistsError):
        return None
    raise write_failure(target, name, error)


def replace_file(
    target: Target, kind: StagedKind, name: str, data: bytes | Path, look: Callable[[], Content | None]
) -> Replaced:
    """Put `data` in place of the file that `look` returns, or create it.

    `look` runs after staging, and raises to cancel the write. That order is what stops a process
    that is paused here: whoever takes the lease over removes staged files, so its rename fails.
    """
    staged, current = _stage_and_look(target, target.uploads.new(kind, name, data), look)
    version = None
    try:
        if current is None:
            _commit(target, staged)
        elif replaces_in_one_step(target):
            with target.connection.attempt() as backend:
                version = backend.replace(staged, current.version)
        else:
            aside = target.layout.aside(name)
            target.move(name, aside)
            _commit(target, staged)
            target.remove([aside])
    except StorageError as error:
        if isinstance(error, PermanentError):
            target.uploads.abandon([staged])
        raise write_failure(target, name, error) from error
    return Replaced(staged, version)


def was_changed(error: TransientError) -> bool:
    """Whether `replace_file` wrote nothing, since the file had another version."""
    return isinstance(error.__cause__, ChangedError)


def _stage_and_look(
    target: Target, upload: Upload, look: Callable[[], Content | None]
) -> tuple[Staged, Content | None]:
    """In that order, and in one round trip if the store keeps to it."""
    uploads = target.uploads
    early = uploads.stage_ahead([upload]) if target.backend.abilities.ordered else None
    try:
        current = look() if early else None
    except MefpubError:
        uploads.cancel(early)
        raise
    staged = stage_file(target, upload, uploads.stage([upload], early)[0])
    # A copy under another name is from a second try, and so was made after that look.
    if early and staged.token == upload.staging_name:
        return staged, current
    try:
        return staged, look()
    except MefpubError:
        uploads.abandon([staged])
        raise


def _failure(target: Target, name: str, error: StorageError) -> TargetError:
    failure = target.connection.failure(f"write {name}", error)
    return WriteRefusedError(str(failure)) if isinstance(error, PermanentError) else failure


def write_failure(target: Target, name: str, error: StorageError) -> MefpubError:
    """A `TransientError` where starting the pass again, with a fresh look, may succeed."""
    if isinstance(error, TransientError | ChangedError | AlreadyExistsError | NotFoundError):
        return TransientError(f"cannot write {name}: {error}")
    # A rename that copies can show the new file and still be refused.
    return (
        target.connection.failure(f"write {name}", error) if target.renames else _failure(target, name, error)
    )


def written_at(target: Target, staged: Staged) -> float:
    """The mtime of a file that was just committed, cut to milliseconds so that a float cannot round it up."""
    if staged.mtime_ns is not None and target.backend.mtime_semantics.kept_by_rename:
        return target.true_mtime_ns(staged.mtime_ns) // 10**6 / 1000
    [info] = target.stat([staged.name])
    if info is None:
        raise TransientError(f"{staged.name} was written, and is not there")
    return info.mtime_ns // 10**6 / 1000


def _commit(target: Target, staged: Staged) -> None:
    [error] = target.uploads.commit([staged])
    if error is not None:
        raise error
