"""A key's primary key and subkeys: what each may do and for how long, which pysequoia does not report."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pysequoia import Cert
from pysequoia.packet import HashAlgorithm, Packet, PacketPile, SignatureType, Tag

from mefpub.errors import ConfigError
from mefpub.pgp.keys import ExpiredKeyError, Key, date_text

_KEY_TAGS = (Tag.PublicKey, Tag.PublicSubkey)
_NEW_KEY = "get a current key from its owner"


class Subkey(NamedTuple):
    """The primary key is one too."""

    key_id: str
    title: str
    created: float
    expires: float
    is_revoked: bool
    can_encrypt: bool
    can_sign: bool
    public_body: bytes


class Certificate:
    """The public parts of a key whose primary key is valid."""

    def __init__(self, path: Path, cert: Cert, now: float) -> None:
        self.path = path
        self.cert = cert
        self._now = now
        self._components = _components(cert)
        self._primary = self._components[0][0]
        self.title = f"key {key_id(self._primary)}"
        try:
            self.title += f" ({str(cert.user_ids[0])!r})" if cert.user_ids else ""
            self._expires = cert.expiration.timestamp() if cert.expiration else math.inf
        except RuntimeError:
            self._require_started(self.title, _created(self._primary))
            raise self.unsupported() from None
        if cert.is_revoked:
            raise ConfigError(f"{path}: {self.title} is revoked; {_NEW_KEY}")
        # A subkey of an unknown version has no ID.
        self.subkeys = [self._subkey(packets) for packets in self._components if packets[0].key_id]
        self.valid_among(self.subkeys[:1])

    def valid_among(self, subkeys: Sequence[Subkey]) -> list[Subkey]:
        """Those that are valid now, the newest last. If none is, the error says why the newest is not."""
        ordered = sorted(subkeys, key=lambda subkey: subkey.created)
        now = self._now
        if valid := [each for each in ordered if each.created <= now < each.expires and not each.is_revoked]:
            return valid
        newest = ordered[-1]
        if newest.is_revoked:
            raise ConfigError(f"{self.path}: {newest.title} is revoked; {_NEW_KEY}")
        self._require_started(newest.title, newest.created)
        raise ExpiredKeyError(self.key([newest], b""), now)

    def key(self, used: Sequence[Subkey], packets: bytes) -> Key:
        """It works for as long as one of the subkeys does."""
        last = max(used, key=lambda subkey: subkey.expires)
        title = self.title if last.expires == self._expires else last.title
        return Key(self.path, title, last.expires, tuple(subkey.key_id for subkey in used), packets)

    def unsupported(self) -> ConfigError:
        packets = (packet for component in self._components for packet in component)
        if any(packet.hash_algorithm == HashAlgorithm.SHA1 for packet in packets if self._is_own(packet)):
            cause = "its self-signatures use SHA-1, which is no longer safe"
        else:
            cause = "it is damaged, or its algorithm is weak or unknown"
        return ConfigError(
            f"{self.path}: {self.title} cannot be used: {cause}; get a new Curve25519 key, or RSA key of "
            "2048 bits or more, from its owner"
        )

    def _require_started(self, title: str, created: float) -> None:
        if created > self._now:
            raise ConfigError(
                f"{self.path}: {title} is not valid before {date_text(created)}; correct this machine's "
                "clock, or wait until then"
            )

    def _is_own(self, signature: Packet) -> bool:
        primary = self._primary
        return (
            signature.issuer_key_id == primary.key_id or signature.issuer_fingerprint == primary.fingerprint
        )

    def _subkey(self, packets: list[Packet]) -> Subkey:
        key = packets[0]
        signatures = [packet for packet in packets if self._is_own(packet)]
        with_flags = [signature for signature in signatures if signature.key_flags]
        # The newest self-signature counts, but not before its time.
        binding = max(
            with_flags, key=lambda each: (_created(each) <= self._now, _created(each)), default=None
        )
        flags = binding.key_flags if binding else None
        title, expires = self.title, self._expires
        if key.tag == Tag.PublicSubkey:
            title = f"subkey {key_id(key)} of {self.title}"
            if binding and binding.key_validity_period:
                expires = min(expires, _created(key) + binding.key_validity_period.total_seconds())
        return Subkey(
            key_id(key),
            title,
            _created(key),
            expires,
            is_revoked=any(each.signature_type == SignatureType.SubkeyRevocation for each in signatures),
            can_encrypt=bool(flags and (flags.transport_encryption or flags.storage_encryption)),
            can_sign=bool(flags and flags.signing),
            public_body=key.body,
        )


def _components(cert: Cert) -> list[list[Packet]]:
    """The primary key and each subkey, with the packets that follow it."""
    components: list[list[Packet]] = []
    for packet in PacketPile.from_bytes(bytes(cert)):
        if packet.tag in _KEY_TAGS:
            components.append([])
        components[-1].append(packet)
    return components


def key_id(key: Packet) -> str:
    return str(key.key_id).upper()


def _created(packet: Packet) -> float:
    created = packet.key_created or packet.signature_created
    return created.timestamp() if created else 0.0
