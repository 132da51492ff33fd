"""The jobs that move one file's content, in either direction."""

import io
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from mefpub.backend import NotFoundError, PermanentError, StorageError, TooLargeError, TransientError, Upload
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import SPAN, Attributes, Job, Reply
from mefpub_sftp.sftp.scheduler import Session
from mefpub_sftp.sftp.server import Server

WINDOW = 2 << 20
"""The bytes of one file in flight. More would only wait for OpenSSH's window, which is this large."""
SYNC = packets.string(packets.FSYNC)
_CANNOT_SYNC = (packets.UNSUPPORTED, packets.BAD_MESSAGE, packets.PERMISSION_DENIED)


class WriteError(PermanentError):
    """The server would not store a file's content."""


class SizeError(TransientError):
    """The server accepted every write, and has another size."""


@dataclass
class Openings:
    """How a batch's files opened, which shows whether the server limits their number."""

    granted: int = 0
    refused: set[str] = field(default_factory=set)

    def handle(self, path: str, reply: Reply) -> bytes:
        """The handle in a reply, as a request spells it."""
        if reply.kind == packets.HANDLE:
            self.granted += 1
            return reply.body
        if not (reply.lost or reply.absent):
            self.refused.add(path)
        raise reply.error()


def look(channel: Channel, path: str) -> Job[Attributes]:
    yield (reply := channel.ask(packets.STAT, packets.path(path)))
    attributes, _ = packets.read_attributes(reply.expect(packets.ATTRS))
    if not attributes.is_complete:
        raise PermanentError("the server does not tell a file's size and mtime")
    return attributes


def upload(
    channel: Channel, server: Server, openings: Openings, path: str, file: Upload, sent: Callable[[str], None]
) -> Job[Attributes]:
    """Write, sync, close and verify one file. `sent` is told when its last request is queued."""
    name = packets.path(path)
    guess = channel.free_handle if server.reuses_handles and file.size <= WINDOW else None
    writes: Iterable[Reply] = []
    if guess:
        opened, writes = _open_and_write(channel, server, guess, name, _whole(file))
        synced, closed, seen = _seal(channel, server, guess, name)
        sent(path)
        yield seen
    else:
        yield (opened := channel.ask(packets.OPEN, name + packets.FOR_WRITING))
    if opened.code == packets.FAILURE:
        openings.refused.add(path)
        yield from _stored(opened, "create")
    if (handle := openings.handle(path, opened)) != guess:
        _guess_no_more(server, guess)
        try:
            writes = yield from _write(channel, server, handle, file)
        except StorageError:
            yield channel.close_file(handle)
            raise
        synced, closed, seen = _seal(channel, server, handle, name)
        sent(path)
        yield seen
        yield closed
    for write in writes:
        if not write.ok:
            yield from _stored(write, "write")
    if synced is not None and not synced.ok:
        yield synced
        if synced.code not in _CANNOT_SYNC:
            yield from _stored(synced, "sync")
        elif server.fsync:
            server.step_down("it refuses to sync", fsync=False)
    if not closed.ok:
        yield from _stored(closed, "close")
    if seen.kind == packets.ATTRS:
        attributes, _ = packets.read_attributes(seen.body)
        if attributes.size == file.size and attributes.is_complete:
            return attributes
    return (yield from _verify(channel, path, file.size))


def _open_and_write(
    channel: Channel, server: Server, guess: bytes, name: bytes, content: memoryview
) -> tuple[Reply, list[Reply]]:
    opened, writes, size = channel.ask(packets.OPEN, name + packets.FOR_WRITING), [], server.write_size
    for at in range(0, len(content), size):
        piece = content[at : at + size]
        writes.append(channel.ask(packets.WRITE, guess + SPAN.pack(at, len(piece)), piece))
    return opened, writes


def _seal(channel: Channel, server: Server, handle: bytes, name: bytes) -> tuple[Reply | None, Reply, Reply]:
    synced = channel.ask(packets.EXTENDED, SYNC + handle) if server.fsync else None
    # By name and after the close: some servers show a file, or run out of space, only then.
    return synced, channel.close_file(handle), channel.ask(packets.STAT, name)


def _guess_no_more(server: Server, wrong_guess: bytes | None) -> None:
    if wrong_guess and server.reuses_handles:
        server.step_down("it does not give a closed handle out again", reuse_handles=False)


def _verify(channel: Channel, path: str, size: int) -> Job[Attributes]:
    """Look once more, since a server that works on several requests at once may have looked too soon."""
    try:
        attributes = yield from look(channel, path)
    except NotFoundError:
        raise TransientError("the server accepted the file, and then did not have it") from None
    if attributes.size != size:
        raise SizeError(f"the server has {attributes.size} of {size} bytes")
    return attributes


def _write(channel: Channel, server: Server, handle: bytes, file: Upload) -> Job[deque[Reply]]:
    """Queue the content in order. Gives the replies that are still to be checked."""
    size = server.write_size
    ahead = max(WINDOW // size, 1) if server.options.pipeline else 0
    writes: deque[Reply] = deque()
    offset = 0
    with closing(_pieces(file, size)) as pieces:
        for piece in pieces:
            writes.append(channel.ask(packets.WRITE, handle + SPAN.pack(offset, len(piece)), piece))
            offset += len(piece)
            if len(writes) > ahead:
                yield from _stored(writes.popleft(), "write")
    # Only OpenSSH is known not to let a sync overtake the writes before it.
    while writes and server.fsync and not server.is_openssh:
        yield from _stored(writes.popleft(), "write")
    return writes


def _pieces(file: Upload, size: int) -> Generator[bytes | memoryview, None, None]:
    """A small file is read at once, so that hundreds of jobs do not each hold a descriptor."""
    if isinstance(file.source, bytes) or file.size <= WINDOW:
        content = _whole(file)
        yield from (content[at : at + size] for at in range(0, len(content), size))
        return
    total = 0
    try:
        with open(file.source, "rb", buffering=0) as source:
            while total <= file.size and (piece := source.read(size)):
                total += len(piece)
                yield piece
    except OSError as error:
        raise _unreadable(file, error) from None
    _require_size(file, total)


def _whole(file: Upload) -> memoryview:
    if isinstance(content := file.source, bytes):
        _require_size(file, len(content))
        return memoryview(content)
    try:
        source = os.open(content, os.O_RDONLY)
        try:
            content = os.read(source, file.size + 1)
            while len(content) < file.size and (more := os.read(source, file.size + 1 - len(content))):
                content += more
        finally:
            os.close(source)
    except OSError as error:
        raise _unreadable(file, error) from None
    _require_size(file, len(content))
    return memoryview(content)


def _unreadable(file: Upload, error: OSError) -> PermanentError:
    return PermanentError(f"cannot read {error.filename or file.name}: {error.strerror}")


def _require_size(file: Upload, size: int) -> None:
    if size != file.size:
        raise TransientError(f"the local file no longer has {file.size} bytes")


def _stored(reply: Reply, step: str) -> Job[None]:
    yield reply
    if reply.code == packets.FAILURE:
        # Version 3 has no status of its own for a full disk.
        raise WriteError(f"the server failed to {step} the file ({reply.text}); check its disk and quota")
    if reply.code == packets.BAD_MESSAGE:
        raise WriteError(f"the server refused to {step} the file: {reply.text}")
    reply.check()


class Reader:
    """Reads an open file in order, with ever more requests ahead."""

    def __init__(self, channel: Channel, server: Server, handle: bytes, offset: int = 0) -> None:
        self._channel = channel
        self._handle = handle
        self._size = server.read_size
        self._most = max(2 * WINDOW // self._size, 1) if server.options.pipeline else 1
        self._ahead = min(8, self._most)
        self._asked = self.offset = offset
        self._replies: deque[Reply] = deque()

    def next_piece(self) -> Job[bytes]:
        """Empty at the end of the file."""
        while len(self._replies) < self._ahead:
            request = self._handle + SPAN.pack(self._asked, self._size)
            self._replies.append(self._channel.ask(packets.READ, request))
            self._asked += self._size
        yield (reply := self._replies.popleft())
        data = yield from _data(self._channel, self._handle, reply)
        self.offset += len(data)
        if len(data) == self._size:
            self._ahead = min(self._ahead + 2, self._most)
        else:
            # The end, or a server that gives less than was asked: what is in flight would leave a hole.
            self._replies.clear()
            self._asked, self._ahead = self.offset, 1
            self._size = min(max(len(data), 4096), self._size)
        return data


def _data(channel: Channel, handle: bytes, reply: Reply) -> Job[bytes]:
    if reply.kind == packets.DATA:
        if data := packets.read_string(reply.body)[0]:
            return data
        raise TransientError("the server sent no data before the end of the file")
    if reply.code == packets.EOF:
        return b""
    yield (seen := channel.ask(packets.FSTAT, handle))
    if seen.kind == packets.ATTRS and packets.read_attributes(seen.body)[0].is_folder:
        raise PermanentError("it is a folder")
    raise reply.error()


def download(
    channel: Channel, server: Server, openings: Openings, path: str, limit: int, likely_small: bool
) -> Job[bytes]:
    """One file whole. A small one takes one round trip on OpenSSH, and two elsewhere."""
    request = packets.path(path) + packets.FOR_READING
    size = min(server.read_size, limit + 1)
    if likely_small and server.reuses_handles and (guess := channel.free_handle):
        opened = channel.ask(packets.OPEN, request)
        first = channel.ask(packets.READ, guess + SPAN.pack(0, size))
        yield channel.close_file(guess)
        if (handle := openings.handle(path, opened)) != guess:
            _guess_no_more(server, guess)
            channel.close_file(handle)
        elif first.kind == packets.DATA and 0 < len(data := packets.read_string(first.body)[0]) < size:
            return data
    yield (opened := channel.ask(packets.OPEN, request))
    handle = openings.handle(path, opened)
    try:
        first = channel.ask(packets.READ, handle + SPAN.pack(0, size))
        # Only OpenSSH is known to give less than was asked for nowhere but at the end.
        seen = None if server.is_openssh else channel.ask(packets.FSTAT, handle)
        yield first
        data = yield from _data(channel, handle, first)
        whole = len(data) < size
        if seen is not None and data:
            yield seen
            whole = seen.kind == packets.ATTRS and packets.read_attributes(seen.body)[0].size == len(data)
        if not whole:
            data = yield from _rest(Reader(channel, server, handle, len(data)), data, limit)
    finally:
        closed = channel.close_file(handle)
    if server.options.open_files:
        yield closed
    if len(data) > limit:
        raise TooLargeError(f"larger than the limit of {limit} bytes")
    return data


def _rest(reader: Reader, first: bytes, limit: int) -> Job[bytes]:
    # Joining the pieces would hold a large file twice.
    whole = io.BytesIO()
    whole.write(first)
    while reader.offset <= limit and (piece := (yield from reader.next_piece())):
        whole.write(piece)
    return whole.getvalue()


class RemoteFile(io.RawIOBase):
    """A file of any size, for reading."""

    def __init__(self, session: Session, server: Server, path: str) -> None:
        self._handle: bytes | None = None
        self._session = session
        opened = session.main.ask(packets.OPEN, packets.path(path) + packets.FOR_READING)
        self._handle = session.wait(opened).expect(packets.HANDLE)
        self._reader = Reader(session.main, server, self._handle)
        self._piece = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._piece:
            self._piece = memoryview(self._session.finish(self._reader.next_piece()))
        size = min(len(buffer), len(self._piece))
        buffer[:size] = self._piece[:size]
        self._piece = self._piece[size:]
        return size

    def tell(self) -> int:
        return self._reader.offset - len(self._piece)

    def close(self) -> None:
        # Only queued: the collector may call this on any thread, in the middle of an exchange.
        if self._handle is not None:
            self._session.main.ask(packets.CLOSE, self._handle)
            self._handle = None
        super().close()
