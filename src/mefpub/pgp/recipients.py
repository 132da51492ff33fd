"""The public keys that messages are encrypted to."""

from pathlib import Path

from pysequoia import encrypt
from pysequoia.packet import PacketPile, Tag

from mefpub.errors import ConfigError
from mefpub.pgp.certificate import Certificate
from mefpub.pgp.key_file import read_keys
from mefpub.pgp.keys import Key


def load_recipients(path: Path, now: float) -> list[Key]:
    """Every key in the file."""
    keys = read_keys(path)
    # Most likely the sender's own key, with which the consumer could read nothing.
    if any(bytes(key) != bytes(key.extract_certificate()) for key in keys):
        raise ConfigError(
            f"{path}: contains a private key, and encrypt_to takes the consumer's public key; ask the "
            "consumer for the output of `gpg --armor --export`"
        )
    return [_recipient(Certificate(path, key.extract_certificate(), now)) for key in keys]


def _recipient(certificate: Certificate) -> Key:
    capable = [subkey for subkey in certificate.subkeys if subkey.can_encrypt]
    if not capable:
        raise ConfigError(
            f"{certificate.path}: {certificate.title} has no subkey for encryption; ask its owner for a key "
            "that has one"
        )
    valid = certificate.valid_among(capable)
    # pysequoia verifies the self-signatures and judges the algorithms, but takes expired subkeys if it
    # accepts no other. An empty message shows which it takes.
    try:
        message = PacketPile.from_bytes(encrypt(b"", [certificate.cert], armor=False))
    except RuntimeError:
        raise certificate.unsupported() from None
    # Each of these packets begins with its subkey's ID or fingerprint.
    addresses = [packet.body[:35] for packet in message if packet.tag == Tag.PKESK]
    used = [subkey for subkey in valid if any(bytes.fromhex(subkey.key_id) in each for each in addresses)]
    if not used:
        raise certificate.unsupported()
    return certificate.key(used, bytes(certificate.cert))
