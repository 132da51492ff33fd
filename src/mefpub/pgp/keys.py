"""The keys of one target, checked before anything is sent."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from mefpub.errors import ConfigError

PASSPHRASE_VARIABLE = "MEFPUB_PASSPHRASE"


class Key(NamedTuple):
    path: Path
    title: str
    """Such as `key F7EFED8CD799A317 ('Billing')`. It names a subkey if that expires before its key."""
    expires: float
    """In seconds since the epoch. Infinite if it never does."""
    used_ids: tuple[str, ...]
    """The IDs of the subkeys, or of the primary key, that encrypt or sign."""
    packets: bytes
    """A private key stays as its file has it, protected by the passphrase if it has one."""

    def __repr__(self) -> str:
        return f"<{self.title} in {self.path}>"

    def expiry_message(self, now: float) -> str:
        return (
            f"{self.path}: {self.title} {'expired' if self.expires <= now else 'expires'} on "
            f"{date_text(self.expires)}; have its owner extend or replace it, and export it to this file"
        )


class ExpiredKeyError(ConfigError):
    def __init__(self, key: Key, now: float) -> None:
        super().__init__(key.expiry_message(now))
        self.key = key


class Keys(NamedTuple):
    recipients: tuple[Key, ...]
    signer: Key | None

    @property
    def all(self) -> tuple[Key, ...]:
        return (*self.recipients, self.signer) if self.signer else self.recipients

    def expiring(self, now: float, within: float) -> list[str]:
        """A sentence for each key that cannot be used `within` seconds from now."""
        return [key.expiry_message(now) for key in self.all if key.expires <= now + within]


def require_library() -> None:
    if not find_spec("pysequoia"):
        raise ConfigError("OpenPGP keys need pysequoia; install it with: pip install 'mefpub[pgp]'")


def load_keys(encrypt_to: Sequence[Path], sign_with: Path | None, now: float) -> Keys:
    """Read the files anew, so that a running service sees a replaced key. A repeat takes milliseconds."""
    require_library()
    from mefpub.pgp.key_file import key_errors
    from mefpub.pgp.recipients import load_recipients
    from mefpub.pgp.signer import load_signer

    recipients: list[Key] = []
    for path in encrypt_to:
        with key_errors(path):
            recipients += load_recipients(path, now)
    if sign_with is None:
        return Keys(tuple(recipients), None)
    with key_errors(sign_with):
        return Keys(tuple(recipients), load_signer(sign_with, now))


def date_text(instant: float) -> str:
    return f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%d %H:%M} UTC"
