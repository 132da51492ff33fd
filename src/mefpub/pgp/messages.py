"""Writes spool files as OpenPGP messages. An encrypting process imports only this."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from pysequoia import Cert, encrypt, encrypt_file, sign, sign_file

from mefpub.errors import DamagedFileError
from mefpub.pgp.keys import Keys
from mefpub.pgp.library_errors import cause_of
from mefpub.pgp.signer import unlock
from mefpub.pgp.store import Job, Stored, draft_path, keep_draft, keep_message, remove_message, reuse

# pysequoia writes files without a buffer. In memory, a 20 KB file takes about a quarter less time.
_IN_MEMORY_BYTES = 1024 * 1024
_CHANGED = "it was changed or removed meanwhile"

# A parsed key remembers that its self-signatures were verified.
_parse = lru_cache(maxsize=64)(Cert.from_bytes)


def write_messages(keys: Keys, jobs: Sequence[Job]) -> list[Stored | str]:
    """For each job its message, or why it has none."""
    writer = _Writer(keys)
    return [writer.message(job) for job in jobs]


class _Writer:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._recipients = [_parse(key.packets) for key in keys.recipients]
        self._signer = unlock(keys.signer) if keys.signer else None

    def message(self, job: Job) -> Stored | str:
        try:
            if not _is_unchanged(job):
                return _CHANGED
            stored = reuse(job) or (self._small(job) if job.size <= _IN_MEMORY_BYTES else self._large(job))
            # pysequoia would have taken a key that expired since it was loaded.
            causes = self._keys.expiring(time.time(), 0) if _is_unchanged(job) else [_CHANGED]
            if not causes:
                return stored
            remove_message(stored.path)
            return causes[0]
        except OSError as error:
            return _failure(job, error.strerror)
        except RuntimeError as error:
            return _failure(job, cause_of(error))
        except DamagedFileError as error:
            return _failure(job, str(error))

    def _small(self, job: Job) -> Stored:
        with open(job.source, "rb") as file:
            content = file.read(job.size)
        if self._recipients:
            return keep_message(job, encrypt(content, self._recipients, self._signer, armor=False))
        assert self._signer
        return keep_message(job, sign(self._signer, content, armor=False))

    def _large(self, job: Job) -> Stored:
        draft = draft_path(job)
        try:
            if self._recipients:
                encrypt_file(job.source, draft, self._recipients, self._signer, armor=False)
            else:
                assert self._signer
                sign_file(self._signer, job.source, draft, armor=False)
            return keep_draft(job, draft)
        finally:
            with suppress(OSError):
                os.unlink(draft)


def _is_unchanged(job: Job) -> bool:
    try:
        status = os.stat(job.source)
    except FileNotFoundError:
        return False
    return (status.st_size, status.st_mtime_ns) == (job.size, job.mtime_ns)


def _failure(job: Job, cause: str | None) -> str:
    """pysequoia's errors do not say which of the two files was at fault."""
    if not os.access(job.source, os.R_OK):
        return f"cannot read it: {cause}"
    return f"cannot write to {os.path.dirname(job.stem)}: {cause}"
