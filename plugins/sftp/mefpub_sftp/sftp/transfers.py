"""What batches of uploads and of downloads share: each job opens a file, and servers limit their number."""

from collections.abc import Sequence
from typing import Generic

from mefpub.backend import PermanentError, StorageError
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import Answer, Job, Reply
from mefpub_sftp.sftp.scheduler import BUDGET, Batch, Scheduler
from mefpub_sftp.sftp.server import Server

WINDOW = 2 << 20
"""The bytes of one file in flight. More would only wait for OpenSSH's window, which is this large."""


class Transfers(Generic[Answer]):
    def __init__(self, scheduler: Scheduler, server: Server) -> None:
        self.scheduler = scheduler
        self.server = server
        self._opened = 0
        self._refused: set[str] = set()

    def transfer(self, channel: Channel, path: str) -> Job[Answer]:
        raise NotImplementedError

    def weight(self, path: str) -> int:
        return BUDGET // self.server.files_per_channel

    def batch(self, paths: Sequence[str], at_once: int | None = None) -> Batch:
        at_once = min(at_once or self.server.open_files or len(paths), len(paths))
        return Batch(
            self.transfer, paths, [self.weight(path) for path in paths], at_once, self.server.channels
        )

    def complete(self, batch: Batch) -> dict[str, Answer | StorageError]:
        """Files that were refused while others were open go again, fewer at a time."""
        answers = dict(zip(batch.items, self.scheduler.complete(batch), strict=True))
        while self._refused and self._opened and batch.at_once > 1:
            at_once = max(min(batch.at_once // 4, self._opened), 1)
            batch = self.batch([path for path in batch.items if path in self._refused], at_once)
            self._opened, self._refused = 0, set()
            answers.update(zip(batch.items, self.scheduler.complete(batch), strict=True))
            if self._opened:
                self.server.fall_back("it refuses to open more files at once", open_files=at_once)
        return answers

    def handle(self, path: str, opened: Reply, guess: bytes | None = None) -> bytes:
        """The handle in the reply to an opening, as a request spells it."""
        if opened.kind != packets.HANDLE:
            if not (opened.lost or opened.absent):
                self._refused.add(path)
            raise opened.error()
        self._opened += 1
        if guess and guess != opened.body and self.server.reuses_handles:
            self.server.fall_back("it does not give a closed handle out again", reuse_handles=False)
        return opened.body


def look_up(channel: Channel, path: str) -> Job[packets.Attributes]:
    yield (reply := channel.ask(packets.STAT, packets.path(path)))
    attributes, _ = packets.read_attributes(reply.expect(packets.ATTRS))
    if not attributes.is_complete:
        raise PermanentError("the server does not tell a file's size and mtime")
    return attributes
