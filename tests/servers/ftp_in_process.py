"""pyftpdlib in a thread of this process, for the habits of servers that cannot be had."""

import threading
from contextlib import contextmanager

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from servers.ftp_daemons import PASSWORD
from servers.store import FolderStore


@contextmanager
def serving(folder, habits=object, without=()):
    """An empty target. `habits` is a class whose methods go before the handler's.

    The server does not know the commands in `without`. `store.commands` has every line that it received.
    """
    commands = []

    class Base(FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0

        def pre_process_command(self, line, cmd, arg):
            commands.append(line)
            super().pre_process_command(line, cmd, arg)

    Base.proto_cmds = {name: each for name, each in FTPHandler.proto_cmds.items() if name not in without}
    Base.authorizer.add_user("mef", PASSWORD, str(folder.parent), perm="elradfmw")
    handler = Base if habits is object else type("Handler", (habits, Base), {})
    server, stop = FTPServer(("127.0.0.1", 0), handler, ioloop=IOLoop()), threading.Event()

    def serve():
        while not stop.is_set():
            server.ioloop.loop(timeout=0.02, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    url = f"ftp://mef@127.0.0.1:{server.address[1]}/{folder.name}"
    store = FolderStore(folder, url, {"password": PASSWORD})
    store.commands = commands
    try:
        yield store
    finally:
        stop.set()
        thread.join()
