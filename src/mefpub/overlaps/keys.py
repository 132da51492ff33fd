"""What the events of a MEF are compared by."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from mefpub.config.settings import EventSettings
from mefpub.events.ids import POSITION_PATTERN, cmdc_ids, xml_ids
from mefpub.events.split import Content, Piece

_KEY_BYTES = 16


class Key(NamedTuple):
    key: bytes
    """A digest of the event's ids, or of its bytes if it has none."""
    body: bytes | None
    """A digest of its bytes, if it has ids."""


def keys_in(stream: BinaryIO, rule: EventSettings, without: Sequence[tuple[int, int]] = ()) -> Iterator[Key]:
    """In the order of the events. `without` has the runs of positions that an earlier trim dropped."""
    content = Content(stream, rule.element)
    ids_of = _id_reader(rule.id, content)
    for piece, is_dropped in marked(content.pieces(), without):
        if piece.event and not is_dropped:
            body = _digest(piece.event)
            # No event begins with a zero byte, so ids never get the key of some event's bytes.
            yield (
                Key(_digest(b"\0".join([b"", *ids])), body)
                if (ids := ids_of(piece.event))
                else Key(body, None)
            )


def marked(pieces: Iterable[Piece], positions: Sequence[tuple[int, int]]) -> Iterator[tuple[Piece, bool]]:
    """Each piece with whether its event is in one of these runs."""
    runs = iter(positions)
    run = next(runs, None)
    for position, piece in enumerate(pieces, 1):
        yield piece, run is not None and position >= run[0]
        if run and position == run[1]:
            run = next(runs, None)


def _id_reader(setting: str | None, content: Content) -> Callable[[bytes], list[bytes]]:
    if not setting or content.is_cmdc != bool(re.fullmatch(POSITION_PATTERN, setting)):
        return lambda event: []
    if content.is_cmdc:
        position = list(map(int, setting.split(".")))
        return lambda event: cmdc_ids(event, position)
    name = setting.encode()
    return lambda event: xml_ids(event, name)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_KEY_BYTES]
