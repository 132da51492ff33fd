"""Adds entries to a report, and merges a day's reports, without losing a line."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from mefpub.formats.limits import MAX_LINE_BYTES
from mefpub.formats.lines.reader import normalised, require_within_limit
from mefpub.formats.lines.rewrite import Rewrite, sort_key
from mefpub.formats.lines.strict import Entry, SortKey, is_clean_and_sorted, place_of, write_lines
from mefpub.formats.packed import Packed

# Digests of the latest reports that we made. One that comes back needs no second check.
_made: deque[bytes] = deque(maxlen=64)


class _NeedsRewriteError(Exception):
    """The report is not clean and sorted below its heading."""


def merge_report(versions: Sequence[bytes], entries: Iterable[Entry], *, add_counts: bool = False) -> bytes:
    return bytes(merge_packed(list(map(Packed, versions)), entries, add_counts=add_counts))


def merge_packed(versions: Sequence[Packed], entries: Iterable[Entry], *, add_counts: bool = False) -> Packed:
    """One report from a day's files and the entries that they do not list yet, by minimum GTC.

    No line is lost. A single file that gains nothing comes back byte for byte. Raises
    `DamagedFileError` for a file that is past a limit, since its lines could not all be kept.
    Several `versions` are used up, to free their memory.

    With `add_counts`, an entry is also added if only lines without a count list its MEF. It replaces such
    a line if that says nothing more, and otherwise stands before it.
    """
    new: dict[SortKey, Entry] = {}
    for entry in entries:
        new.setdefault(sort_key(entry.mef), entry)
    rewrite = Rewrite(new, add_counts=add_counts)
    if len(versions) > 1:
        for version in versions:
            require_within_limit(version)
            rewrite.add(version.drain())
        return rewrite.finish()
    report = versions[0] if versions else Packed(b"")
    try:
        return _insert(report, new) if new else report
    except _NeedsRewriteError:
        pass
    rewrite.add(report)
    return rewrite.finish() if rewrite.new else report


def _insert(report: Packed, new: dict[SortKey, Entry]) -> Packed:
    added: list[bytes] = []

    def with_new_lines() -> Iterator[bytes]:
        keys = deque(sorted(new))
        for piece, start in _clean_pieces(report):
            parts, copied = list[bytes](), 0
            while keys and (place := place_of(piece, keys[0], start)) != len(piece):
                entry = new[keys.popleft()]
                if place is not None:
                    added.append(write_lines([entry]))
                    parts += piece[copied:place], added[-1]
                    copied = start = place
            yield b"".join([*parts, piece[copied:]])
        added.append(write_lines(map(new.__getitem__, keys)))
        yield added[-1]

    merged = Packed(with_new_lines())
    if not any(added):
        return report
    if is_clean_and_sorted(b"".join(added)):
        _made.append(merged.digest)
    return merged


def _clean_pieces(report: Packed) -> Iterator[tuple[bytes, int]]:
    """Each with the offset of its first line below the heading."""
    is_ours, last_line = report.digest in _made, b""
    for piece in filter(None, normalised(report)):
        start = 0 if last_line else piece.rfind(b"\n", 0, max(piece.find(b"mef_"), 0)) + 1
        if not (is_ours or (is_clean_and_sorted(last_line + piece[start:]) and _is_heading(piece, start))):
            raise _NeedsRewriteError
        last_line = piece[piece.rfind(b"\n", 0, -1) + 1 :]
        yield piece, start


def _is_heading(piece: bytes, end: int) -> bool:
    """Whether a rewrite would leave all that is above the first clean line as it is."""
    if not end:
        return True
    top, rewrite = piece[: piece.index(b"\n", end) + 1], Rewrite({})
    rewrite.add(top)
    return end <= MAX_LINE_BYTES and bytes(rewrite.finish()) == top
