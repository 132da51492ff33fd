"""The private key that signs, and its passphrase."""

import os
from functools import lru_cache
from pathlib import Path

from pysequoia import PySigner, Tsk, sign, verify
from pysequoia.packet import Packet, PacketPile, Tag

from mefpub.errors import ConfigError
from mefpub.pgp.certificate import Certificate, Subkey, key_id
from mefpub.pgp.key_file import read_keys
from mefpub.pgp.keys import PASSPHRASE_VARIABLE, Key

_PRIVATE_TAGS = (Tag.SecretKey, Tag.SecretSubkey)
_EXPORT = "write one key to it with `gpg --armor --export-secret-keys`"


def load_signer(path: Path, now: float) -> Key:
    """The `signing_key`, once it has been seen to sign."""
    certificate, key = signing_key(path, now)
    try:
        verify(sign(unlock(key), b""), lambda _: [certificate.cert])
    except RuntimeError:
        raise certificate.unsupported() from None
    return key


def signing_key(path: Path, now: float) -> tuple[Certificate, Key]:
    """The file's one private key, cut down to its newest valid subkey that signs. It needs no passphrase."""
    keys = [(key, parts) for key in read_keys(path) if (parts := _private_parts(key))]
    if len(keys) != 1:
        found = f"{len(keys)} private keys" if keys else "no private key"
        raise ConfigError(f"{path}: contains {found}, and signing needs one; {_EXPORT}")
    [(whole, parts)] = keys
    certificate = Certificate(path, whole.extract_certificate(), now)
    capable = [
        subkey
        for subkey in certificate.subkeys
        if subkey.can_sign and subkey.key_id in parts and not _is_stub(parts[subkey.key_id], subkey)
    ]
    if not capable:
        raise ConfigError(f"{path}: {certificate.title} has no private subkey that can sign; {_EXPORT}")
    subkey = certificate.valid_among(capable)[-1]
    # pysequoia signs with the first private part that it finds, so it gets no other.
    packets = (
        parts[subkey.key_id] if key_id(packet) == subkey.key_id else packet
        for packet in PacketPile.from_bytes(bytes(certificate.cert))
    )
    return certificate, certificate.key([subkey], b"".join(map(bytes, packets)))


def unlock(key: Key) -> PySigner:
    # A secret that was made from a file often keeps the file's line end.
    return _unlock(key, os.environ.get(PASSPHRASE_VARIABLE, "").rstrip("\r\n"))


# A passphrase is slow to try by design: about a quarter of a second.
@lru_cache(maxsize=32)
def _unlock(key: Key, passphrase: str) -> PySigner:
    whole = Tsk.from_bytes(key.packets)
    try:
        return whole.signer()
    except RuntimeError as error:
        if "is encrypted" not in str(error):
            raise
    if not passphrase:
        raise ConfigError(
            f"{key.path}: {key.title} has a passphrase; put it in the environment variable "
            f"{PASSPHRASE_VARIABLE}"
        )
    try:
        return whole.signer(passphrase)
    except (RuntimeError, UnicodeError):
        raise ConfigError(
            f"{key.path}: the passphrase in {PASSPHRASE_VARIABLE} does not unlock {key.title}; correct it"
        ) from None


def _private_parts(key: Tsk) -> dict[str, Packet]:
    packets = PacketPile.from_bytes(bytes(key))
    return {key_id(packet): packet for packet in packets if packet.tag in _PRIVATE_TAGS}


def _is_stub(part: Packet, subkey: Subkey) -> bool:
    """GnuPG exports such a part in place of one that is kept offline or on a smartcard."""
    protection = part.body[len(subkey.public_body) :]
    return protection[2:3] == b"\x65" and protection[4:7] == b"GNU"
