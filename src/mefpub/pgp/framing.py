"""Tells a whole OpenPGP message from a truncated one by its packets' lengths (RFC 9580, 4.2 and 10.3).

pysequoia parses packets only with the whole message in memory.
"""

import re
from typing import Protocol

from mefpub.errors import DamagedFileError

_READ_BYTES = 1024 * 1024
# A message has one packet for each recipient's subkey, and at most three more.
_MAX_PACKETS = 10_000
# By packet tag: session key, encrypted data, one-pass signature, literal data, signature.
_LETTERS = {1: "k", 3: "k", 18: "e", 20: "e", 4: "o", 11: "l", 2: "s"}
_WHOLE = re.compile("k+e|ols")
_START = re.compile("k+e?|o(ls?)?")
_FOREIGN = "is not a binary OpenPGP message"
_TRUNCATED = "the OpenPGP message is truncated"


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def require_whole_message(stream: Readable) -> None:
    """Read an encrypted or signed message to its end. A changed byte inside a packet goes unnoticed."""
    packets = ""
    while first := stream.read(1):
        if _WHOLE.fullmatch(packets):
            raise DamagedFileError("other data follows the OpenPGP message")
        header = first[0]
        is_legacy = not header & 0x40
        packets += _LETTERS.get(header >> 2 & 0x0F if is_legacy else header & 0x3F, "?")
        if not header & 0x80 or len(packets) > _MAX_PACKETS or not _START.fullmatch(packets):
            raise DamagedFileError(_FOREIGN)
        if is_legacy:
            _skip_legacy_body(stream, header & 0x03)
        else:
            _skip_body(stream)
    if not _WHOLE.fullmatch(packets):
        raise DamagedFileError(_TRUNCATED if packets else "is empty")


def _skip_legacy_body(stream: Readable, length_type: int) -> None:
    if length_type == 3:
        raise DamagedFileError("an OpenPGP packet states no length, so nothing shows that it is whole")
    _skip(stream, _number(stream, 1 << length_type))


def _skip_body(stream: Readable) -> None:
    # A partial length, after which another length follows.
    while 224 <= (length := _number(stream, 1)) < 255:
        _skip(stream, 1 << (length & 0x1F))
    if length == 255:
        length = _number(stream, 4)
    elif length >= 192:
        length = ((length - 192) << 8) + _number(stream, 1) + 192
    _skip(stream, length)


def _number(stream: Readable, size: int) -> int:
    return int.from_bytes(b"".join(_read(stream, 1) for _ in range(size)))


def _skip(stream: Readable, size: int) -> None:
    while size:
        size -= len(_read(stream, min(size, _READ_BYTES)))


def _read(stream: Readable, most: int) -> bytes:
    if not (data := stream.read(most)):
        raise DamagedFileError(_TRUNCATED)
    return data
