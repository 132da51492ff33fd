"""The values that pass between the core and a backend. Names are relative to the target, with `/`."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import BinaryIO, cast


@dataclass(frozen=True)
class Space:
    """How full a disk is, in bytes and in inodes. `free` leaves out what only root may use."""

    used: int
    free: int
    used_inodes: int = 0
    free_inodes: int = 0

    @classmethod
    def from_statvfs(cls, fields: Sequence[int]) -> "Space | None":
        """From the fields of `statvfs`, in its order. None for a file system that counts no blocks."""
        size, fragment, blocks, unused, free, inodes, unused_inodes, free_inodes = fields[:8]
        unit = fragment or size
        if not (unit and 0 <= unused <= blocks and blocks - unused + free > 0):
            return None
        return cls((blocks - unused) * unit, free * unit, max(inodes - unused_inodes, 0), free_inodes)

    @property
    def percent(self) -> int:
        """Of the bytes or of the inodes, whichever is more, and rounded up as `df` does."""
        pairs = ((self.used, self.free), (self.used_inodes, self.free_inodes))
        return max(-(-100 * used // (used + free)) if used else 0 for used, free in pairs)


@dataclass(frozen=True, kw_only=True)
class Location:
    """A target's URL in parts, with the settings that every backend needs."""

    url: str
    """The URL without its password or query, fit for messages."""
    scheme: str
    host: str = ""
    port: int | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    path: str = ""
    """Unquoted, with its leading slash and without a trailing one."""
    timeout: float = 60.0
    """Seconds without progress after which a request must fail."""
    drained: bool = False
    """A consumer takes each MEF away as it appears."""
    file_mode: int | None = None
    """For a backend with `applies_file_mode`: the mode that every file must have before it shows."""

    @property
    def folder_mode(self) -> int | None:
        """For the folders that `make_folder` makes: whoever may read the files may also enter."""
        return None if self.file_mode is None else self.file_mode | 0o700 | (self.file_mode & 0o044) >> 2


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A file or folder. Size and mtime are 0 for a folder, and may be for a name listed briefly."""

    name: str
    size: int = 0
    mtime_ns: int = 0
    is_folder: bool = False
    revision: int | str | None = field(default=None, compare=False, repr=False)
    """Whatever else a listing shows that changes with the file's content, or with who can read it."""

    @property
    def mtime(self) -> int:
        """Whole seconds, truncated."""
        return self.mtime_ns // 1_000_000_000


@dataclass(frozen=True, slots=True)
class Content:
    """A small file, read whole. `version` is whatever `Backend.replace` needs to recognise it."""

    data: bytes
    version: str | None = None


@dataclass(frozen=True, slots=True)
class Upload:
    """A file to put on the target, from a local path or from memory."""

    name: str
    source: Path | bytes
    size: int
    staging_name: str
    """A hidden name, never used again, for a store that makes files visible by a rename."""
    once: bool = False
    """A repeated put could deliver the file twice, so stage it for real if the store can."""
    on_read: Callable[[int], None] | None = field(default=None, compare=False, repr=False)
    """Told by `open`'s stream of each piece. It waits, to keep to the target's `bandwidth`."""

    def open(self) -> BinaryIO:
        """Read it in pieces, each just before it is sent."""
        stream = io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb")
        return cast(BinaryIO, _Watched(stream, self.on_read)) if self.on_read else stream


class _Watched(io.BufferedIOBase):
    def __init__(self, stream: BinaryIO, on_read: Callable[[int], None]) -> None:
        self._stream, self._on_read = stream, on_read

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        data = self._stream.read(-1 if size is None else size)
        self._on_read(len(data))
        return data

    def close(self) -> None:
        self._stream.close()
        super().close()


@dataclass(frozen=True, slots=True)
class Staged:
    """A file that is ready to be made visible as `name`."""

    name: str
    token: str | None
    """Names the staged copy: its hidden name, or an upload's id. None if the store has nothing yet.

    The ledger keeps `name` and `token`. With a token, they must be enough for another process to
    find, commit or discard the copy.
    """
    upload: Upload | None = None
    """Always there when `token` is None."""
    mtime_ns: int | None = None
    """The staged copy's mtime, if verifying it showed that. It saves the core a request."""


def nanoseconds(time: datetime | float) -> int:
    """A time as `FileInfo.mtime_ns` wants it, truncated and never rounded."""
    if isinstance(time, datetime):
        aware = time if time.tzinfo else time.replace(tzinfo=UTC)
        return (aware - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) * 1000
    seconds = math.floor(time)
    return seconds * 1_000_000_000 + int((time - seconds) * 1e9)
