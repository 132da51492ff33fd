"""How a MEF or its done file goes out: staged and committed, or written under its final name."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from mefpub.backend import Staged, StorageError, Upload
from mefpub.errors import TargetError
from mefpub.publish.session import Session
from mefpub.storage.target import Target


def stage_files(target: Target, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
    if target.layout.current.direct:
        return [Staged(upload.name, None, upload) for upload in uploads]
    return target.uploads.stage(uploads)


def commit_files(target: Target, staged: Sequence[Staged]) -> list[StorageError | None]:
    """Either all of them have a staged copy, or none."""
    is_direct = target.layout.current.direct and not any(file.token for file in staged)
    return target.uploads.write_directly(staged) if is_direct else target.uploads.commit(staged)


def make_folders(target: Target, paths: Iterable[str], made: set[str]) -> None:
    """Make the folders for these files, but for those that were `made` already."""
    folders = {path[:at] for path in paths if "/" in path for at, each in enumerate(path) if each == "/"}
    for folder in sorted(folders - made) if folders and target.renames else ():
        target.make_folder(folder)
        made.add(folder)


def remove_visible(session: Session, paths: Sequence[str]) -> None:
    """Remove a part or an outdated done file. If the account may not, the commit that follows says so."""
    if paths:
        # A successor may have put the right file there.
        session.lease.check()
        with suppress(TargetError):
            session.target.remove(paths)
