"""The OpenPGP keys of a target, and its encryptor. A target without keys imports nothing for them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from mefpub.errors import ConfigError
from mefpub.ledger.state import StateFolder
from mefpub.storage.target import Target

if TYPE_CHECKING:
    from mefpub.pgp.encryptor import Encryptor
    from mefpub.pgp.keys import Keys


def keys_of(target: Target) -> "Keys | None":
    """Raises `ConfigError` for a key that is not valid now."""
    if not target.settings.encrypts:
        return None
    from mefpub.pgp.keys import load_keys

    try:
        return load_keys(target.settings.encrypt_to, target.settings.sign_with, target.clock.time())
    except ConfigError as error:
        raise ConfigError(f"{target.name}: {error}") from None


@contextmanager
def open_encryptor(target: Target, state: StateFolder) -> Iterator["Encryptor | None"]:
    if (keys := keys_of(target)) is None:
        yield None
        return
    from mefpub.pgp.encryptor import Encryptor

    with closing(Encryptor(keys, state.ciphertexts(target))) as encryptor:
        yield encryptor
