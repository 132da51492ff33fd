"""Keeps a target's summaries from one audit to the next. Nothing is lost with that file."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from mefpub.audit.summaries import Summary
from mefpub.backend import FileInfo, MtimeClock
from mefpub.storage.target import Target
from mefpub.system.disk import replace_file

# Raise it also when a line comes to be read differently.
_HEADER = b"mefpub-audit 1 "
# A store's mtimes are coarse and its clock is not ours, so a recent report may change and keep its mtime.
_SETTLED_AFTER = 600
# No listing shows a failing disk or a withdrawn key. So each audit reads a few reports again, in turn.
_STALE_AFTER, _STALE_AT_ONCE = 7 * 86400, 8

_Stamp = tuple[str, int, int, int | str | None]


class _Entry(NamedTuple):
    stamp: _Stamp
    read_at: float
    summary: Summary


def if_writable(state: Path | None) -> Path | None:
    return state if state and os.access(state, os.W_OK) else None


def cache_folder(state: Path | None) -> Path | None:
    """For a command: the state directory if it may write there, and else the user's cache."""
    if if_writable(state):
        return state
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "mefpub") if os.path.isabs(base) else None


def shows_every_write(target: Target, file: FileInfo) -> bool:
    """Nobody can set an object's mtime, or a local file's ctime. On a server, `touch` hides an edit."""
    clock = target.backend.mtime_semantics.clock
    return clock is MtimeClock.SERVICE or (clock is MtimeClock.HOST and file.revision is not None)


@contextmanager
def kept_summaries(
    folder: Path | None, target: Target, trusted: Iterable[FileInfo]
) -> Iterator[dict[FileInfo, Summary]]:
    """Those of the `trusted` reports that have not changed. What is added is kept, also after a failure."""
    if folder is None:
        yield {}
        return
    digest = hashlib.sha256(target.url.encode(errors="surrogateescape")).hexdigest()[:12]
    path, now = folder / f"{digest}.audit", target.clock.time()
    stored = _load(path)
    used = {file: stored[_stamp(file)] for file in trusted if _stamp(file) in stored}
    stale = [file for file, entry in used.items() if abs(now - entry.read_at) > _STALE_AFTER]
    for file in sorted(stale, key=lambda file: used[file].read_at)[:_STALE_AT_ONCE]:
        del used[file]
    known = {file: entry.summary for file, entry in used.items()}
    try:
        yield known
    finally:
        entries = {
            _stamp(file): _Entry(_stamp(file), used[file].read_at if file in used else now, summary)
            for file, summary in known.items()
            if summary.size == file.size and 0 < file.mtime < now - _SETTLED_AFTER
        }
        if entries != stored:
            _save(path, list(entries.values()))


def _stamp(file: FileInfo) -> _Stamp:
    return file.name, file.size, file.mtime_ns, file.revision


def _first_line(body: bytes) -> bytes:
    return _HEADER + hashlib.sha256(body).hexdigest().encode()


def _load(path: Path) -> dict[_Stamp, _Entry]:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        first, _, body = path.read_bytes().partition(b"\n")
        if first == _first_line(body):
            return {entry.stamp: entry for entry in msgspec.convert(json.loads(body), list[_Entry])}
    return {}


def _save(path: Path, entries: list[_Entry]) -> None:
    # Not msgspec's JSON, which refuses the undecodable bytes that a message may quote.
    body = json.dumps(msgspec.to_builtins(entries), separators=(",", ":")).encode()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # No lock is needed: of two audits that write at once, one wins or the checksum fails.
        replace_file(path, b"%b\n%b" % (_first_line(body), body))
