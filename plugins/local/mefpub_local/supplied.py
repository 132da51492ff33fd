"""A local target on a caller's subclass of `LocalFileSystem`, which carries every request."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from os.path import dirname
from typing import TypeVar

from mefpub.backend import Abilities, Backend, PermanentError, StorageError, TransientError, Upload
from mefpub_local import syscalls
from mefpub_local.backend import LocalBackend

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class SuppliedBackend(Backend):
    name, visibility = LocalBackend.name, LocalBackend.visibility
    mtime_semantics = replace(LocalBackend.mtime_semantics, field="mtime")
    # fsspec's `mv` overwrites, and copies where it cannot rename.
    abilities = Abilities(rename_replaces=True)

    def start(self) -> None:
        self.info(self.root)

    def each(self, items: Sequence[Item], action: Callable[[Item], Answer]) -> list[Answer | StorageError]:
        try:
            self.info(self.root)
        except FileNotFoundError:
            # Or every file of a vanished mount would be absent, and `auto_mkdir` would make it again.
            raise PermanentError("the target's directory is gone; create or mount it") from None
        return super().each(items, action)

    def write(self, upload: Upload, path: str) -> None:
        super().write(upload, path)
        _sync(path, dirname(path))

    def rename(self, source: str, destination: str, *, overwrite: bool) -> None:
        try:
            super().rename(source, destination, overwrite=overwrite)
            _sync(*{dirname(source), dirname(destination)})
        except OSError as error:
            may_have_shown = self.location.drained or self.fs.exists(destination)
            if isinstance(error, FileNotFoundError) or not may_have_shown:
                raise
            # A permanent error would assert that the file never showed.
            raise TransientError(str(self.classify(error))) from error


def _sync(*paths: str) -> None:
    """fsspec has no call for this. A subclass may keep its files elsewhere, and must then sync them."""
    for path in paths:
        with suppress(FileNotFoundError):
            syscalls.sync_if_supported(path)
