"""Writes files under their final names: each is created, written, synced and closed, and not looked at."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain, islice

from mefpub.backend import AlreadyExistsError, StorageError, TransientError, Upload
from mefpub_sftp.sftp import modes, packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import Job, RefusedError, Reply
from mefpub_sftp.sftp.scheduler import Scheduler
from mefpub_sftp.sftp.server import Server
from mefpub_sftp.sftp.transfers import WINDOW, Transfers
from mefpub_sftp.sftp.upload import (
    WriteError,
    channels_for,
    check_step,
    check_sync,
    read_pieces,
    write_pieces,
)


class DirectUploads(Transfers[None]):
    """One batch of files, by path. Only an error from before the first byte is permanent."""

    def __init__(self, scheduler: Scheduler, server: Server, files: Mapping[str, Upload], mode: int | None):
        super().__init__(scheduler, server)
        self._files, self._mode = files, mode

    def run(self) -> list[StorageError | None]:
        waiting = list(self._files)
        answers: dict[str, StorageError | None] = {}
        # Alone, until the server has shown that it sets modes. Each failure may leave an empty file.
        while waiting and self._mode is not None and not self.server.sets_modes:
            answers |= self.complete(self.batch([path := waiting.pop(0)]))
            if isinstance(error := answers[path], modes.ModeError | RefusedError):
                return [answers.get(path, error) for path in self._files]
        if waiting:
            self.scheduler.add_channels(channels_for(self._files))
            answers |= self.complete(self.batch(waiting))
        return [answers[path] for path in self._files]

    def weight(self, path: str) -> int:
        return super().weight(path) + min(self._files[path].size, WINDOW)

    def transfer(self, channel: Channel, path: str) -> Job[None]:
        name = packets.path(path)
        pieces = read_pieces(self.scheduler, self._files[path], self.server.write_size)
        try:
            # A source that cannot be read fails before its name shows.
            first = list(islice(pieces, 1))
        except TransientError as error:
            raise TransientError(str(error), refused=True) from None
        handle = yield from self._create(channel, path)
        try:
            if self._mode is not None and not self.server.sets_modes:
                yield (changed := modes.ask_to_set(channel, handle, self._mode))
                yield (seen := channel.ask(packets.FSTAT, handle))
                # A gateway may agree to a mode for a file that it does not have yet.
                is_unknown = seen.absent or seen.code == packets.FAILURE
                modes.require_mode(self._mode, changed, -1 if is_unknown else modes.mode_in(seen))
                self.server.sets_modes = "by change" if changed.ok else "at creation"
            yield from self._fill(channel, handle, chain(first, pieces))
        except StorageError as error:
            yield from _withdraw(channel, handle, name)
            # The name has shown, even if the request that failed was never sent.
            raise TransientError(str(error)) if isinstance(error, TransientError) else error from None
        yield (closed := channel.close_file(handle))
        if not closed.ok:
            raise TransientError(str(closed.error()))

    def _create(self, channel: Channel, path: str) -> Job[bytes]:
        name, attributes = packets.path(path), packets.with_mode(self._mode)
        yield (opened := channel.ask(packets.OPEN, name + packets.TO_CREATE + attributes))
        if opened.code in (packets.UNSUPPORTED, packets.BAD_MESSAGE):
            yield (opened := channel.ask(packets.OPEN, name + packets.TO_WRITE + attributes))
        if opened.absent:
            raise TransientError("its folder does not exist", refused=True)
        try:
            return self.handle(path, opened)
        except StorageError:
            if opened.code in (packets.FAILURE, packets.PERMISSION_DENIED):
                yield from self._diagnose(channel, name, opened)
            modes.check_creation(opened, self._mode)
            raise

    def _diagnose(self, channel: Channel, name: bytes, opened: Reply) -> Job[None]:
        """Version 3 has no status for a taken name."""
        yield (seen := channel.ask(packets.LSTAT, name))
        if seen.kind == packets.ATTRS:
            is_empty = packets.read_attributes(seen.body)[0].size == 0
            if self._mode is not None and opened.code == packets.PERMISSION_DENIED and is_empty:
                # ProFTPD creates the file, and only then refuses its mode.
                yield channel.ask(packets.REMOVE, name)
                modes.require_mode(self._mode, opened, None)
            raise AlreadyExistsError("the name is taken")
        # For an account that may not look, only the server's words tell.
        if re.search("(already|file) exists", opened.text, re.IGNORECASE):
            raise AlreadyExistsError("the name is taken")
        if opened.code == packets.FAILURE:
            causes = "its disk and quota" if seen.absent else "its disk, and have it remove any such file"
            raise WriteError(f"the server failed to create the file ({opened.text}); check {causes}")

    def _fill(self, channel: Channel, handle: bytes, pieces: Iterable[bytes]) -> Job[None]:
        """Every reply comes before the close, at which a server may hand the file on."""
        changed = None
        if self._mode is not None and self.server.sets_modes == "by change":
            changed = modes.ask_to_set(channel, handle, self._mode)
        try:
            writes = yield from write_pieces(channel, self.server, handle, pieces)
            synced = channel.sync_file(handle) if self.server.fsync else None
            for write in writes:
                yield from check_step(write, "write")
            if changed is not None:
                yield from check_step(changed, "set the mode of")
            yield from check_sync(self.server, synced)
        except StorageError as error:
            raise TransientError(str(error)) from None


def _withdraw(channel: Channel, handle: bytes, name: bytes) -> Job[None]:
    """Remove what was created, if the account may. A gateway makes the file at the close, even then."""
    yield (removed := channel.ask(packets.REMOVE, name))
    yield channel.close_file(handle)
    if removed.code != packets.PERMISSION_DENIED:
        yield channel.ask(packets.REMOVE, name)
