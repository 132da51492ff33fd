"""Writes files: each is created, written in order, synced, closed, and looked up to check its size."""

import io
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from mefpub.backend import Location, NotFoundError, PermanentError, StorageError, TransientError, Upload
from mefpub_sftp.sftp import modes, packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.folder_sync import FolderSync
from mefpub_sftp.sftp.packets import SPAN, Attributes, Job, Reply
from mefpub_sftp.sftp.scheduler import Scheduler
from mefpub_sftp.sftp.server import Server
from mefpub_sftp.sftp.transfers import WINDOW, Transfers, look_up

# A further channel costs three round trips and a process on the server. This much work pays for one.
_FILES_PER_CHANNEL = 48
_BYTES_PER_CHANNEL = 4 << 20
# Up to this many share one budget. With a full window on each, sshd needs twice the CPU.
_SHARING_CHANNELS = 4
# This much delays no other request on the main channel for long.
_SMALL_BATCH = 1 << 20
_SMALL_WRITE = 16 * 1024
_CANNOT_SYNC = (packets.UNSUPPORTED, packets.BAD_MESSAGE, packets.PERMISSION_DENIED)


class WriteError(PermanentError):
    """The server would not store a file's content."""


class SizeError(TransientError):
    """The server accepted every write, and has another size."""


class Uploads(Transfers[Attributes]):
    """One batch of files, by path. It goes on beside other operations until `finish` is called."""

    def __init__(
        self,
        scheduler: Scheduler,
        server: Server,
        files: Mapping[str, Upload],
        sync: FolderSync,
        location: Location,
    ) -> None:
        super().__init__(scheduler, server)
        self._files = files
        self._sync = sync
        self._mode, self._drained = location.file_mode, location.drained
        total, channels = sum(file.size for file in files.values()), channels_for(files)
        scheduler.add_channels(channels)
        self._batch = self.batch(list(files))
        is_lone = len(files) == 1 and all(isinstance(file.source, bytes) for file in files.values())
        if is_lone or (channels == 1 and total <= _SMALL_BATCH and len(files) < server.files_per_channel):
            scheduler.start(self._batch)
        else:
            scheduler.submit(self._batch)

    def finish(self) -> list[Attributes | StorageError]:
        answers = self.complete(self._batch)
        failed = [
            path
            for path, answer in answers.items()
            if isinstance(answer, WriteError | SizeError) and self._files[path].size > _SMALL_WRITE
        ]
        if failed and not self.server.is_openssh:
            answers.update(self._retry_in_small_writes(failed))
        return self._sync.confirm(list(answers.values()))

    def weight(self, path: str) -> int:
        sharing = min(self.scheduler.channels, _SHARING_CHANNELS)
        return super().weight(path) + min(self._files[path].size, WINDOW) * sharing

    def transfer(self, channel: Channel, path: str) -> Job[Attributes]:
        server, file, name = self.server, self._files[path], packets.path(path)
        self._sync.expect(path)
        read_at_once = server.write_size if file.on_read else WINDOW
        guess = channel.free_handle if server.reuses_handles and file.size <= read_at_once else None
        # A guess is safe only if nothing comes between the opening and the close, so read the file first.
        pieces = list(read_pieces(self.scheduler, file, server.write_size)) if guess else []
        opened = channel.ask(packets.OPEN, name + packets.TO_WRITE + packets.with_mode(self._mode))
        if guess:
            changed, described = self._ask_for_mode(channel, guess)
            writes = deque(_ask_to_write(channel, guess, pieces))
            synced, closed, seen = _ask_to_close(channel, server, guess, name)
            self._sync.queued(path, channel)
            yield seen
        yield opened
        try:
            handle = self.handle(path, opened, guess)
        except StorageError:
            if opened.code == packets.FAILURE:
                yield from check_step(opened, "create")
            modes.check_creation(opened, self._mode)
            raise
        if handle != guess:
            changed, described = self._ask_for_mode(channel, handle)
            try:
                writes = yield from write_pieces(
                    channel, server, handle, read_pieces(self.scheduler, file, server.write_size)
                )
            except StorageError:
                yield channel.close_file(handle)
                raise
            synced, closed, seen = _ask_to_close(channel, server, handle, name)
            self._sync.queued(path, channel)
            yield seen
            yield closed
        yield from _check_all(server, writes, synced, closed)
        self._sync.queued(path, self.scheduler.main)
        if self._drained and seen.code == packets.PERMISSION_DENIED:
            # A drop box. Every write and the close were confirmed, which is all that it tells.
            attributes, found = Attributes(file.size, -1, -1), None
            if described is not None:
                yield described
                found = modes.mode_in(described)
        else:
            attributes = yield from _verify(channel, path, seen, file.size)
            found = attributes.mode
        if self._mode is not None and changed is not None:
            yield changed
            modes.require_mode(self._mode, changed, found)
        return attributes

    def _ask_for_mode(self, channel: Channel, handle: bytes) -> tuple[Reply | None, Reply | None]:
        """The change, and for a drop box a look at the open file."""
        if self._mode is None:
            return None, None
        changed = modes.ask_to_set(channel, handle, self._mode)
        return changed, channel.ask(packets.FSTAT, handle) if self._drained else None

    def _retry_in_small_writes(self, paths: list[str]) -> dict[str, Attributes | StorageError]:
        """Try one failed file in small writes, one at a time. If that works, go on that way."""
        server, usual = self.server, self.server.options
        size = min(_SMALL_WRITE, server.write_size)
        server.options = replace(usual, pipeline=False, write_size=size)
        first = self.complete(self.batch(paths[:1]))
        if isinstance(first[paths[0]], StorageError):
            server.options = usual
            return {}
        server.fall_back("it fails on large or overlapping writes", pipeline=False, write_size=size)
        return first | self.complete(self.batch(paths[1:]))


class FileWriter(io.RawIOBase):
    """A file whose size is not known in advance."""

    def __init__(self, scheduler: Scheduler, server: Server, path: str, sync: FolderSync) -> None:
        self._handle = b""
        self._scheduler, self._server, self._sync = scheduler, server, sync
        self._path, self._offset = path, 0
        opened = scheduler.main.ask(packets.OPEN, packets.path(path) + packets.FOR_WRITING)
        self._handle = scheduler.wait(opened).expect(packets.HANDLE)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        scheduler, size = self._scheduler, self._server.write_size
        pieces = (bytes(data[at : at + size]) for at in range(0, len(data), size))
        for reply in scheduler.run(
            write_pieces(scheduler.main, self._server, self._handle, pieces, self._offset)
        ):
            scheduler.run(check_step(reply, "write"))
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        super().close()
        if handle := self._handle:
            self._handle = b""
            main = self._scheduler.main
            synced, closed, seen = _ask_to_close(main, self._server, handle, packets.path(self._path))
            self._scheduler.run(_check_all(self._server, (), synced, closed))
            self._scheduler.run(_verify(main, self._path, seen, self._offset))
            self._sync.finish()


def channels_for(files: Mapping[str, Upload]) -> int:
    total = sum(file.size for file in files.values())
    return min(1 + max(len(files) // _FILES_PER_CHANNEL, total // _BYTES_PER_CHANNEL), len(files))


def read_pieces(scheduler: Scheduler, file: Upload, size: int) -> Iterator[bytes]:
    left = file.size
    try:
        with file.open() as source:
            while left >= 0:
                if file.on_read:
                    # Reading waits for the bandwidth, and what is queued must travel meanwhile.
                    scheduler.flush()
                if not (piece := source.read(min(size, left + 1))):
                    break
                left -= len(piece)
                yield piece
    except OSError as error:
        raise PermanentError(f"cannot read {error.filename or file.name}: {error.strerror}") from None
    if left:
        raise TransientError(f"the local file no longer has {file.size} bytes")


def _ask_to_write(
    channel: Channel, handle: bytes, pieces: Iterable[bytes], offset: int = 0
) -> Iterator[Reply]:
    for piece in pieces:
        yield channel.ask(packets.WRITE, handle + SPAN.pack(offset, len(piece)), piece)
        offset += len(piece)


def write_pieces(
    channel: Channel, server: Server, handle: bytes, pieces: Iterable[bytes], offset: int = 0
) -> Job[deque[Reply]]:
    """Queue the content as the window has room. Returns the replies that are still to be checked."""
    ahead = WINDOW // server.write_size + 1 if server.options.pipeline else 0
    writes: deque[Reply] = deque()
    for reply in _ask_to_write(channel, handle, pieces, offset):
        writes.append(reply)
        if len(writes) > ahead:
            yield from check_step(writes.popleft(), "write")
    # Only OpenSSH is known not to let a sync overtake the writes before it.
    while writes and server.fsync and not server.is_openssh:
        yield from check_step(writes.popleft(), "write")
    return writes


def _ask_to_close(
    channel: Channel, server: Server, handle: bytes, name: bytes
) -> tuple[Reply | None, Reply, Reply]:
    synced = channel.sync_file(handle) if server.fsync else None
    # By name and after the close: some servers show a file, or run out of space, only then.
    return synced, channel.close_file(handle), channel.ask(packets.STAT, name)


def _check_all(server: Server, writes: Iterable[Reply], synced: Reply | None, closed: Reply) -> Job[None]:
    for write in writes:
        yield from check_step(write, "write")
    yield from check_sync(server, synced)
    yield from check_step(closed, "close")


def check_sync(server: Server, synced: Reply | None) -> Job[None]:
    if synced is not None:
        yield synced
        if synced.code not in _CANNOT_SYNC:
            yield from check_step(synced, "sync")
        elif server.fsync:
            server.fall_back("it refuses to sync", fsync=False)


def check_step(reply: Reply, step: str) -> Job[None]:
    yield reply
    if reply.ok:
        return
    if reply.code == packets.FAILURE:
        # Version 3 has no status of its own for a full disk.
        raise WriteError(f"the server failed to {step} the file ({reply.text}); check its disk and quota")
    if reply.code == packets.BAD_MESSAGE:
        raise WriteError(f"the server refused to {step} the file: {reply.text}")
    raise reply.error()


def _verify(channel: Channel, path: str, seen: Reply, size: int) -> Job[Attributes]:
    yield seen
    if seen.kind == packets.ATTRS:
        attributes, _ = packets.read_attributes(seen.body)
        if attributes.size == size and attributes.is_complete:
            return attributes
    # A server that works on several requests at once may have looked too soon.
    try:
        attributes = yield from look_up(channel, path)
    except NotFoundError:
        raise TransientError("the server accepted the file, and then did not have it") from None
    if attributes.size != size:
        raise SizeError(f"the server has {attributes.size} of {size} bytes")
    return attributes
