"""A bucket as a folder, through FUSE. Its rename is a copy and then a delete."""

import os
import subprocess

from servers import require_program
from servers.daemon import Daemon
from servers.rclone import RcloneSftp


class RcloneMount(Daemon):
    environment = RcloneSftp.environment

    def __init__(self, home, bucket):
        self.home = home
        self.bucket = bucket
        self.folder = home / "mount"
        self.options = {}

    def url(self, path):
        return str(self.folder)

    def command(self):
        self.folder.mkdir(exist_ok=True)
        return [
            *(require_program("rclone", "rclone from conda-forge"), "mount", "--config", os.devnull),
            *(
                "--dir-cache-time",
                "0s",
                "--attr-timeout",
                "0s",
                "--poll-interval",
                "0",
                "--use-server-modtime",
            ),
            *(f":s3:{self.bucket.bucket}/{self.bucket.prefix}", self.folder),
        ]

    def is_ready(self):
        return os.path.ismount(self.folder)

    def stop(self):
        subprocess.run(["fusermount3", "-uz", self.folder], check=False)
        super().stop()
