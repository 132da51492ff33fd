"""Batch operations on the paths of one SFTP server."""

import io
import posixpath
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO

from mefpub.backend import (
    Location,
    NotFoundError,
    PermanentError,
    Space,
    StorageError,
    TransientError,
    Upload,
)
from mefpub_sftp.options import SftpOptions
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.direct import DirectUploads
from mefpub_sftp.sftp.download import Downloads, FileReader
from mefpub_sftp.sftp.folder_sync import FolderSync
from mefpub_sftp.sftp.folders import make_folder
from mefpub_sftp.sftp.packets import Answer, Attributes, Job, Reply
from mefpub_sftp.sftp.rename import Renames
from mefpub_sftp.sftp.scheduler import BUDGET, Batch, Scheduler
from mefpub_sftp.sftp.server import Server, is_openssh_banner, is_proftpd_banner
from mefpub_sftp.sftp.transfers import look_up
from mefpub_sftp.sftp.upload import FileWriter, Uploads

if TYPE_CHECKING:
    from mefpub_sftp.ssh.connection import Connection
    from mefpub_sftp.ssh.system import SystemSsh

_REQUESTS_AT_ONCE = 2048
_READS_PER_CHANNEL = 512
_READ_CHANNELS = 4
_PAGES_AHEAD = 256


class Client:
    def __init__(
        self, connection: "Connection | SystemSsh", location: Location, options: SftpOptions, root: str
    ) -> None:
        """Start SFTP, and see that the folder `root` exists."""
        banner, name = connection.banner, packets.path(root)
        with connection.phase("the start of SFTP"):
            main = Channel(connection.open_sftp())
            seen, mount = main.ask(packets.STAT, name), None
            # Only these two servers' rename depends on nothing but the file system.
            if location.drained and (is_openssh_banner(banner) or is_proftpd_banner(banner)):
                mount = main.ask(packets.EXTENDED, packets.string(packets.STATVFS) + name)
            if is_openssh_banner(banner):
                main.send_queued_with_init()
            extensions = main.read_version()
        self.server = server = Server(location.url, banner, extensions, options)
        self._scheduler = Scheduler(connection, main, server)
        self._large: set[str] = set()
        """The last files that one read did not cover, such as a long report."""
        # Nothing waits for the next two requests: their replies come with those of the first operation.
        self._limits = None
        if packets.LIMITS in extensions:
            self._limits = main.ask(packets.EXTENDED, packets.string(packets.LIMITS))
        self._kept_open = {}
        if server.is_openssh and server.fsync and not server.options.open_files:
            self._kept_open[root] = main.ask(packets.OPEN, name + packets.FOR_READING)
        self._main, self._asks_mount = main, mount is not None
        self._folders = {root: (seen, mount)}
        self.change_folder(root)

    def change_folder(self, root: str) -> None:
        """See that `root` exists, and take on what the server says of it. It is asked once a folder."""
        if root not in self._folders:
            name, ask = packets.path(root), self._main.ask
            mount = (
                ask(packets.EXTENDED, packets.string(packets.STATVFS) + name) if self._asks_mount else None
            )
            self._folders[root] = ask(packets.STAT, name), mount
        seen, mount = self._folders.pop(root)
        _require_folder(self._scheduler.wait(seen), root)
        self.server.denies_looks = seen.code == packets.PERMISSION_DENIED
        if mount is not None:
            if self._scheduler.wait(mount).lost:
                raise mount.error()
            self.server.take_file_system(mount)
        self._folders[root] = seen, mount

    def close(self) -> None:
        self._scheduler.close()

    def scan(self, folder: str, prefixes: tuple[str, ...] = ("",)) -> Iterator[tuple[str, Attributes]]:
        """Each name in a folder, with links followed."""
        unclear = []
        try:
            for page in self._pages(folder):
                for entry in packets.read_names(page, prefixes):
                    if entry[1].is_complete:
                        yield entry
                    else:
                        unclear.append(entry[0])
        except struct.error:
            raise TransientError(packets.MALFORMED) from None
        answers = self.stat([posixpath.join(folder, name) for name in unclear])
        for name, answer in zip(unclear, answers, strict=True):
            if isinstance(answer, Attributes):
                yield name, answer
            elif not isinstance(answer, NotFoundError):
                raise answer

    def space(self, path: str) -> Space | None:
        if not self.server.statvfs:
            return None
        reply = self._call(packets.EXTENDED, packets.string(packets.STATVFS) + packets.path(path))
        if reply.lost:
            raise reply.error()
        if reply.kind != packets.EXTENDED_REPLY or len(reply.body) < 64:
            return None
        return Space.from_statvfs(struct.unpack_from(">8Q", reply.body))

    def stat(self, paths: Sequence[str]) -> list[Attributes | StorageError]:
        return self._run_each(look_up, paths)

    def read(self, paths: Sequence[str], limit: int) -> list[bytes | StorageError]:
        self._scheduler.add_channels(min(1 + len(paths) // _READS_PER_CHANNEL, _READ_CHANNELS))
        self._take_limits()
        downloads, size = Downloads(self._scheduler, self.server, limit, self._large), self.server.read_size
        answers = downloads.complete(downloads.batch(paths))
        large = {path for path, data in answers.items() if isinstance(data, bytes) and len(data) >= size}
        self._large = large or self._large
        return [answers[path] for path in paths]

    def open(self, path: str) -> BinaryIO:
        self._take_limits()
        return io.BufferedReader(FileReader(self._scheduler, self.server, path), 1 << 16)

    def create(self, path: str) -> BinaryIO:
        self._take_limits()
        return io.BufferedWriter(FileWriter(self._scheduler, self.server, path, self._sync([path])), 1 << 20)

    def upload(self, files: Mapping[str, Upload], location: Location) -> Uploads:
        """Start to put each file at its path, durable and verified."""
        self._take_limits()
        return Uploads(self._scheduler, self.server, files, self._sync(files), location)

    def write_directly(self, files: Mapping[str, Upload], mode: int | None) -> list[StorageError | None]:
        """Create each file at its path, where a consumer may take it at the close."""
        self._take_limits()
        return self._sync(files).confirm(DirectUploads(self._scheduler, self.server, files, mode).run())

    def rename(self, moves: Sequence[tuple[str, str]], drained: bool = False) -> list[StorageError | None]:
        """Give each file its new name, which must be free."""
        sync = self._sync(chain(*moves))
        return sync.confirm(self._run_each(Renames(self.server, sync, drained).rename, moves))

    def move(self, source: str, destination: str) -> None:
        if error := self.rename([(source, destination)])[0]:
            raise error

    def replace(self, source: str, destination: str) -> None:
        renames = Renames(self.server, sync := self._sync([destination]), drained=False)
        self._scheduler.run(renames.replace(self._scheduler.main, (source, destination)))
        sync.finish()

    def remove(self, paths: Sequence[str]) -> list[StorageError | None]:
        return self._run_each(_remove, paths)

    def make_folders(self, paths: Sequence[str], mode: int | None = None) -> None:
        """Make each folder in turn. One that exists is success."""
        scheduler = self._scheduler
        self._sync(
            [path for path in paths if scheduler.run(make_folder(scheduler.main, path, mode))]
        ).finish()

    def remove_folder(self, path: str) -> None:
        reply = self._call(packets.RMDIR, packets.path(path))
        if reply.code == packets.FAILURE and any(True for _ in self.scan(path)):
            raise PermanentError("the folder is not empty")
        reply.check()

    def _call(self, kind: int, payload: bytes) -> Reply:
        return self._scheduler.wait(self._scheduler.main.ask(kind, payload))

    def _run_each(
        self, job: Callable[[Channel, Any], Job[Answer]], items: Sequence[Any]
    ) -> list[Answer | StorageError]:
        """Run jobs that open no file, on the main channel."""
        weights = [BUDGET // _REQUESTS_AT_ONCE] * len(items)
        return self._scheduler.complete(Batch(job, items, weights, self.server.requests or len(items)))

    def _sync(self, paths: Iterable[str]) -> FolderSync:
        return FolderSync(self._scheduler, self.server, self._kept_open, paths)

    def _take_limits(self) -> None:
        if self._limits is not None and (self._limits.kind or not self.server.is_openssh):
            self.server.take_limits(self._scheduler.wait(self._limits))
            self._limits = None

    def _pages(self, folder: str) -> Iterator[bytes]:
        scheduler, main = self._scheduler, self._scheduler.main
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
                    scheduler.flush()
                reply = scheduler.wait(replies.popleft())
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
