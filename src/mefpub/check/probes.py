"""The small files with which `check` tries a target, and their removal."""

import posixpath
from contextlib import suppress

from mefpub.backend import NotFoundError, Staged, StorageError, Upload
from mefpub.errors import MefpubError
from mefpub.storage.layout import unique
from mefpub.storage.small_files import write_failure
from mefpub.storage.target import Target

# A publisher's fence leaves staged files of this kind alone, so the two can work side by side.
_KIND = "check"


class Probes:
    """Remembers each name before it is written, so that a lost reply leaves nothing behind either."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.stem = f"{target.layout.stem}stage-{_KIND}-"
        self.names: list[str] = []
        """The files to remove."""
        self._uploads: list[Staged] = []
        self._made_folder = False

    def hidden_name(self) -> str:
        """A name among mefpub's own files."""
        return self._note(self._new_name())

    def final_name(self) -> str:
        """A name beside the MEFs, even if mefpub's own files have a folder."""
        return self._note(posixpath.basename(self._new_name()))

    def stage(self, name: str, data: bytes, *, once: bool = False) -> Staged:
        target, upload = self._target, Upload(name, data, len(data), self.hidden_name(), once)
        [answer] = target.uploads.stage([upload])
        if isinstance(answer, NotFoundError) and target.layout.folder:
            self._made_folder = True
            target.make_folder(target.layout.folder)
            [answer] = target.uploads.stage([upload])
        if isinstance(answer, StorageError):
            raise target.connection.failure("write a file", answer)
        if answer.token and not target.renames:
            self._uploads.append(answer)
        elif answer.token:
            self._note(answer.token)
        return answer

    def commit(self, staged: Staged) -> None:
        [error] = self._target.uploads.commit([staged])
        if error is not None:
            raise write_failure(self._target, "a file", error)

    def replace(self, staged: Staged, version: str | None) -> None:
        with self._target.connection.attempt() as backend:
            backend.replace(staged, version)

    def create(self, name: str, data: bytes) -> None:
        self.commit(self.stage(name, data))

    def is_probe(self, name: str) -> bool:
        return posixpath.basename(name).startswith(self.stem)

    def remove(self) -> list[str]:
        """Remove every probe, and return the names of those that stay."""
        target = self._target
        for upload in self._uploads:
            with suppress(MefpubError):
                target.uploads.discard([upload])
        is_removed = False
        with suppress(MefpubError):
            target.remove(self.names)
            is_removed = True
        if self._made_folder:
            # It is not empty if a publisher has started meanwhile, and then stays.
            with suppress(MefpubError):
                target.remove_folder(target.layout.folder)
        return [] if is_removed else [info.name for info in target.stat(self.names) if info]

    def _new_name(self) -> str:
        return f"{self._target.layout.prefix}-stage-{_KIND}-{unique()}"

    def _note(self, name: str) -> str:
        if name not in self.names:
            self.names.append(name)
        return name
