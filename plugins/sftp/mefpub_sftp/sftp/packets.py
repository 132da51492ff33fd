"""The packets of SFTP version 3, and what each reply means. No I/O."""

import stat
import struct
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple, TypeVar

from mefpub.backend import AlreadyExistsError, NotFoundError, PermanentError, StorageError, TransientError
from mefpub_sftp.ssh.text import printable

INIT, VERSION, OPEN, CLOSE, READ, WRITE, LSTAT, FSTAT, SETSTAT, FSETSTAT = range(1, 11)
OPENDIR, READDIR, REMOVE, MKDIR, RMDIR = range(11, 16)
STAT, RENAME = 17, 18
STATUS, HANDLE, DATA, NAME, ATTRS = range(101, 106)
EXTENDED, EXTENDED_REPLY = 200, 201
# Not on the wire: a request whose connection ended after it was queued, or before.
LOST, UNSENT = -1, -2

OK, EOF, NO_SUCH_FILE, PERMISSION_DENIED, FAILURE, BAD_MESSAGE = range(6)
UNSUPPORTED = 8
# From later versions of the protocol. Some servers send them in version 3 as well.
NO_SUCH_PATH, ALREADY_EXISTS = 10, 11
# The numbers: read-only, disk full, quota, folder not empty, not a folder, bad name, is a folder.
_PERMANENT = {PERMISSION_DENIED, BAD_MESSAGE, UNSUPPORTED, 12, 14, 15, 18, 19, 20, 24}

FSYNC = b"fsync@openssh.com"
LIMITS = b"limits@openssh.com"
POSIX_RENAME = b"posix-rename@openssh.com"
STATVFS = b"statvfs@openssh.com"

NO_ATTRIBUTES = bytes(4)
FOR_READING = struct.pack(">I", 0x01) + NO_ATTRIBUTES
TO_WRITE = struct.pack(">I", 0x02 | 0x08 | 0x10)  # write, create, truncate
TO_CREATE = struct.pack(">I", 0x02 | 0x08 | 0x10 | 0x20)  # the same, and only if the name is free
FOR_WRITING = TO_WRITE + NO_ATTRIBUTES

UINT = struct.Struct(">I")
HEADER = struct.Struct(">IBI")
SPAN = struct.Struct(">QI")
_USUAL_FLAGS = b"\0\0\0\x0f"
_USUAL_ATTRIBUTES = struct.Struct(">4xQ8xI4xI")
_SUCCESS = bytes(4)

MALFORMED = "the server sent a malformed reply"
SEE_CHECK = "`mefpub check` shows what this account may do"


class RefusedError(PermanentError):
    """The server does not allow the request."""


class Reply:
    """The place for a request's answer. `kind` is 0 until that has come."""

    __slots__ = ("body", "kind", "waiter")

    def __init__(self) -> None:
        self.kind = 0
        self.body = b""
        self.waiter: Any = None

    @property
    def code(self) -> int | None:
        return int.from_bytes(self.body[:4]) if self.kind == STATUS and len(self.body) >= 4 else None

    @property
    def ok(self) -> bool:
        return self.kind == STATUS and self.body.startswith(_SUCCESS)

    @property
    def lost(self) -> bool:
        return self.kind < 0

    @property
    def absent(self) -> bool:
        return self.code in (NO_SUCH_FILE, NO_SUCH_PATH)

    @property
    def text(self) -> str:
        """The server's own words."""
        words = self.body[8 : 8 + int.from_bytes(self.body[4:8])].decode(errors="replace")
        return printable(words) or f"status {self.code}"

    def error(self) -> StorageError:
        """What a reply means that is not the one hoped for."""
        if self.lost:
            return TransientError(self.body.decode(), refused=self.kind == UNSENT)
        if self.code in (None, OK):
            return TransientError("the server's reply does not fit the request")
        if self.absent:
            return NotFoundError("no such file or directory")
        if self.code == ALREADY_EXISTS:
            return AlreadyExistsError("the name is taken")
        if self.code == PERMISSION_DENIED:
            return RefusedError(f"the server refused: {self.text}; {SEE_CHECK}")
        if self.code in _PERMANENT:
            return RefusedError(f"the server refused: {self.text}")
        return TransientError(f"the server failed: {self.text}")

    def expect(self, kind: int) -> bytes:
        if self.kind != kind:
            raise self.error()
        return self.body

    def check(self) -> None:
        if not self.ok:
            raise self.error()


Answer = TypeVar("Answer")
Job = Generator[Reply, None, Answer]
"""The work on one file. It queues requests, and yields each reply that it must wait for."""


class Attributes(NamedTuple):
    """What the server left out is -1."""

    size: int
    mode: int
    mtime: int

    @property
    def is_folder(self) -> bool:
        return self.mode >= 0 and stat.S_ISDIR(self.mode)

    @property
    def is_complete(self) -> bool:
        """Whether this describes a folder, or a file itself and in full."""
        is_link = self.mode >= 0 and stat.S_ISLNK(self.mode)
        return (self.size >= 0 and self.mtime >= 0 and not is_link) or self.is_folder


def string(data: bytes) -> bytes:
    return UINT.pack(len(data)) + data


def path(text: str) -> bytes:
    return string(text.encode("utf-8", "surrogateescape"))


def with_mode(mode: int | None) -> bytes:
    """Attributes that set only the mode."""
    return NO_ATTRIBUTES if mode is None else struct.pack(">II", 0x04, mode)


def read_string(body: bytes, at: int = 0) -> tuple[bytes, int]:
    end = at + 4 + UINT.unpack_from(body, at)[0]
    if end > len(body):
        raise struct.error("a string is longer than its packet")
    return body[at + 4 : end], end


def read_attributes(body: bytes, at: int = 0) -> tuple[Attributes, int]:
    if body.startswith(_USUAL_FLAGS, at):
        return Attributes._make(_USUAL_ATTRIBUTES.unpack_from(body, at)), at + 32
    size = mode = mtime = -1
    [flags] = UINT.unpack_from(body, at)
    at += 4
    if flags & 0x01:
        [size] = struct.unpack_from(">Q", body, at)
        at += 8
    if flags & 0x02:
        at += 8
    if flags & 0x04:
        [mode] = UINT.unpack_from(body, at)
        at += 4
    if flags & 0x08:
        [mtime] = UINT.unpack_from(body, at + 4)
        at += 8
    if flags & 0x80000000:
        [pairs] = UINT.unpack_from(body, at)
        at += 4
        for _ in range(2 * pairs):
            _, at = read_string(body, at)
    return Attributes(size, mode, mtime), at


def read_names(body: bytes, prefixes: tuple[str, ...]) -> Iterator[tuple[str, Attributes]]:
    """The entries in one page of a listing whose name has one of the prefixes."""
    number = UINT.unpack_from
    at = 4
    for _ in range(number(body)[0]):
        end = at + 4 + number(body, at)[0]
        name = body[at + 4 : end].decode("utf-8", "surrogateescape")
        attributes, at = read_attributes(body, end + 4 + number(body, end)[0])
        # A name with a slash could lead out of the folder.
        if name.startswith(prefixes) and name not in ("", ".", "..") and "/" not in name:
            yield name, attributes


def read_extensions(body: bytes) -> frozenset[bytes]:
    """The extensions in a VERSION packet, after its version."""
    names, at = set(), 0
    while at < len(body):
        name, at = read_string(body, at)
        _, at = read_string(body, at)
        names.add(name)
    return frozenset(names)
