"""Reads the keys in a file: binary or armoured, alone or pasted among other text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pysequoia import Tsk
from pysequoia.packet import Packet, PacketPile, SignatureType, Tag

from mefpub.errors import ConfigError
from mefpub.formats.text import as_utf8, plain_lines
from mefpub.pgp.library_errors import cause_of

# A real key has a few KB, or some hundreds with a photograph or many certifications.
_MAX_BYTES = 4 * 1024 * 1024
_INDENT = re.compile(rb"^[ \t>]+", re.MULTILINE)
_BEGIN = re.compile(rb"(?=-----BEGIN PGP (?:PUBLIC|PRIVATE) KEY BLOCK-----)")
_END = re.compile(rb"-----END PGP (?:PUBLIC|PRIVATE) KEY BLOCK-----")
_PRIMARY_TAGS = (Tag.PublicKey, Tag.SecretKey)
_ADVICE = "export the key again, with `gpg --armor --export` or, to sign, `--export-secret-keys`"


@contextmanager
def key_errors(path: Path) -> Iterator[None]:
    """Turn pysequoia's errors into ours. It raises them even for a look at a damaged packet's fields."""
    try:
        yield
    except RuntimeError as error:
        raise ConfigError(f"{path}: the OpenPGP key is damaged ({cause_of(error)}); {_ADVICE}") from None


def read_keys(path: Path) -> list[Tsk]:
    """At least one key, with its private parts if it has any. Copies of one key are merged."""
    keys = [Tsk.from_packets(packets) for packets in _by_key(_packets(path, _read(path)))]
    if not keys:
        raise ConfigError(f"{path}: contains no OpenPGP key; {_ADVICE}")
    return keys


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the OpenPGP key: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path}: is larger than {_MAX_BYTES >> 20} MiB, the limit for a key; {_ADVICE}")
    return data


def _packets(path: Path, data: bytes) -> list[Packet]:
    text = _INDENT.sub(b"", plain_lines(as_utf8(data)))
    _, *blocks = _BEGIN.split(text)
    if not blocks:
        # The first byte of a binary key is the header of a public-key or secret-key packet.
        is_binary = data[:1] and data[0] in b"\x94\x95\x96\x98\x99\x9a\xc5\xc6"
        return list(PacketPile.from_bytes(data)) if is_binary else []
    packets: list[Packet] = []
    for block in blocks:
        if not (end := _END.search(block)):
            raise ConfigError(f"{path}: the OpenPGP key is truncated: its END line is missing; {_ADVICE}")
        packets += PacketPile.from_bytes(block[: end.end()] + b"\n")
    return packets


def _by_key(packets: list[Packet]) -> list[list[Packet]]:
    keys: dict[str | None, list[Packet]] = {}
    current: list[Packet] = []
    revocations = []
    for packet in packets:
        if packet.tag in _PRIMARY_TAGS:
            current = keys.setdefault(packet.key_id, [packet])
        elif packet.signature_type == SignatureType.KeyRevocation:
            # A revocation certificate is a block of its own, anywhere in the file.
            revocations.append((packet, current))
        else:
            current.append(packet)
    for revocation, preceding in revocations:
        keys.get(revocation.issuer_key_id, preceding).insert(1, revocation)
    return list(keys.values())
