"""Detached signatures, as `gpg --verify` takes them."""

from collections.abc import Sequence
from pathlib import Path

from pysequoia import Cert, Sig, SignatureMode, sign, verify
from pysequoia.packet import PacketPile

from mefpub.errors import ConfigError, DamagedFileError
from mefpub.formats.text import as_utf8, plain_lines
from mefpub.pgp.key_file import key_errors, read_keys
from mefpub.pgp.keys import Key
from mefpub.pgp.library_errors import cause_of
from mefpub.pgp.signer import unlock

# A real one has less than 1 KB, or some tens with a post-quantum key.
MAX_SIGNATURE_BYTES = 256 * 1024


class UnknownSignerError(DamagedFileError):
    """Its text is the fingerprint that the signature claims."""


def sign_detached(key: Key, data: bytes) -> bytes:
    try:
        return sign(unlock(key), data, mode=SignatureMode.DETACHED)
    except RuntimeError as error:
        raise ConfigError(f"{key.path}: {key.title} cannot sign ({cause_of(error)}); replace it") from None


class Keyring:
    """The public keys in some files. One that has expired still proves what it signed before."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._certs: dict[str, Cert] = {}
        self._owners: dict[str | None, str] = {}
        for path in paths:
            with key_errors(path):
                for key in read_keys(path):
                    self._add(key.extract_certificate())

    def _add(self, cert: Cert) -> None:
        # Of two exports of one key, either may have the later expiry or the revocation.
        known = self._certs.get(cert.fingerprint)
        self._certs[cert.fingerprint] = known.merge(cert) if known else cert
        for packet in PacketPile.from_bytes(bytes(cert)):
            if packet.key_id:
                self._owners[packet.key_id] = self._owners[packet.fingerprint] = cert.fingerprint

    def signer_of(self, data: bytes, signature: bytes) -> str:
        """The fingerprint of the primary key. Raises `DamagedFileError`, with the cause alone."""
        try:
            is_binary = signature[:1] in (b"\x88", b"\x89", b"\xc2")
            parsed = Sig.from_bytes(signature if is_binary else plain_lines(as_utf8(signature)))
            issuer = parsed.issuer_fingerprint or parsed.issuer_key_id
        except RuntimeError:
            raise DamagedFileError("its signature file holds no OpenPGP signature") from None
        if issuer not in self._owners:
            raise UnknownSignerError(str(issuer).upper())
        cert = self._certs[self._owners[issuer]]
        try:
            verify(data, lambda _: [cert], signature=parsed)
        except RuntimeError:
            cause = (
                f"its key {cert.fingerprint.upper()} is revoked"
                if cert.is_revoked
                else "it was changed after it was signed, or the key was not valid at that time"
            )
            raise DamagedFileError(f"its signature is bad: {cause}") from None
        return cert.fingerprint.upper()
