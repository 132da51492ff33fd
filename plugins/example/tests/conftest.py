import os
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

# Without its cache, rclone lists the whole folder for every request.
CACHE_SECONDS = 1


@dataclass
class Server:
    port: int
    folder: Path

    def url(self, login="mef:s3cret"):
        return f"dav://{login}@127.0.0.1:{self.port}/incoming"

    def set_mtime(self, name, seconds):
        os.utime(self.folder / name, (seconds, seconds))
        time.sleep(CACHE_SECONDS)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def server(tmp_path):
    """`rclone serve webdav` on loopback, with an empty /incoming."""
    folder = tmp_path / "dav" / "incoming"
    folder.mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["rclone", "serve", "webdav", folder.parent, "--addr", f"127.0.0.1:{port}"]
    command += ["--user", "mef", "--pass", "s3cret", "--config", os.devnull]
    command += ["--dir-cache-time", f"{CACHE_SECONDS}s"]
    with subprocess.Popen(command) as rclone:
        try:
            while not is_listening(port):
                assert rclone.poll() is None, "rclone did not start"
                time.sleep(0.02)
            yield Server(port, folder)
        finally:
            rclone.kill()
