"""Batch operations on the paths of one SFTP server."""

import io
import posixpath
import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO, Self, TypeVar

from mefpub.backend import (
    AlreadyExistsError,
    Location,
    NotFoundError,
    PermanentError,
    StorageError,
    TransientError,
    Upload,
)
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.sftp import packets, rename as renames, transfers
from mefpub_sftp.sftp.batch import BUDGET, MALFORMED, Batch
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import Answer, Attributes, Job, Reply
from mefpub_sftp.sftp.rename import FolderSync
from mefpub_sftp.sftp.scheduler import Session
from mefpub_sftp.sftp.server import Server, is_openssh_banner, is_proftpd_banner
from mefpub_sftp.sftp.transfers import Openings
from mefpub_sftp.ssh.connection import Link

Item = TypeVar("Item")

# Jobs on one channel at once. Open files stay well below the usual limit of 1,024 descriptors.
_REQUESTS = 2048
_OPEN_FILES = 512
# A further channel costs three round trips and a process on the server. This much work pays for one.
_WRITES_PER_CHANNEL = 48
_BYTES_PER_CHANNEL = 4 << 20
_READS_PER_CHANNEL = 512
_READ_CHANNELS = 4
# Up to this many share one budget for writing. With a full window on each, sshd needs twice the CPU.
_SHARING_CHANNELS = 4
_BULK = 8
# This much holds up no other request on the main channel for long.
_AT_ONCE_BYTES = 1 << 20
_PAGES_AHEAD = 256
_SMALL_WRITE = 16 * 1024


class Client:
    def __init__(self, link: Link, main: Channel, server: Server, root: str, offers_limits: bool) -> None:
        self.server = server
        self._session = Session(link, main, server)
        # Nothing waits for these two: their replies come with those of the first operation.
        self._limits = main.ask(packets.EXTENDED, packets.string(packets.LIMITS)) if offers_limits else None
        self._reads_large_files = False
        """The last bulk read met many files that one request does not hold, and so began them twice."""
        self._large: list[str] = []
        """The last such files in any other read, such as a long report."""
        self._held: dict[str, Reply] = {}
        if server.is_openssh and server.fsync and not server.options.open_files:
            self._held[root] = main.ask(packets.OPEN, packets.path(root) + packets.FOR_READING)

    @classmethod
    def connect(cls, location: Location, options: SftpOptions, root: str) -> Self:
        """Log in, and see that the folder `root` exists."""
        link = Link.connect(location, options)
        try:
            with link.phase("the start of SFTP"):
                main = Channel(link.open_sftp())
                seen = main.ask(packets.STAT, packets.path(root))
                mount = _ask_for_file_system(main, link.banner, root) if location.drained else None
                extensions = main.greet(eager=is_openssh_banner(link.banner))
            server = Server(location.url, link.banner, extensions, options)
            client = cls(link, main, server, root, packets.LIMITS in extensions)
            _require_folder(client._session.wait(seen), root)
            if mount is not None:
                if client._session.wait(mount).lost:
                    raise mount.error()
                server.take_file_system(mount)
        except BaseException:
            link.close()
            raise
        return client

    def close(self) -> None:
        self._session.close()

    def scan(
        self, folder: str, prefixes: tuple[str, ...] = ("",), brief: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, Attributes]]:
        """Each name in a folder, with links followed."""
        unclear = []
        try:
            for page in self._pages(folder):
                for entry in packets.read_names(page, prefixes, brief):
                    if entry[1] is packets.SOME_FILE or entry[1].is_complete:
                        yield entry
                    else:
                        unclear.append(entry[0])
        except struct.error:
            raise TransientError(MALFORMED) from None
        answers = self.stat([posixpath.join(folder, name) for name in unclear])
        for name, answer in zip(unclear, answers, strict=True):
            if isinstance(answer, Attributes):
                yield name, answer
            elif not isinstance(answer, NotFoundError):
                raise answer

    def stat(self, paths: Sequence[str]) -> list[Attributes | StorageError]:
        return self._ask_each(paths, transfers.look)

    def read(self, paths: Sequence[str], limit: int) -> list[bytes | StorageError]:
        self._session.widen(min(1 + len(paths) // _READS_PER_CHANNEL, _READ_CHANNELS))
        server, is_bulk = self.server, len(paths) >= _BULK

        def start(channel: Channel, openings: Openings, path: str) -> Job[bytes]:
            likely_small = not (self._reads_large_files if is_bulk else path in self._large)
            return transfers.download(channel, server, openings, path, limit, likely_small)

        answers = self._open_each(paths, start, lambda path: 0)()
        large = [
            path
            for path, data in zip(paths, answers, strict=True)
            if isinstance(data, bytes) and len(data) >= server.read_size
        ]
        if is_bulk:
            self._reads_large_files = len(large) * _BULK > len(paths)
        elif large:
            self._large = large
        return answers

    def open(self, path: str) -> BinaryIO:
        self._take_limits()
        return io.BufferedReader(transfers.RemoteFile(self._session, self.server, path), 1 << 16)

    def write(self, files: Sequence[tuple[str, Upload]]) -> list[Attributes | StorageError]:
        """Put each upload at its path, durable and verified."""
        return self.begin_write(files)()

    def begin_write(
        self, files: Sequence[tuple[str, Upload]]
    ) -> Callable[[], list[Attributes | StorageError]]:
        """Let `write` go on beside other operations. The function that is returned waits for its end."""
        session, uploads = self._session, dict(files)
        paths = [path for path, _ in files]
        total = sum(upload.size for upload in uploads.values())
        worth = 1 + max(len(paths) // _WRITES_PER_CHANNEL, total // _BYTES_PER_CHANNEL)
        session.widen(channels := min(worth, len(paths)))
        sync, started = self._folder_sync(paths), 0

        def start(channel: Channel, openings: Openings, path: str) -> Job[Attributes]:
            nonlocal started
            started += 1
            # The folder is synced on the main channel, and must not be before another has made its file.
            is_ordered = channel is session.main
            sent = sync.sent if is_ordered else lambda path: None
            attributes = yield from transfers.upload(
                channel, self.server, openings, path, uploads[path], sent
            )
            sync.sent(path)
            return attributes

        def weigh(path: str) -> int:
            return min(uploads[path].size, transfers.WINDOW) * min(session.width, _SHARING_CHANNELS)

        is_lone = len(files) == 1 and isinstance(files[0][1].source, bytes)
        is_small = channels == 1 and total <= _AT_ONCE_BYTES and len(paths) < self._most_open
        first = self._open_each(paths, start, weigh, now=is_lone or is_small)

        def finish() -> list[Attributes | StorageError]:
            answers = dict(zip(paths, first(), strict=True))
            spoilt = [
                path
                for path, answer in answers.items()
                if isinstance(answer, transfers.WriteError | transfers.SizeError)
                and uploads[path].size > _SMALL_WRITE
            ]
            if spoilt and not self.server.is_openssh:
                answers.update(self._send_gently(spoilt, lambda some: self._open_each(some, start, weigh)()))
            # A file that went twice may have been made after the folder's sync.
            last_sync = self._folder_sync(paths) if started > len(paths) else sync
            return _unless_lost([answers[path] for path in paths], last_sync)

        return finish

    def rename(self, moves: Sequence[tuple[str, str]], *, drained: bool) -> list[StorageError | None]:
        """Give each file its new name, which must be free. With `drained`, in one step if possible."""
        sync = self._folder_sync([new for _, new in moves], *(old for old, _ in moves))
        claimed: set[str] = set()

        def start(channel: Channel, move: tuple[str, str]) -> Job[None]:
            # Two looks at one name would both find it free.
            if move[1] in claimed:
                raise AlreadyExistsError("the name is taken")
            claimed.add(move[1])
            yield from renames.rename(channel, self.server, *move, drained, sync.sent)

        return _unless_lost(self._ask_each(moves, start), sync)

    def move(self, source: str, destination: str) -> None:
        if error := self.rename([(source, destination)], drained=False)[0]:
            raise error

    def replace(self, source: str, destination: str) -> None:
        sync = self._folder_sync([destination])
        self._session.finish(renames.replace(self._session.main, self.server, source, destination, sync.sent))
        if error := sync.finish():
            raise error

    def remove(self, paths: Sequence[str]) -> list[StorageError | None]:
        return self._ask_each(paths, _remove)

    def make_folders(self, paths: Sequence[str]) -> None:
        """Make each folder in turn. One that exists is success."""
        made = []
        for path in paths:
            reply = self._call(packets.MKDIR, packets.path(path) + packets.NO_ATTRIBUTES)
            if reply.ok:
                made.append(path)
            elif not isinstance(found := self.stat([path])[0], Attributes):
                raise reply.error()
            elif not found.is_folder:
                raise AlreadyExistsError("a file has that name")
        if error := self._folder_sync(made).finish():
            raise error

    def remove_folder(self, path: str) -> None:
        reply = self._call(packets.RMDIR, packets.path(path))
        if reply.code == packets.FAILURE and any(True for _ in self.scan(path)):
            raise PermanentError("the folder is not empty")
        reply.check()

    def _call(self, kind: int, payload: bytes) -> Reply:
        return self._session.wait(self._session.main.ask(kind, payload))

    def _folder_sync(self, paths: Sequence[str], *also: str) -> FolderSync:
        return FolderSync(self._session, self.server, self._held, paths, *also)

    @property
    def _most_open(self) -> int:
        return min(max((self.server.handles or _OPEN_FILES) - 2, 1), _OPEN_FILES)

    def _take_limits(self) -> None:
        if self._limits is not None and (self._limits.kind or not self.server.is_openssh):
            self.server.take_limits(self._session.wait(self._limits))
            self._limits = None

    def _pages(self, folder: str) -> Iterator[bytes]:
        session, main = self._session, self._session.main
        handle = self._call(packets.OPENDIR, packets.path(folder)).expect(packets.HANDLE)
        most = _PAGES_AHEAD if self.server.options.pipeline else 1
        ahead = min(4, most)
        replies: deque[Reply] = deque()
        ended = False
        try:
            while replies or not ended:
                # Topped up by halves, so that requests share packets.
                if not ended and len(replies) <= ahead // 2:
                    replies.extend(main.ask(packets.READDIR, handle) for _ in range(ahead - len(replies)))
                    session.flush()
                reply = session.wait(replies.popleft())
                if reply.kind == packets.NAME:
                    ahead = min(ahead + 4 * (len(reply.body) > 4096), most)
                    yield reply.body
                elif reply.code == packets.EOF:
                    ended = True
                    if self.server.is_openssh:
                        break
                elif reply.lost or not ended:
                    raise reply.error()
        finally:
            # Unless it ended, the collector may run this, in the middle of other requests.
            main.close_file(handle) if ended else main.ask(packets.CLOSE, handle)

    def _ask_each(
        self, items: Sequence[Item], start: Callable[[Channel, Item], Job[Answer]]
    ) -> list[Answer | StorageError]:
        """Run jobs that open no file."""
        batch = Batch(items, start, lambda _: BUDGET // _REQUESTS, at_once=self.server.requests)
        return self._session.complete(batch)

    def _open_each(
        self,
        paths: Sequence[str],
        start: Callable[[Channel, Openings, str], Job[Answer]],
        size: Callable[[str], int],
        *,
        now: bool = False,
    ) -> Callable[[], list[Answer | StorageError]]:
        """Begin jobs that open a file each, and give the function that waits for their answers.

        Those refused while others were open go again, fewer at a time.
        """
        self._take_limits()
        least = BUDGET // self._most_open

        def begin(some: Sequence[str], at_once: int) -> tuple[Batch, Openings]:
            openings = Openings()
            batch = Batch(
                some,
                lambda channel, path: start(channel, openings, path),
                lambda path: least + size(path),
                at_once=at_once,
                spread=True,
            )
            self._session.begin(batch, now=now)
            return batch, openings

        most = min(self.server.open_files or len(paths), len(paths))
        first = begin(paths, most)

        def finish() -> list[Answer | StorageError]:
            (batch, openings), at_once = first, most
            answers = self._session.complete(batch)
            while openings.refused and openings.granted and at_once > 1:
                places = [place for place, path in enumerate(paths) if path in openings.refused]
                at_once = max(min(at_once // 4, openings.granted), 1)
                batch, openings = begin([paths[place] for place in places], at_once)
                for place, answer in zip(places, self._session.complete(batch), strict=True):
                    answers[place] = answer
                if openings.granted:
                    self.server.step_down("it refuses to open more files at once", open_files=at_once)
            return answers

        return finish

    def _send_gently(
        self, paths: list[str], send: Callable[[Sequence[str]], list[Attributes | StorageError]]
    ) -> dict[str, Attributes | StorageError]:
        """Try one failed file in small writes, one at a time. If that mends it, go on that way."""
        usual = self.server.options
        size = min(_SMALL_WRITE, self.server.write_size)
        self.server.options = replace(usual, pipeline=False, write_size=size)
        answers = send(paths[:1])
        if isinstance(answers[0], StorageError):
            self.server.options = usual
            return {}
        self.server.step_down("it fails on large or overlapping writes", pipeline=False, write_size=size)
        return dict(zip(paths, answers + send(paths[1:]), strict=True))


def _ask_for_file_system(main: Channel, banner: str, root: str) -> Reply | None:
    """Only of servers whose rename depends on nothing else. It travels with the first request."""
    if is_openssh_banner(banner) or is_proftpd_banner(banner):
        return main.ask(packets.EXTENDED, packets.string(packets.STATVFS) + packets.path(root))
    return None


def _require_folder(seen: Reply, root: str) -> None:
    # A drop box may refuse to describe its folder, and take files all the same.
    if seen.absent or seen.lost:
        raise seen.error()
    if seen.kind == packets.ATTRS:
        attributes, _ = packets.read_attributes(seen.body)
        if attributes.mode >= 0o10000 and not attributes.is_folder:
            raise PermanentError(f"{root} is not a directory")


def _remove(channel: Channel, path: str) -> Job[None]:
    yield (reply := channel.ask(packets.REMOVE, packets.path(path)))
    reply.check()


def _unless_lost(answers: list[Answer | StorageError], sync: FolderSync) -> list[Answer | StorageError]:
    if all(isinstance(answer, StorageError) for answer in answers) or not (error := sync.finish()):
        return answers
    return [answer if isinstance(answer, StorageError) else error for answer in answers]
