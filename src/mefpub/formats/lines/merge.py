"""Adds entries to a report, and merges a day's reports, without losing a line."""

import io
from collections import deque
from collections.abc import Iterable, Sequence

from mefpub.formats.lines.rewrite import Rewrite, sort_key
from mefpub.formats.lines.strict import Entry, SortKey, is_clean_and_sorted, place_of, write_lines
from mefpub.formats.packed import Packed

_PIECE_BYTES = 1024 * 1024
# Fingerprints of the latest reports that we made. One that comes back needs no second check.
_made: deque[tuple[int, int]] = deque(maxlen=64)


def merge_report(
    versions: Sequence[bytes | Packed], entries: Iterable[Entry], *, add_counts: bool = False
) -> bytes:
    """One report from a day's files and the entries that they do not list yet, by minimum GTC.

    No line is lost. A single file that gains nothing comes back byte for byte. Raises
    `DamagedFileError` for a file that is past a limit, since its lines could not all be kept.
    Of files that are `Packed` and the result, only one at a time is whole in memory.

    With `add_counts`, an entry is also added if only lines without a count list its MEF. It replaces such
    a line if that says nothing more, and otherwise stands before it.
    """
    new: dict[SortKey, Entry] = {}
    for entry in entries:
        new.setdefault(sort_key(entry.mef), entry)
    if len(versions) <= 1:
        report = io.BytesIO(bytes(versions[0]) if versions else b"")
        if not new or _insert(report, new):
            return report.getvalue()
        report.close()
    rewrite = Rewrite(new, add_counts=add_counts)
    for version in versions:
        rewrite.add(bytes(version))
    return bytes(versions[0]) if len(versions) == 1 and not rewrite.new else rewrite.finish()


def _insert(report: io.BytesIO, new: dict[SortKey, Entry]) -> bool:
    """Add lines in place, if the report is clean and sorted below its heading."""
    if (additions := _additions(report.getvalue(), new)) is None:
        return False
    added, end = b"".join(lines for _, lines in additions), report.seek(0, io.SEEK_END)
    shift = report.write(added)
    with report.getbuffer() as view:
        for place, lines in reversed(additions):
            view[place + shift : end + shift] = view[place:end]
            shift, end = shift - len(lines), place
            view[place + shift : place + shift + len(lines)] = lines
    if is_clean_and_sorted(added):
        _made.append(_fingerprint(report.getvalue()))
    return True


def _additions(report: bytes, new: dict[SortKey, Entry]) -> list[tuple[int, bytes]] | None:
    """The lines that it lacks, each after its offset."""
    start = report.rfind(b"\n", 0, max(report.find(b"mef_"), 0)) + 1
    if not (_fingerprint(report) in _made or (_is_clean_from(report, start) and _is_heading(report, start))):
        return None
    additions, keys = [], sorted(new)
    for at, key in enumerate(keys):
        if start == len(report):
            additions.append((start, write_lines(map(new.__getitem__, keys[at:]))))
            break
        if (place := place_of(report, key, start)) is not None:
            additions.append((place, write_lines([new[key]])))
            start = place
    return additions


def _is_clean_from(report: bytes, start: int) -> bool:
    """In pieces that share a line, since a slice is a copy."""
    for at in range(start, len(report), _PIECE_BYTES):
        first = report.rfind(b"\n", 0, at) + 1
        if not is_clean_and_sorted(report[first : report.find(b"\n", at + _PIECE_BYTES) + 1 or None]):
            return False
    return True


def _is_heading(report: bytes, end: int) -> bool:
    """Whether a rewrite would leave all that is above the first clean line as it is."""
    if not end:
        return True
    top, rewrite = report[: report.index(b"\n", end) + 1], Rewrite({})
    rewrite.add(top)
    return rewrite.finish() == top


def _fingerprint(report: bytes) -> tuple[int, int]:
    return len(report), hash(report)
