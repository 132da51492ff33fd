"""Writes meta files, reports, the lease and the journal so that each is seen whole or not at all."""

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
    Upload,
    Visibility,
)
from mefpub.errors import MefpubError, TargetError
from mefpub.storage.target import Target


class WriteRefusedError(TargetError):
    """The store would not take a small file, and changed nothing. Its disk may be full."""


def stage_file(target: Target, name: str, data: bytes, *, once: bool = False) -> Staged:
    upload = target.upload(name, data, once=once)
    return _require_staged(target, upload, target.stage([upload])[0])


def moved_aside(target: Target, name: str) -> list[str]:
    """Where a file is whose replacement is under way or was interrupted."""
    own, backend = target.own, target.backend
    if backend.visibility is Visibility.PUT or backend.abilities.rename_replaces:
        return []
    files = target.files(own.folder, prefixes=(own.stem,), brief=(own.stem,))
    return [file.name for file in files if own.moved_from(file.name) == name]


def _require_staged(target: Target, upload: Upload, answer: Staged | StorageError) -> Staged:
    def stage_again() -> Staged | StorageError:
        return target.stage([target.upload(upload.name, upload.source, once=upload.once)])[0]

    if isinstance(answer, StorageError) and target.make_room():
        answer = stage_again()
    if isinstance(answer, NotFoundError):
        # Our folder is new, or another holder swept the file away while it was being written.
        if target.own.folder:
            target.make_folder(target.own.folder)
        answer = stage_again()
    if isinstance(answer, NotFoundError):
        raise target.missing()
    if isinstance(answer, StorageError):
        raise _failure(target, upload.name, answer)
    return answer


def _failure(target: Target, name: str, error: StorageError) -> TargetError:
    failure = target.failure(f"write {name}", error)
    return WriteRefusedError(str(failure)) if isinstance(error, PermanentError) else failure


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
    staged = _require_staged(target, upload, target.stage([upload], begun)[0])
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
    # A rename that copies can show the new file and still be refused.
    is_put = target.backend.visibility is Visibility.PUT
    return _failure(target, name, error) if is_put else target.failure(f"write {name}", error)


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
