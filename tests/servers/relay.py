"""A loopback TCP relay that adds a round-trip delay and does not limit bandwidth.

    python tests/servers/relay.py PORT MILLISECONDS

prints the port on which it listens, and runs until its standard input closes.
"""

import queue
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

PIECE = 1 << 20
# Pieces on their way in one direction. Far more than any window, but a dead reader cannot fill the memory.
MOST_PIECES = 4096


class Relay:
    """`with Relay(port, seconds) as relay`, in this process. `relay.port` is where it listens."""

    def __init__(self, port, round_trip):
        self.round_trips = 0
        """The longest chain so far of a request, its reply, a request sent after that reply, and so on."""
        self.frozen = False
        """While true, nothing gets through, and nobody is told."""
        self.round_trip = round_trip
        self._upstream = port
        self._asked = 0
        self._sockets = set()
        self._closed = False
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        _spawn(self._accept)
        return self

    def __exit__(self, *exception):
        self._closed = True
        for stream in [self._listener, *self._sockets]:
            with suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _spawn(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._upstream)) as server:
            self._sockets |= {client, server}
            threads = []
            for source, sink in ((client, server), (server, client)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line = queue.Queue(MOST_PIECES)
                threads.append(_spawn(self._take, source, line, source is client))
                threads.append(_spawn(self._give, line, sink, source is client))
            for thread in threads:
                thread.join()
            self._sockets -= {client, server}

    def _take(self, source, line, is_request):
        data = True
        while data:
            try:
                # A delayed acknowledgement from the relay would add 40 ms that the link does not have.
                if hasattr(socket, "TCP_QUICKACK"):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                data = source.recv(PIECE)
            except OSError:
                data = b""
            depth = self.round_trips + 1 if is_request else self._asked
            line.put((time.monotonic() + self.round_trip / 2, depth, data))
            while self.frozen and not self._closed:
                time.sleep(0.02)

    def _give(self, line, sink, is_request):
        data = True
        while data:
            due, depth, data = line.get()
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            while self.frozen and not self._closed:
                time.sleep(0.02)
            if is_request:
                self._asked = max(self._asked, depth)
            else:
                self.round_trips = max(self.round_trips, depth)
            try:
                sink.sendall(data) if data else sink.shutdown(socket.SHUT_WR)
            except OSError:
                with suppress(OSError):
                    sink.shutdown(socket.SHUT_RDWR)


def _spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


@contextmanager
def relay_process(port, round_trip):
    """A relay in a process of its own, so that it shares no interpreter lock. Gives its port."""
    command = [sys.executable, "-I", __file__, str(port), str(round_trip * 1000)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.terminate()


if __name__ == "__main__":
    with Relay(int(sys.argv[1]), float(sys.argv[2]) / 1000) as relay:
        print(relay.port, flush=True)
        sys.stdin.read()
