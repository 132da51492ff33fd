"""When the keys in use expire, from their files and without a passphrase."""

import math
from collections.abc import Callable, Collection
from importlib.util import find_spec
from pathlib import Path

from mefpub.errors import ConfigError
from mefpub.pgp.keys import ExpiredKeyError, Key
from mefpub.status.results import KeyExpiry

Load = Callable[[Path, float], list[Key]]

# An unchanged file is read again after this long, since one of its subkeys may have become valid.
_READ_EVERY = 3600
_known: dict[tuple[Path, Load], tuple[object, KeyExpiry | None]] = {}


def key_expiries(recipients: Collection[Path], signers: Collection[Path], now: float) -> list[KeyExpiry]:
    """A key that cannot be used for another cause is left out: the pass fails on it, and says why."""
    if not find_spec("pysequoia"):
        return []
    from mefpub.pgp.recipients import load_recipients

    found = [_expiry(path, load_recipients, now) for path in recipients]
    found += (_expiry(path, _load_signers, now) for path in signers)
    return list({key.file: key for key in found if key}.values())


def _load_signers(path: Path, now: float) -> list[Key]:
    from mefpub.pgp.signer import signing_key

    return [signing_key(path, now)[1]]


def _expiry(path: Path, load: Load, now: float) -> KeyExpiry | None:
    try:
        file = path.stat()
    except OSError:
        return None
    version = (file.st_ino, file.st_size, file.st_ctime_ns, now // _READ_EVERY)
    if (known := _known.get((path, load))) is None or known[0] != version:
        known = _known[path, load] = version, _read_expiry(path, load, now)
    return known[1]


def _read_expiry(path: Path, load: Load, now: float) -> KeyExpiry | None:
    from mefpub.pgp.key_file import key_errors

    try:
        with key_errors(path):
            key = min(load(path, now), key=lambda each: each.expires)
    except ExpiredKeyError as error:
        key = error.key
    except ConfigError:
        return None
    return KeyExpiry(str(path), key.title, key.expires) if math.isfinite(key.expires) else None
