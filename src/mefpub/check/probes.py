"""The files with which `check` tries a place, and their removal. None is named like a MEF or a done file."""

import posixpath
from contextlib import suppress

from mefpub.backend import FileInfo, NotFoundError, Staged, StorageError, Upload
from mefpub.errors import MefpubError
from mefpub.storage.layout import StagedKind, unique
from mefpub.storage.small_files import write_failure
from mefpub.storage.target import Target

# Every byte value and both line endings, which a transfer in text mode would change.
CONTENT = b"A test file from `mefpub check`. It can be deleted.\r\n" + bytes(range(256)) + b"\n"
# A publisher's fence leaves staged files of this kind alone, so the two can work side by side.
_KIND: StagedKind = "check"


class Probes:
    """Remembers each name before it is written, so that a lost reply leaves nothing behind either."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.prefix = target.layout.prefix
        """Another than `staging_prefix`, if the server does not take that."""
        self.folder = ""
        """Where a MEF would go today."""
        self.names: list[str] = []
        """The files to remove."""
        self.folders: list[str] = []
        """The folders to remove."""
        self._uploads: list[Staged] = []
        self._made_own_folder = False

    @property
    def stem(self) -> str:
        return f"{posixpath.basename(self.prefix)}-stage-{_KIND}-"

    def hidden_name(self) -> str:
        """A name among mefpub's own files."""
        return self._note(posixpath.join(posixpath.dirname(self.prefix), self.stem + unique()))

    def final_name(self) -> str:
        """A name beside the MEFs, even if mefpub's own files have a folder."""
        return self._note(posixpath.join(self.folder, self.stem + unique()))

    def forget(self, name: str | None) -> None:
        """For a name that is known to be free."""
        if name in self.names:
            self.names.remove(name)

    def make_own_folder(self) -> None:
        """The one in `staging_prefix`. It is removed again if it is empty."""
        if folder := posixpath.dirname(self.prefix):
            self._made_own_folder |= not isinstance(self.look(folder), FileInfo)
            self.target.make_folder(folder)

    def look(self, name: str) -> FileInfo | StorageError:
        """The store's own answer, in which a denial is not taken for absence."""
        return self.target.connection.batch([name], lambda backend, names: backend.stat(names))[0]

    def delete(self, name: str) -> StorageError | None:
        [answer] = self.target.connection.batch([name], lambda backend, names: backend.remove(names))
        if answer is None or isinstance(answer, NotFoundError):
            self.forget(name)
        return answer

    def upload(self, name: str, data: bytes, *, once: bool = False) -> Upload:
        paced = self.target.uploads.new(_KIND, name, data, once=once)
        return Upload(name, data, len(data), self.hidden_name(), once, paced.on_read)

    def write_directly(self, name: str, data: bytes, through: Target | None = None) -> StorageError | None:
        upload = self.upload(name, data)
        self.forget(upload.staging_name)
        return (through or self.target).uploads.write_directly([Staged(name, None, upload)])[0]

    def stage(self, name: str, data: bytes, *, once: bool = False) -> Staged:
        target, upload = self.target, self.upload(name, data, once=once)
        [answer] = target.uploads.stage([upload])
        if isinstance(answer, StorageError):
            raise target.connection.failure("write a file", answer) from answer
        if not target.renames:
            self.forget(upload.staging_name)
            self._uploads += [answer] if answer.token else []
        elif answer.token:
            self._note(answer.token)
        return answer

    def commit(self, staged: Staged) -> None:
        [error] = self.target.uploads.commit([staged])
        if error is not None:
            raise write_failure(self.target, "a file", error)

    def replace(self, staged: Staged, version: str | None) -> None:
        with self.target.connection.attempt() as backend:
            backend.replace(staged, version)

    def create(self, name: str, data: bytes) -> None:
        self.commit(self.stage(name, data))

    def is_probe(self, name: str) -> bool:
        return posixpath.basename(name).startswith(self.stem)

    def remove(self) -> list[str]:
        """Remove every probe, and return the names of those that may have stayed."""
        target = self.target
        for upload in self._uploads:
            with suppress(MefpubError):
                target.uploads.discard([upload])
        answers = target.connection.batch(self.names, lambda backend, names: backend.remove(names))
        kept = [name for name, error in zip(self.names, answers, strict=True) if _may_be_there(error)]
        left = [name for name in kept if _may_be_there(self.look(name))]
        for folder in self.folders:
            try:
                target.remove_folder(folder)
            except MefpubError:
                left.append(f"{folder}/")
        if self._made_own_folder:
            # It is not empty if a publisher has started meanwhile, and then stays.
            with suppress(MefpubError):
                target.remove_folder(target.layout.folder)
        return left

    def _note(self, name: str) -> str:
        if name not in self.names:
            self.names.append(name)
        return name


def _may_be_there(answer: FileInfo | StorageError | None) -> bool:
    return answer is not None and not isinstance(answer, NotFoundError)
