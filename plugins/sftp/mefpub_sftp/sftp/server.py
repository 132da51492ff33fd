"""What a server offers, narrowed by the options and by what it has turned out not to take."""

import logging
import re
import struct
import time
from dataclasses import replace
from typing import Any, Literal

from mefpub_sftp.options import SftpOptions
from mefpub_sftp.sftp import packets

log = logging.getLogger(__name__)

# The protocol obliges every server to take this much data in one request.
_SAFE_SIZE = 32 * 1024
_LARGEST_SIZE = 255 * 1024
# As many requests as OpenSSH's own client has in flight, so any server has met them.
_MODEST_NUMBER = 64
# Well below the usual limit of 1,024 descriptors.
_FILES_PER_CHANNEL = 512
# These belong to later versions of the protocol, which OpenSSH does not speak.
_NOT_OPENSSH = frozenset((b"versions", b"vendor-id", b"supported", b"supported2", b"newline"))
_FILE_SYSTEM_ID = slice(64, 72)
# A fallback outlives the connection, since the core reconnects after a failure. It expires because its
# cause may have been a passing one.
_FALLBACK_SECONDS = 3600
_fallbacks: dict[str, tuple[float, dict[str, Any]]] = {}


def is_openssh_banner(banner: str) -> bool:
    """The Windows port, "OpenSSH_for_Windows", renames differently and does not count."""
    return re.match(r"SSH-[0-9.]+-OpenSSH_[0-9]", banner) is not None


def is_proftpd_banner(banner: str) -> bool:
    return re.match(r"SSH-[0-9.]+-mod_sftp\b", banner) is not None


class Server:
    def __init__(self, url: str, banner: str, extensions: frozenset[bytes], options: SftpOptions) -> None:
        # sshd can run any program as its SFTP subsystem. The others lack this extension, or offer more.
        is_sftp_server = b"fstatvfs@openssh.com" in extensions and not extensions & _NOT_OPENSSH
        self.is_openssh = is_openssh_banner(banner) and is_sftp_server
        """It works through a channel's requests in order, and its plain rename never overwrites."""
        self.calls_rename = self.is_openssh or is_proftpd_banner(banner)
        """Its posix-rename is the system call. A gateway's may be a copy and a removal."""
        self._is_on_disk = False
        self.denies_looks = False
        """It would not describe the target's folder, as a drop box may not."""
        self.sets_modes: Literal["by change", "at creation"] | None = None
        """How a direct upload was seen to get its mode."""
        self._url = url
        self._extensions = extensions
        self._read_size = self._write_size = _SAFE_SIZE
        self.files_per_channel = _FILES_PER_CHANNEL
        self.options = replace(options, **self._recent_fallbacks())

    def take_limits(self, reply: packets.Reply) -> None:
        """Adopt the answer to `limits@openssh.com`, in which 0 means "not stated"."""
        if reply.kind == packets.EXTENDED_REPLY and len(reply.body) >= 32:
            packet, read, write, handles = struct.unpack_from(">4Q", reply.body)
            room = min(max(packet - 1024, 512), _LARGEST_SIZE) if packet else _LARGEST_SIZE
            self._read_size = min(read or _SAFE_SIZE, room)
            self._write_size = min(write or _SAFE_SIZE, room)
            self.files_per_channel = min(
                max(handles - 2, 1) if handles else _FILES_PER_CHANNEL, _FILES_PER_CHANNEL
            )

    def take_file_system(self, reply: packets.Reply) -> None:
        """Adopt the answer to `statvfs@openssh.com`. A disk has an id, and a FUSE mount's is 0."""
        self._is_on_disk = reply.kind == packets.EXTENDED_REPLY and any(reply.body[_FILE_SYSTEM_ID])

    def fall_back(self, reason: str, **options: Any) -> None:
        """Go on as if these options were set."""
        settings = ", ".join(f"{name} = {str(value).lower()}" for name, value in options.items())
        log.info("%s: going on with %s, since %s", self._url, settings, reason)
        _fallbacks[self._url] = time.monotonic() + _FALLBACK_SECONDS, self._recent_fallbacks() | options
        self.options = replace(self.options, **options)

    def _recent_fallbacks(self) -> dict[str, Any]:
        until, options = _fallbacks.get(self._url, (0.0, {}))
        return options if time.monotonic() < until else {}

    @property
    def channels(self) -> int:
        if self.options.system_ssh:
            return 1
        return min(self.options.channels, self.open_files or self.options.channels)

    @property
    def open_files(self) -> int | None:
        """The limit for the whole connection. Without the pipeline, each also keeps a local file open."""
        return self.options.open_files or (
            None if self.is_openssh and self.options.pipeline else _MODEST_NUMBER
        )

    @property
    def requests(self) -> int | None:
        """How many look-ups, renames or removals may be under way."""
        if not self.options.pipeline:
            return 1
        return None if self.is_openssh else _MODEST_NUMBER

    @property
    def reuses_handles(self) -> bool:
        """Whether a file gets the handle that was closed last, so that requests can follow its opening."""
        options = self.options
        return self.is_openssh and options.reuse_handles and options.pipeline and not options.open_files

    @property
    def write_size(self) -> int:
        return min(self.options.write_size or _LARGEST_SIZE, self._write_size)

    @property
    def read_size(self) -> int:
        return min(self.options.write_size or _LARGEST_SIZE, self._read_size)

    @property
    def fsync(self) -> bool:
        return self.options.fsync and packets.FSYNC in self._extensions

    @property
    def statvfs(self) -> bool:
        return packets.STATVFS in self._extensions

    @property
    def posix_rename(self) -> bool:
        return self.options.posix_rename and packets.POSIX_RENAME in self._extensions

    @property
    def commits_by_posix_rename(self) -> bool:
        """On a drained target. It overwrites, so it needs a look first, or a plain rename that is as good."""
        return self.posix_rename and not (self.is_openssh and self.denies_looks)

    @property
    def renames_atomically(self) -> bool:
        """Whether posix-rename is known to be one step in the target's folder."""
        return self.commits_by_posix_rename and self.calls_rename and self._is_on_disk
