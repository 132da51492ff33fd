"""Makes new names durable, by syncing the folders that contain them."""

import posixpath
from collections.abc import Iterable, Mapping

from mefpub.backend import StorageError, TransientError
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import Answer, Reply
from mefpub_sftp.sftp.scheduler import Scheduler
from mefpub_sftp.sftp.server import Server


class FolderSync:
    """For one batch of changed paths. A folder in `kept_open` is synced without a round trip of its own."""

    def __init__(
        self, scheduler: Scheduler, server: Server, kept_open: Mapping[str, Reply], paths: Iterable[str]
    ) -> None:
        self._scheduler = scheduler
        self._kept_open = kept_open
        self._waiting = set(paths)
        self._folders = {posixpath.dirname(path) or "." for path in self._waiting if server.fsync}
        self._synced: dict[str, Reply] = {}

    def expect(self, path: str) -> None:
        """The path is about to be changed, perhaps again, so no earlier sync counts."""
        self._waiting.add(path)
        self._synced.clear()

    def queued(self, path: str, channel: Channel) -> None:
        """The change is queued there. Only on the main channel is the sync sure to come after it."""
        if channel is self._scheduler.main:
            self._waiting.discard(path)
            if not self._waiting:
                self._sync_open_folders()

    def finish(self) -> None:
        """Raise if the connection ended first. A server that refuses to sync a folder is not an error."""
        scheduler, main = self._scheduler, self._scheduler.main
        self._sync_open_folders()
        replies = list(self._synced.values())
        for folder in self._folders - self._synced.keys():
            opened = self._kept_open.get(folder) or main.ask(
                packets.OPEN, packets.path(folder) + packets.FOR_READING
            )
            replies.append(scheduler.wait(opened))
            if opened.kind == packets.HANDLE:
                replies.append(main.sync_file(opened.body))
                if folder not in self._kept_open:
                    replies.append(main.close_file(opened.body))
        for reply in replies:
            if scheduler.wait(reply).lost:
                raise TransientError(str(reply.error()))

    def confirm(self, answers: list[Answer | StorageError]) -> list[Answer | StorageError]:
        """`finish`, with its error in place of each success."""
        try:
            if not all(isinstance(answer, StorageError) for answer in answers):
                self.finish()
        except TransientError as error:
            # The sync may not have been sent, but what it was to confirm has happened.
            unknown = TransientError(str(error))
            return [answer if isinstance(answer, StorageError) else unknown for answer in answers]
        return answers

    def _sync_open_folders(self) -> None:
        for folder, opened in self._kept_open.items():
            if folder in self._folders and folder not in self._synced and opened.kind == packets.HANDLE:
                self._synced[folder] = self._scheduler.main.sync_file(opened.body)
