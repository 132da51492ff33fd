import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer


@dataclass
class Server:
    address: str
    folder: Path

    def url(self, login="mef:s3cret"):
        return f"ftp://{login}@{self.address}/incoming"


@pytest.fixture
def server(tmp_path):
    """An FTP server on loopback with an empty /incoming."""
    folder = tmp_path / "ftp" / "incoming"
    folder.mkdir(parents=True)

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0
        # Without MLSD and MLST, as many servers are: only LIST is left, whose times have no seconds.
        proto_cmds = {name: c for name, c in FTPHandler.proto_cmds.items() if not name.startswith("MLS")}  # noqa: RUF012

    Handler.authorizer.add_user("mef", "s3cret", str(folder.parent), perm="elradfmw")
    Handler.authorizer.add_user("reader", "s3cret", str(folder.parent), perm="elr")
    ftp = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop())
    stop = threading.Event()

    def serve():
        while not stop.is_set():
            ftp.ioloop.loop(timeout=0.02, blocking=False)
        ftp.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    yield Server(f"127.0.0.1:{ftp.address[1]}", folder)
    stop.set()
    thread.join()
