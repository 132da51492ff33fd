"""When `generate` takes events from a file that `stream write` still has open, or left open when it died.

Such a file only grows, and its name says what is synced. So that much of it is as final as a closed file.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from isal.isal_zlib import crc32

from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.consumption import Consumption, KnownStart, file_key
from mefpub.tree.arrivals import Arrivals
from mefpub.tree.files import EventFile
from mefpub.tree.reader import Piece
from mefpub.tree.runs import touches

LEAD = 0.2
"""Events are due this share of `max_age` early, which leaves time to make their MEF."""


def due_at(piece: Piece, arrivals: Arrivals, max_age: float, now: float) -> float:
    since = arrivals.since(piece.file, piece.gtcs.min_gtc)
    # After the clock was set back, nothing tells how long it has been.
    return now if since - now > max_age else since + max_age * (1 - LEAD)


def known_starts(state: Consumption, open_files: Sequence[EventFile]) -> tuple[KnownStart, ...]:
    """Of the files that were just compared or read."""
    compared = (file for file in open_files if state.verdicts.get(file_key(file)) in ("same", "unknown"))
    checksums = ((file, _checksum(file, file.size)) for file in compared)
    return tuple(KnownStart(file.gtcs, file.size, crc) for file, crc in checksums if crc is not None)


def only_grown(state: Consumption, files: Sequence[EventFile]) -> Iterator[EventFile]:
    """The files without a verdict whose consumed GTCs all lie in bytes that were compared or read before."""
    consumed = GtcSet(state.consumed)
    for start in state.known_starts:
        for file in files:
            if file.gtcs.min_gtc != start.gtcs.min_gtc or file_key(file) in state.verdicts:
                continue
            has_grown = file.gtcs.max_gtc > start.gtcs.max_gtc
            if has_grown and touches(consumed, GtcRange(start.gtcs.max_gtc + 1, file.gtcs.max_gtc)):
                continue
            if _checksum(file, start.size) == start.crc:
                yield file


def _checksum(file: EventFile, size: int) -> int | None:
    """Of a file's first bytes. None if they cannot be read, which a comparison will then report."""
    crc = 0
    with suppress(OSError):
        if stream := file.tree.open(file):
            with stream:
                while size and (data := stream.read(min(size, 1 << 20))):
                    crc, size = crc32(data, crc), size - len(data)
    return None if size else crc
