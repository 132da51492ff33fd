"""Writes meta files, reports and the lease so that each is seen whole or not at all."""

from collections.abc import Callable
from contextlib import suppress

from mefpub.backend import (
    AlreadyExistsError,
    ChangedError,
    Content,
    NotFoundError,
    PermanentError,
    Staged,
    StorageError,
    TransientError,
    Visibility,
)
from mefpub.errors import MefpubError
from mefpub.target.connection import Target


def stage_file(target: Target, name: str, data: bytes) -> Staged:
    return _require_staged(target, name, data, target.stage([target.upload(name, data)])[0])


def _require_staged(target: Target, name: str, data: bytes, answer: Staged | StorageError) -> Staged:
    if isinstance(answer, StorageError) and target.make_room():
        [answer] = target.stage([target.upload(name, data)])
    if isinstance(answer, NotFoundError):
        # Our folder is new, or another holder swept the file away while it was being written.
        if target.own.folder:
            target.make_folder(target.own.folder)
        [answer] = target.stage([target.upload(name, data)])
    if isinstance(answer, NotFoundError):
        raise target.missing()
    if isinstance(answer, StorageError):
        raise target.failure(f"write {name}", answer)
    return answer


def abandon(target: Target, staged: Staged) -> None:
    """Remove a staged file if that is easy. Otherwise the next full reconcile does."""
    with suppress(MefpubError):
        target.discard([staged])


def create_file(target: Target, name: str, data: bytes) -> Staged | None:
    """Write a new file. None if the name is taken."""
    staged = stage_file(target, name, data)
    [error] = target.commit([staged])
    if error is None:
        return staged
    if isinstance(error, PermanentError):
        abandon(target, staged)
    if isinstance(error, AlreadyExistsError):
        return None
    raise write_failure(target, name, error)


def replace_file(target: Target, name: str, data: bytes, look: Callable[[], Content | None]) -> Staged:
    """Put `data` in place of the file that `look` returns, or create it.

    `look` runs after staging, and raises to call the write off. That order is what stops a process
    that is paused here: whoever takes the lease over removes staged files, so its rename fails.
    """
    staged, current = _stage_and_look(target, name, data, look)
    backend = target.backend
    try:
        if current is None:
            _commit(target, staged)
        elif backend.visibility is Visibility.PUT or backend.abilities.rename_replaces:
            target.replace(staged, current.version)
        else:
            aside = target.own.aside(name)
            target.move(name, aside)
            _commit(target, staged)
            target.remove([aside])
    except StorageError as error:
        if isinstance(error, PermanentError):
            abandon(target, staged)
        raise write_failure(target, name, error) from error
    return staged


def _stage_and_look(
    target: Target, name: str, data: bytes, look: Callable[[], Content | None]
) -> tuple[Staged, Content | None]:
    """In that order, and in one round trip if the store keeps to it."""
    upload = target.upload(name, data)
    begun = target.stage_ahead([upload]) if target.backend.abilities.ordered else None
    try:
        current = look() if begun else None
    except MefpubError:
        target.call_off(begun)
        raise
    staged = _require_staged(target, name, data, target.stage([upload], begun)[0])
    # A copy under another name is from a second try, and so was made after that look.
    if begun and staged.token == upload.staging_name:
        return staged, current
    try:
        return staged, look()
    except MefpubError:
        abandon(target, staged)
        raise


def write_failure(target: Target, name: str, error: StorageError) -> MefpubError:
    """A `TransientError` where starting the pass again, with a fresh look, may succeed."""
    if isinstance(error, TransientError | ChangedError | AlreadyExistsError | NotFoundError):
        return TransientError(f"cannot write {name}: {error}")
    return target.failure(f"write {name}", error)


def written_at(target: Target, staged: Staged) -> float:
    """The mtime of a file that was just committed, cut to milliseconds so that a float cannot round it up."""
    if staged.mtime_ns is not None and target.backend.mtime_semantics.kept_by_rename:
        return target.true_mtime_ns(staged.mtime_ns) // 10**6 / 1000
    [info] = target.stat([staged.name])
    if info is None:
        raise TransientError(f"{staged.name} was written, and is not there")
    return info.mtime_ns // 10**6 / 1000


def _commit(target: Target, staged: Staged) -> None:
    [error] = target.commit([staged])
    if error is not None:
        raise error
