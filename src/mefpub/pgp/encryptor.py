"""Encrypts one target's spool files on every core, and keeps each message until it has been delivered."""

from collections.abc import Container, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mefpub.errors import StateError
from mefpub.formats.groups import in_batches
from mefpub.pgp.keys import Keys
from mefpub.pgp.store import Job, Stored, list_messages, remove_message, stem_of
from mefpub.spool.folder import SpoolFile
from mefpub.system.disk import disk_errors
from mefpub.system.processes import ProcessPool, WorkerError, cores

# Enough work in one task to hide the cost of handing it over.
_TASK_FILES = 32
_TASK_BYTES = 1024 * 1024
# A file's public-key operations take as long as encrypting this much.
_FILE_BYTES = 100 * 1024
# pysequoia keeps the GIL, so only work that ends before a process could start is done in this one.
_PROCESS_BYTES = 8 * 1024 * 1024
# Each process takes up to 40 MB, and this many encrypt faster than any link carries.
_MOST_CORES = 8


class Ciphertext(NamedTuple):
    path: Path
    size: int
    digest: bytes
    """The SHA-256 of the ciphertext."""


class _Pending(NamedTuple):
    file: SpoolFile
    task: Future[list[Stored | str]]
    at: int


class Encryptor:
    """For one thread of the process that has locked the state directory. Without recipients it signs."""

    def __init__(self, keys: Keys, folder: Path) -> None:
        self._keys = keys
        self._key_ids = [key.used_ids for key in keys.recipients], keys.signer and keys.signer.used_ids
        self._folder = folder
        self._pool = ProcessPool(min(cores(), _MOST_CORES))
        self._pending: dict[str, _Pending] = {}
        self._work = 0

    def start(self, files: Iterable[SpoolFile]) -> None:
        """Start encrypting, in the background."""
        new = {}
        for file in files:
            pending = self._pending.get(file.name)
            if pending and pending.file != file:
                self._finish(file.name)
            if file.name not in self._pending:
                new[file.name] = file
        self._work += sum(file.size + _FILE_BYTES for file in new.values())
        for group in in_batches(new.values(), _TASK_FILES, _TASK_BYTES):
            task = self._pool.submit(self._encrypt, [self._job(file) for file in group])
            self._pending.update((file.name, _Pending(file, task, at)) for at, file in enumerate(group))

    def results(self, files: Sequence[SpoolFile]) -> list[Ciphertext | str]:
        """For each file its ciphertext, or why it has none. A failure is not remembered."""
        self.start(files)
        results = {name: self._finish(name) for name in dict.fromkeys(file.name for file in files)}
        return [results[file.name] for file in files]

    def remove(self, names: Iterable[str]) -> None:
        with disk_errors(self._folder):
            for name in names:
                if name in self._pending:
                    self._finish(name)
                for path in self._paths.pop(name, ()):
                    remove_message(path)

    def remove_all_but(self, names: Container[str]) -> None:
        self.remove([name for name in {*self._paths, *self._pending} if name not in names])

    def close(self) -> None:
        """Stop at once. Finished messages stay for a later process."""
        self._pool.close()
        if self._pending:
            self._pending.clear()
            # For the drafts of the processes that were just killed.
            with suppress(StateError):
                list_messages(self._folder)

    @cached_property
    def _paths(self) -> dict[str, tuple[str, ...]]:
        return list_messages(self._folder)

    def _job(self, file: SpoolFile) -> Job:
        stem = stem_of(self._folder, file.name, file.size, file.mtime_ns, self._key_ids)
        return Job(
            f"{file.folder}/{file.name}", file.size, file.mtime_ns, stem, self._paths.get(file.name, ())
        )

    def _finish(self, name: str) -> Ciphertext | str:
        _, task, at = self._pending[name]
        result = task.result()[at]
        del self._pending[name]
        if isinstance(result, str):
            return result
        self._paths[name] = (result.path,)
        return Ciphertext(Path(result.path), result.size, result.digest)

    def _encrypt(self, jobs: list[Job]) -> list[Stored | str]:
        from mefpub.pgp.messages import write_messages

        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            return [f"cannot write to {self._folder}: {error.strerror}"] * len(jobs)
        if self._work < _PROCESS_BYTES:
            return write_messages(self._keys, jobs)
        try:
            return self._pool.call(write_messages, self._keys, jobs)
        except WorkerError:
            return ["the encrypting process ended or did not start"] * len(jobs)
