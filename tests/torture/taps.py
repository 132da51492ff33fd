"""Three ways to see the moment when a file shows, before the publisher can act on it."""

import ctypes
import fcntl
import os
import re
import select
import signal
import socket
import struct
import threading
from contextlib import suppress

from servers.relay import Relay

_IN_MOVED_TO, _IN_CREATE = 0x80, 0x100
_EVENT = struct.Struct("iIII")
# A completed upload or list of blocks, or a plain PUT or copy. A part's query also has a partNumber.
_OBJECT_WRITE = re.compile(
    rb"(?:POST \S*/([\w.]+)\?uploadId=\S*|PUT \S*/([\w.]+)(?:\?x-id=(?:Put|Copy)Object|\?comp=blocklist)?)"
    rb" HTTP/1\.1\r\n"
)


class FolderEvents:
    """The names that appear in a folder, by inotify."""

    def __init__(self, folder):
        libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _IN_MOVED_TO | _IN_CREATE) < 0:
            raise OSError(ctypes.get_errno(), "cannot watch", str(folder))

    def fileno(self):
        return self._descriptor

    def close(self):
        os.close(self._descriptor)

    def read(self):
        names, data, at = [], b"", 0
        with suppress(BlockingIOError):
            data = os.read(self._descriptor, 1 << 20)
        while at < len(data):
            start = at + _EVENT.size
            at = start + _EVENT.unpack_from(data, at)[3]
            names.append(data[start:at].rstrip(b"\0").decode())
        return names


class DiskTap:
    """The kernel stops the publisher at each new name in the folder, and it goes on once that is noted.

    A window of renames takes a millisecond, so a signal that the test sent would come after all of them.
    """

    def __init__(self, folder, trigger, publisher):
        self._events, self._trigger, self._publisher = FolderEvents(folder), trigger, publisher
        self._ended = False
        self._thread = threading.Thread(target=self._watch, daemon=True)
        fcntl.fcntl(self._events, fcntl.F_SETSIG, signal.SIGSTOP)
        fcntl.fcntl(self._events, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
        publisher.on_start = lambda pid: fcntl.fcntl(self._events, fcntl.F_SETOWN, pid)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._ended = True
        self._thread.join()
        self._events.close()

    def _watch(self):
        while not self._ended:
            # The signal follows its event, so it can also come after the SIGCONT that was meant for it.
            select.select([self._events], [], [], 0.05)
            with self._trigger.lock:
                for name in self._events.read():
                    self._trigger.note(name)
                    self._trigger.step(self._publisher)
                if not self._publisher.is_paused:
                    self._publisher.signal(signal.SIGCONT)


class Tap(Relay):
    """A relay that asks the trigger before it passes anything on.

    It reads an object store's requests. For a file server it looks at the `events` of the folder instead.
    """

    def __init__(self, port, trigger, publisher=None, events=None):
        super().__init__(port, 0)
        self._trigger, self._publisher, self._events = trigger, publisher, events

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._upstream)) as server:
            self._sockets |= {client, server}
            try:
                self._relay(client, server)
            finally:
                self._sockets -= {client, server}

    def _relay(self, client, server):
        """One thread serves both ways, which is safe while what is in flight fits the kernel's buffers."""
        ready, written = select.poll(), None
        for stream in (client, server):
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            ready.register(stream, select.POLLIN)
        while True:
            is_reply = ready.poll()[0][0] == server.fileno()
            source, sink = (server, client) if is_reply else (client, server)
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            if not (data := source.recv(1 << 16)):
                return
            with self._trigger.lock:
                if not is_reply:
                    if request := _OBJECT_WRITE.match(data):
                        written = (request[1] or request[2]).decode()
                        self._trigger.note(written, self._publisher, requested=True)
                        self._trigger.step(self._publisher)
                elif not data.startswith(b"HTTP/1.1 100 "):
                    if written:
                        self._trigger.note(written, self._publisher)
                        written = None
                    for name in self._events.read() if self._events else ():
                        self._trigger.note(name)
                    if self._trigger.step(self._publisher, is_reply=True) == "drop":
                        return
            sink.sendall(data)
