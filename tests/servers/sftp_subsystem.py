"""The SFTP side of the test server. It shares no code with the backend."""

import errno
import os
import struct
from contextlib import suppress
from dataclasses import dataclass

from paramiko import Message, SSHException

REQUESTS = {
    3: "open",
    4: "close",
    5: "read",
    6: "write",
    7: "lstat",
    8: "fstat",
    9: "setstat",
    10: "fsetstat",
    11: "opendir",
    12: "readdir",
    13: "remove",
    14: "mkdir",
    15: "rmdir",
    17: "stat",
    18: "rename",
}
ON_HANDLES = {"close", "read", "write", "fstat", "fsetstat", "readdir", "fsync"}
CODES = {errno.ENOENT: 2, errno.ENOTDIR: 2, errno.EACCES: 3, errno.EPERM: 3, errno.ENOSYS: 8}


@dataclass
class OpenFile:
    path: str
    descriptor: int | None = None
    names: list | None = None
    hidden_path: str | None = None
    written: int | None = None
    voided: bool = False


def string(data):
    return struct.pack(">I", len(data)) + data


def status(code, text=""):
    return 101, struct.pack(">I", code) + string(text.encode()) + string(b"")


def wished_mode(message, default=None):
    return message.get_int() if message.get_int() == 0x04 else default


def refuse(code=errno.EIO):
    raise OSError(code, os.strerror(code))


class Subsystem:
    def __init__(self, connection, channel):
        self.connection = connection
        self.server = connection.server
        self.quirks = connection.server.quirks
        self.channel = channel
        self.files = {}
        self.serial = 0
        self.closed = []
        self.inbox = bytearray()

    def serve(self):
        with suppress(EOFError, OSError, SSHException):
            self.receive()
            self.server.stall_at("version")
            offered = [*self.quirks.extensions, *(["limits@openssh.com"] if self.quirks.limits else [])]
            pairs = b"".join(string(name.encode()) + string(b"1") for name in offered)
            self.channel.sendall(self.quirks.greeting + string(b"\x02\0\0\0\x03" + pairs))
            while True:
                packet = self.receive()
                kind, body = self.answer(packet[0], Message(packet[5:]))
                self.channel.sendall(string(bytes([kind]) + packet[1:5] + body))
        for file in self.files.values():
            if file.descriptor is not None:
                os.close(file.descriptor)

    def receive(self):
        while len(self.inbox) < 4 or len(self.inbox) < 4 + int.from_bytes(self.inbox[:4]):
            if not (data := self.channel.recv(1 << 16)):
                raise EOFError
            self.inbox += data
        end = 4 + int.from_bytes(self.inbox[:4])
        packet = bytes(self.inbox[4:end])
        del self.inbox[:end]
        return packet

    def answer(self, kind, message):
        name = message.get_text().partition("@")[0] if kind == 200 else REQUESTS.get(kind, "unknown")
        if name in ON_HANDLES:
            self.handle = message.get_binary()
            if self.handle not in self.files:
                self.server.stray_requests += 1
                return status(4, "No such handle")
            subjects = [self.files[self.handle]]
            path = subjects[0].path
        else:
            count = 2 if name.endswith("rename") else 0 if name == "limits" else 1
            subjects = [
                os.path.join(self.server.home, os.fsdecode(message.get_binary())) for _ in range(count)
            ]
            path = subjects[-1] if subjects else ""
        effect = self.server.effect_on(name, path)
        if effect in ("failure", "denied"):
            return status(4, "Failure") if effect == "failure" else status(3, "Permission denied")
        if effect == "garbage":
            return 105, b"\0\0\0\x0f\x01"
        if effect == "stall":
            self.server.stopped.wait()
        if effect == "late":
            self.server.stopped.wait(0.2)
            effect = None
        if effect == "link only":
            os.link(*subjects)
        if effect in (None, "lose reply", "failure after acting"):
            reply = self.act(name, kind == 200, subjects, message)
            if effect != "lose reply":
                return status(4, "Failure") if effect else reply
        self.connection.hang_up()
        raise EOFError

    def act(self, name, extended, subjects, message):
        action = getattr(self, f"do_{name.replace('-', '_')}", None)
        offered = not extended or name == "limits" or f"{name}@openssh.com" in self.quirks.extensions
        try:
            if action is None or not offered or name in self.quirks.unsupported:
                if name in ON_HANDLES and self.quirks.unknown_request_voids_upload:
                    subjects[0].voided = True
                refuse(errno.ENOSYS)
            paths = [subject for subject in subjects if isinstance(subject, str)]
            if self.quirks.dot_files == "forbidden" and any(os.path.basename(p)[:1] == "." for p in paths):
                refuse(errno.EACCES)
            return action(*subjects, message) or status(0)
        except OSError as error:
            code = CODES.get(error.errno, 4)
            return status(code, "Failure" if code == 4 else error.strerror)

    def attributes(self, found):
        mtime = int(found.st_mtime) + self.quirks.mtime_offset
        return struct.pack(">IQIII", 0x0D, found.st_size, found.st_mode, mtime, mtime)

    def admit(self, make):
        with self.server.lock:
            if self.connection.open_files == self.quirks.open_files:
                refuse(errno.EMFILE)
            file = make()
            self.connection.open_files += 1
        handle = self.next_handle()
        self.files[handle] = file
        return 102, string(handle)

    def next_handle(self):
        if self.closed and self.quirks.handles != "fresh":
            return self.closed.pop(-1 if self.quirks.handles == "newest" else 0)
        self.serial += 1
        return b"%d" % self.serial if self.quirks.handles == "fresh" else struct.pack(">I", self.serial - 1)

    def do_limits(self, message):
        return 201, struct.pack(">4Q", *self.quirks.limits)

    def do_statvfs(self, path, message):
        os.stat(path)
        return 201, struct.pack(">11Q", 4096, 4096, *[1000] * 6, self.quirks.file_system_id, 0, 255)

    def do_open(self, path, message):
        wishes = message.get_int()
        if not wishes & 0x02:
            return self.admit(lambda: OpenFile(path, os.open(path, os.O_RDONLY)))
        flags = os.O_WRONLY
        for wish, flag in ((0x08, os.O_CREAT), (0x10, os.O_TRUNC), (0x20, os.O_EXCL)):
            flags |= flag if wishes & wish else 0
        hidden = str(self.server.home / os.urandom(8).hex()) if self.quirks.visible_at_close else None
        mode = wished_mode(message, 0o666)
        return self.admit(lambda: OpenFile(path, os.open(hidden or path, flags, mode), None, hidden, 0))

    def do_opendir(self, path, message):
        hidden = self.quirks.dot_files != "shown"
        names = [name for name in [".", "..", *os.listdir(path)] if not (hidden and name.startswith("."))]
        return self.admit(lambda: OpenFile(path, names=names))

    def do_close(self, file, message):
        del self.files[self.handle]
        self.closed.append(self.handle)
        with self.server.lock:
            self.connection.open_files -= 1
        if file.descriptor is None:
            return
        full = self.quirks.full_at_close and file.written
        if full:
            os.ftruncate(file.descriptor, file.written // 2)
        os.close(file.descriptor)
        if file.hidden_path:
            os.rename(file.hidden_path, file.path)
        if file.voided and file.written is not None:
            os.unlink(file.path)
        if self.quirks.collects_into and file.written is not None and os.path.exists(file.path):
            name = f"{len(os.listdir(self.quirks.collects_into)):04} {os.path.basename(file.path)}"
            os.rename(file.path, self.quirks.collects_into / name)
        if full:
            refuse(errno.ENOSPC)

    def do_read(self, file, message):
        offset, size = message.get_int64(), message.get_int()
        data = os.pread(file.descriptor, min(size, self.quirks.largest_read or size), offset)
        return (103, string(data)) if data else status(1)

    def do_write(self, file, message):
        offset, data = message.get_int64(), message.get_binary()
        self.server.largest_write = max(self.server.largest_write, len(data))
        overlaps = self.inbox[4:5] == b"\x06" and self.inbox[9:].startswith(string(self.handle))
        if offset != file.written or (self.quirks.one_write_at_a_time and overlaps):
            refuse()
        file.written += os.pwrite(file.descriptor, data[: self.quirks.largest_write], offset)

    def do_fsync(self, file, message):
        """Counted, and left to the operating system: no test pulls the plug."""

    def do_readdir(self, file, message):
        entries = []
        while file.names and len(entries) < 100:
            name = file.names.pop()
            with suppress(FileNotFoundError):
                found = os.lstat(os.path.join(file.path, name))
                attributes = bytes(4) if self.quirks.bare_listing else self.attributes(found)
                entries.append(string(os.fsencode(name)) + string(b"") + attributes)
        return (104, struct.pack(">I", len(entries)) + b"".join(entries)) if entries else status(1)

    def do_stat(self, path, message):
        return 105, self.attributes(os.stat(path))

    def do_lstat(self, path, message):
        return 105, self.attributes(os.lstat(path))

    def do_fstat(self, file, message):
        return 105, self.attributes(os.fstat(file.descriptor))

    def do_setstat(self, path, message):
        os.chmod(path, wished_mode(message))

    def do_fsetstat(self, file, message):
        os.chmod(file.descriptor, wished_mode(message))

    def do_remove(self, path, message):
        os.unlink(path)

    def do_mkdir(self, path, message):
        os.mkdir(path, wished_mode(message, 0o777))

    def do_rmdir(self, path, message):
        os.rmdir(path)

    def do_rename(self, old, new, message):
        with self.server.lock:
            os.lstat(old)
            if self.quirks.rename == "refuses" and os.path.lexists(new):
                refuse(errno.EEXIST)
            os.rename(old, new)

    def do_posix_rename(self, old, new, message):
        os.rename(old, new)
