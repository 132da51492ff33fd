"""rclone's WebDAV server over a folder, on a loopback port."""

import os

from servers import free_port, require_program
from servers.daemon import Daemon


class RcloneWebDav(Daemon):
    def __init__(self, home, folder):
        self.home, self.folder = home, folder
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def command(self):
        program = require_program("rclone", "rclone from conda-forge")
        address = ("--addr", f"127.0.0.1:{self.port}")
        return [
            program,
            "serve",
            "webdav",
            "--config",
            os.devnull,
            *address,
            "--dir-cache-time=0s",
            self.folder,
        ]
