"""Writes spool files as OpenPGP messages. An encrypting process imports only this."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from pysequoia import Cert, encrypt_file, sign_file

from mefpub.errors import DamagedFileError
from mefpub.pgp.keys import Keys
from mefpub.pgp.library_errors import cause_of
from mefpub.pgp.signer import unlock
from mefpub.pgp.store import Job, Stored, draft_path, keep_draft, reuse

_CHANGED = "it changed meanwhile"


class _Writer:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._recipients = [Cert.from_bytes(key.packets) for key in keys.recipients]
        self._signer = unlock(keys.signer) if keys.signer else None

    def message(self, job: Job) -> Stored | str:
        draft = draft_path(job)
        try:
            if not _is_unchanged(job):
                return _CHANGED
            if stored := reuse(job):
                return stored
            self._write(job.source, draft)
            # pysequoia would have taken a key that expired since it was loaded.
            if expired := self._keys.expiring(time.time(), 0):
                cause = expired[0]
            elif _is_unchanged(job):
                return keep_draft(job, draft)
            else:
                cause = _CHANGED
        except OSError as error:
            cause = _failure(job, error.strerror)
        except RuntimeError as error:
            cause = _failure(job, cause_of(error))
        except DamagedFileError as error:
            cause = _failure(job, str(error))
        with suppress(OSError):
            os.unlink(draft)
        return cause

    def _write(self, source: str, draft: str) -> None:
        if self._recipients:
            encrypt_file(source, draft, self._recipients, self._signer, armor=False)
        else:
            assert self._signer
            sign_file(self._signer, source, draft, armor=False)


def write_messages(keys: Keys, jobs: Sequence[Job]) -> list[Stored | str]:
    """For each job its message, or why it has none."""
    writer = _Writer(keys)
    return [writer.message(job) for job in jobs]


def _is_unchanged(job: Job) -> bool:
    status = os.stat(job.source)
    return (status.st_size, status.st_mtime_ns) == (job.size, job.mtime_ns)


def _failure(job: Job, cause: str | None) -> str:
    """pysequoia's errors do not say which of the two files was at fault."""
    if not os.access(job.source, os.R_OK):
        return f"cannot read it: {cause}"
    return f"cannot write to {os.path.dirname(job.stem)}: {cause}"
