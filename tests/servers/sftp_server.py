"""An SSH server on paramiko, in this process, that misbehaves on request."""

import logging
import socket
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import paramiko

from servers.sftp_keys import Account
from servers.sftp_subsystem import Subsystem

logging.getLogger("servers.sftp.paramiko").setLevel(logging.CRITICAL + 1)


@dataclass
class Quirks:
    """The defaults are those of a plain, correct server. Change them before the client connects."""

    extensions: set = field(default_factory=lambda: {"posix-rename@openssh.com", "fsync@openssh.com"})
    banner: str | None = None
    handles: str = "fresh"
    """Or the closed one that is given out again: the "newest", as OpenSSH does, or the "oldest"."""
    unsupported: set = field(default_factory=set)
    """Requests that are refused, whatever was advertised."""
    limits: tuple | None = None
    """Packet size, read size, write size and open files, to be advertised."""
    rename: str = "refuses"
    """What a plain rename does to a taken name: "refuses" or "overwrites"."""
    file_system_id: int = 1
    """What statvfs gives. A FUSE mount's is 0."""
    channels: int | None = None
    hangs_up_on_extra_channel: bool = False
    open_files: int | None = None
    largest_write: int | None = None
    """The rest of a larger write is dropped without a word."""
    largest_read: int | None = None
    one_write_at_a_time: bool = False
    visible_at_close: bool = False
    collects_into: Path | None = None
    """Each file is moved there as it is closed, and its name gains a number and a space in front."""
    full_at_close: bool = False
    unknown_request_voids_upload: bool = False
    dot_files: str = "shown"
    """Or "hidden" from listings, or "forbidden"."""
    bare_listing: bool = False
    mtime_offset: int = 0
    greeting: bytes = b""
    """What a login script prints before SFTP starts."""
    stall: str | None = None
    """"banner", "login", "channel", "subsystem" or "version"."""
    logins: tuple = ("publickey",)
    """Each is a way in. "publickey+password" needs both, in that order."""


@dataclass
class Fault:
    request: str
    effect: str
    path: str
    skip: int
    times: int


class SftpServer(Account):
    """Serves this machine's paths. Writes out of order are always refused."""

    user = "mef"
    password = "open sesame"

    def __init__(self, home):
        super().__init__(home)
        self.quirks = Quirks()
        self.requests = Counter()
        """By name: "open", "write", "rename", "posix-rename", "fsync" and so on."""
        self.stray_requests = 0
        """Those for a handle that named no file."""
        self.history = []
        """Each request's name and last path."""
        self.connections = self.channels = self.largest_write = 0
        self.passwords_seen = []
        self.transports = []
        self.lock = threading.RLock()
        self.stopped = threading.Event()
        self._faults = []

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def stop(self):
        self.stopped.set()
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port)).close()
        self._thread.join()
        self._listener.close()
        self.hang_up()
        for stream in self._sockets:
            stream.close()

    def hang_up(self):
        for stream in self._sockets:
            with suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

    def fail(self, request, effect, *, path="", skip=0, times=1):
        """Spoil requests whose last path contains `path`, after letting `skip` of them pass.

        Effects: "failure", "denied", "stall", "garbage", "hang up" (before acting), "lose reply" (after),
        "failure after acting", "late" (other channels overtake it), and for a rename "link only" (both
        names stay, and the line goes dead).
        """
        self._faults.append(Fault(request, effect, path, skip, times))

    def pass_for_openssh(self, handles="newest"):
        self.quirks.banner, self.quirks.handles = "SSH-2.0-OpenSSH_9.2", handles
        self.quirks.extensions |= {"fstatvfs@openssh.com", "statvfs@openssh.com"}

    def mend(self):
        self._faults.clear()

    def effect_on(self, request, path):
        with self.lock:
            self.requests[request] += 1
            self.history.append((request, path))
            for fault in self._faults:
                if fault.request == request and fault.path in path and fault.times:
                    if fault.skip:
                        fault.skip -= 1
                        continue
                    fault.times -= 1
                    return fault.effect
        return None

    def stall_at(self, phase):
        if self.quirks.stall == phase:
            self.stopped.wait()

    def _accept(self):
        while True:
            stream, _ = self._listener.accept()
            self._sockets.append(stream)
            if self.stopped.is_set():
                return
            self.connections += 1
            if self.quirks.stall == "banner":
                continue
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport = paramiko.Transport(stream)
            transport.local_version = self.quirks.banner or transport.local_version
            transport.set_log_channel("servers.sftp.paramiko")
            transport.add_server_key(paramiko.Ed25519Key(filename=str(self.home / "host_key")))
            self.transports.append(transport)
            transport.start_server(threading.Event(), _Connection(self, stream))


class _Connection(paramiko.ServerInterface):
    def __init__(self, server, stream):
        self.server = server
        self.stream = stream
        self.open_files = 0
        self._channels = 0
        self._key_shown = False

    def hang_up(self):
        with suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)

    def get_allowed_auths(self, username):
        if self._key_shown:
            return "password"
        return ",".join(login.partition("+")[0] for login in self.server.quirks.logins)

    def check_auth_publickey(self, username, key):
        self.server.stall_at("login")
        logins = self.server.quirks.logins
        if username != self.server.user or key.get_base64() not in self.server.authorized_keys.read_text():
            return paramiko.AUTH_FAILED
        if "publickey+password" in logins:
            self._key_shown = True
            return paramiko.AUTH_PARTIALLY_SUCCESSFUL
        return paramiko.AUTH_SUCCESSFUL if "publickey" in logins else paramiko.AUTH_FAILED

    def check_auth_password(self, username, password):
        self.server.passwords_seen.append(password)
        allowed = self._key_shown or "password" in self.server.quirks.logins
        right = (username, password) == (self.server.user, self.server.password)
        return paramiko.AUTH_SUCCESSFUL if allowed and right else paramiko.AUTH_FAILED

    def check_auth_interactive(self, username, submethods):
        if "keyboard-interactive" not in self.server.quirks.logins:
            return paramiko.AUTH_FAILED
        return paramiko.InteractiveQuery("", "", ("Password: ", False))

    def check_auth_interactive_response(self, responses):
        return paramiko.AUTH_SUCCESSFUL if responses == [self.server.password] else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        self.server.stall_at("channel")
        if self._channels == self.server.quirks.channels:
            if self.server.quirks.hangs_up_on_extra_channel:
                self.hang_up()
            return paramiko.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
        self._channels += 1
        self.server.channels += 1
        return paramiko.OPEN_SUCCEEDED

    def check_channel_subsystem_request(self, channel, name):
        self.server.stall_at("subsystem")
        threading.Thread(target=Subsystem(self, channel).serve, daemon=True).start()
        return True
