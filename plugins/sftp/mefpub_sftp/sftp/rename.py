"""The jobs that rename a file, and the sync of its folder that makes a new name durable."""

from collections.abc import Callable, Iterable

from mefpub.backend import AlreadyExistsError, NotFoundError, PermanentError, StorageError, TransientError
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import Job, Reply
from mefpub_sftp.sftp.scheduler import Session
from mefpub_sftp.sftp.server import Server
from mefpub_sftp.sftp.transfers import SYNC

_POSIX_RENAME = packets.string(packets.POSIX_RENAME)


def rename(
    channel: Channel,
    server: Server,
    source: str,
    destination: str,
    drained: bool,
    sent: Callable[[str], None],
) -> Job[None]:
    """Give a file or folder a free name, with one attempt."""
    old, new = packets.path(source), packets.path(destination)
    by_posix_rename = drained and server.posix_rename
    # posix-rename overwrites, and so does the plain rename of some servers, against the protocol.
    if looks_first := by_posix_rename or not server.is_openssh:
        yield from _require_free(channel, new)
    if by_posix_rename:
        reply = channel.ask(packets.EXTENDED, _POSIX_RENAME + old + new)
    else:
        reply = channel.ask(packets.RENAME, old + new)
    sent(destination)
    yield reply
    if by_posix_rename:
        _require_support(server, reply)
    if reply.ok:
        return
    error = yield from _diagnose(channel, reply, old, new)
    if reply.code is None or not drained or server.renames_atomically:
        raise error
    if isinstance(error, NotFoundError) or (isinstance(error, AlreadyExistsError) and not looks_first):
        raise error
    # The server may have shown a copy, which a consumer may have taken, and failed to remove the original.
    raise TransientError(str(reply.error()))


def replace(
    channel: Channel, server: Server, source: str, destination: str, sent: Callable[[str], None]
) -> Job[None]:
    if not server.posix_rename:
        raise PermanentError("the server cannot replace a file in one step")
    paths = packets.path(source) + packets.path(destination)
    reply = channel.ask(packets.EXTENDED, _POSIX_RENAME + paths)
    sent(destination)
    yield reply
    _require_support(server, reply)
    reply.check()


def _require_free(channel: Channel, name: bytes) -> Job[None]:
    yield (seen := channel.ask(packets.LSTAT, name))
    if seen.kind == packets.ATTRS:
        raise AlreadyExistsError("the name is taken")
    if not seen.absent:
        error = seen.error()
        raise TransientError(str(error), refused=True) if isinstance(error, TransientError) else error


def _require_support(server: Server, reply: Reply) -> None:
    if reply.code == packets.UNSUPPORTED:
        if server.posix_rename:
            server.step_down("it refuses the posix-rename that it offers", posix_rename=False)
        # Transient, so that the core connects again and reads the abilities anew.
        raise TransientError("the server refuses the posix-rename that it offers", refused=True)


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


class FolderSync:
    """Syncs the folders in which a batch changes names, as far as the server lets it.

    On OpenSSH the target's own folder is held open, and its sync follows the batch's last request
    without a round trip of its own.
    """

    def __init__(
        self, session: Session, server: Server, held: dict[str, Reply], paths: Iterable[str], *also: str
    ) -> None:
        self._session = session
        self._held = held
        self._waiting = set(paths)
        changed = (*self._waiting, *also) if server.fsync else ()
        self._folders = {path.rpartition("/")[0] or ("/" if path[:1] == "/" else ".") for path in changed}
        self._replies: list[Reply] = []

    def sent(self, path: str) -> None:
        self._waiting.discard(path)
        if not self._waiting:
            self._sync_held()

    def finish(self) -> TransientError | None:
        """The error for every change, if the connection ended before they were known to be durable."""
        session = self._session
        self._sync_held()
        for folder in self._folders:
            request = packets.path(folder) + packets.FOR_READING
            opened = session.wait(self._held.get(folder) or session.main.ask(packets.OPEN, request))
            self._replies.append(opened)
            if opened.kind == packets.HANDLE:
                self._replies.append(session.main.ask(packets.EXTENDED, SYNC + opened.body))
                if folder not in self._held:
                    self._replies.append(session.main.close_file(opened.body))
        for reply in self._replies:
            if session.wait(reply).lost:
                return TransientError(str(reply.error()))
        return None

    def _sync_held(self) -> None:
        for folder, opened in self._held.items():
            if folder in self._folders and opened.kind == packets.HANDLE:
                self._folders.remove(folder)
                self._replies.append(self._session.main.ask(packets.EXTENDED, SYNC + opened.body))
