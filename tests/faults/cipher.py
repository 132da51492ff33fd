"""A cheap stand-in for OpenPGP, whose bytes also differ on each run. Its messages are stored as real ones."""

import hashlib
import math
import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from mefpub.pgp import encryptor, keys, messages
from mefpub.pgp.store import Stored, reuse

MAGIC = b"PGP"
_NONCE = 8


def decrypted(message):
    return message[len(MAGIC) + _NONCE :][::-1] if message.startswith(MAGIC) else b""


def _message(job):
    try:
        data = MAGIC + os.urandom(_NONCE) + Path(job.source).read_bytes()[::-1]
    except OSError as error:
        return error.strerror
    digest = hashlib.sha256(data).digest()
    path = f"{job.stem}.{digest.hex()}"
    Path(path).write_bytes(data)
    return Stored(path, len(data), digest)


@contextmanager
def standing_in():
    with (
        patch.object(keys, "load_keys", lambda *_: keys.Keys((), None)),
        patch.object(messages, "write_messages", lambda _, jobs: [reuse(j) or _message(j) for j in jobs]),
        patch.object(encryptor, "_PROCESS_BYTES", math.inf),
    ):
        yield
