"""Renames files, with one attempt each, and tells from a failure whether the new name may have shown."""

from mefpub.backend import AlreadyExistsError, NotFoundError, PermanentError, StorageError, TransientError
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.folder_sync import FolderSync
from mefpub_sftp.sftp.packets import Job, Reply
from mefpub_sftp.sftp.server import Server

_POSIX_RENAME = packets.string(packets.POSIX_RENAME)


class Renames:
    """One batch. `drained` says that a consumer may take a file as soon as it shows."""

    def __init__(self, server: Server, sync: FolderSync, drained: bool) -> None:
        self._server, self._sync, self._drained = server, sync, drained
        self._claimed: set[str] = set()

    def rename(self, channel: Channel, move: tuple[str, str]) -> Job[None]:
        """Give a file or folder a free name."""
        # Two looks at one name would both find it free.
        if move[1] in self._claimed:
            raise AlreadyExistsError("the name is taken")
        self._claimed.add(move[1])
        server, (old, new) = self._server, map(packets.path, move)
        by_posix_rename = self._drained and server.commits_by_posix_rename
        # posix-rename overwrites, and so does the plain rename of some servers, against the protocol.
        if looks_first := by_posix_rename or not server.is_openssh:
            yield (seen := channel.ask(packets.LSTAT, new))
            if seen.code == packets.PERMISSION_DENIED and self._drained and not server.is_openssh:
                # A drop box. By the protocol a plain rename refuses a taken name, and ProFTPD's is one step.
                by_posix_rename = False
            else:
                _require_free(seen)
        if by_posix_rename:
            reply = yield from self._ask(channel, packets.EXTENDED, _POSIX_RENAME + old + new, move)
        else:
            reply = yield from self._ask(channel, packets.RENAME, old + new, move)
        if reply.ok:
            return
        error = yield from _diagnose(channel, reply, old, new)
        if reply.code is None or not self._drained or server.renames_atomically:
            raise error
        if isinstance(error, NotFoundError) or (isinstance(error, AlreadyExistsError) and not looks_first):
            raise error
        # The server may have shown a copy, for a consumer to take, and then failed to remove the original.
        raise TransientError(str(reply.error()))

    def replace(self, channel: Channel, move: tuple[str, str]) -> Job[None]:
        if not self._server.posix_rename:
            raise PermanentError("the server cannot replace a file in one step")
        request = _POSIX_RENAME + b"".join(map(packets.path, move))
        (yield from self._ask(channel, packets.EXTENDED, request, move)).check()

    def _ask(self, channel: Channel, kind: int, request: bytes, move: tuple[str, str]) -> Job[Reply]:
        reply = channel.ask(kind, request)
        for path in move:
            self._sync.queued(path, channel)
        yield reply
        if kind == packets.EXTENDED and reply.code == packets.UNSUPPORTED:
            if self._server.posix_rename:
                self._server.fall_back("it refuses the posix-rename that it offers", posix_rename=False)
            # Transient, so that the core connects again and reads the abilities anew.
            raise TransientError("the server refuses the posix-rename that it offers", refused=True)
        return reply


def _require_free(seen: Reply) -> None:
    if seen.kind == packets.ATTRS:
        raise AlreadyExistsError("the name is taken")
    if not seen.absent:
        error = seen.error()
        raise TransientError(str(error), refused=True) if isinstance(error, TransientError) else error


def _diagnose(channel: Channel, reply: Reply, old: bytes, new: bytes) -> Job[StorageError]:
    """Version 3 says only "failure" for a taken name, so see which of the two names exist."""
    error = reply.error()
    if reply.code is None or isinstance(error, AlreadyExistsError):
        return error
    source, destination = channel.ask(packets.LSTAT, old), channel.ask(packets.LSTAT, new)
    yield source
    yield destination
    if source.kind != packets.ATTRS:
        return error
    if destination.kind == packets.ATTRS:
        return AlreadyExistsError("the name is taken")
    if isinstance(error, NotFoundError):
        # To the core, "not found" would mean that the staged copy is gone.
        return PermanentError("the folder of the new name does not exist")
    if isinstance(error, TransientError):
        return TransientError(str(error), refused=destination.absent)
    return error
