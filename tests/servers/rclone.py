"""rclone's gateways on loopback ports: S3 over a folder, and SFTP over a bucket or a folder."""

import functools
import os

from servers import free_port, require_program
from servers.daemon import Daemon
from servers.s3 import S3Store, s3_client
from servers.sftp_keys import Account
from servers.store import Store


def _serve(protocol, port):
    program = require_program("rclone", "rclone from conda-forge")
    return [program, "serve", protocol, "--config", os.devnull, "--addr", f"127.0.0.1:{port}"]


class RcloneS3(Daemon):
    """It keeps unfinished uploads in memory, so a restart forgets them. It ignores conditions on writes."""

    def __init__(self, home):
        self.home = home
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"

    @functools.cached_property
    def client(self):
        return s3_client(self.endpoint)

    def store(self, prefix="mef/"):
        """An empty target in a new bucket."""
        store = S3Store(self.client, prefix)
        store.options["conditional_writes"] = False
        store.server = self
        return store

    def command(self):
        (self.home / "data").mkdir(exist_ok=True)
        return [*_serve("s3", self.port), "--auth-key", "testing,testing-secret", "data"]


class RcloneSftp(Daemon, Account):
    """Its rename is a copy and then a delete. It reaches `bucket`, an S3Store, through any front of that."""

    user = "mef"

    def __init__(self, home, bucket, cache_time="0s"):
        super().__init__(home)
        self.bucket, self._cache_time = bucket, cache_time
        self.port = free_port()

    def store(self):
        return GatewayStore(self)

    def environment(self):
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "RCLONE_S3_PROVIDER": "Minio",
            "RCLONE_S3_ENDPOINT": self.bucket.options["endpoint_url"],
            "RCLONE_S3_ACCESS_KEY_ID": "testing",
            "RCLONE_S3_SECRET_ACCESS_KEY": "testing-secret",
            "RCLONE_S3_NO_CHECK_BUCKET": "true",
        }

    def command(self):
        return [
            *_serve("sftp", self.port),
            *("--key", self.home / "host_key", "--authorized-keys", self.authorized_keys),
            # Others change the bucket, so a listing is soon old. A file's time comes with the listing.
            *("--dir-cache-time", self._cache_time, "--poll-interval", "0", "--use-server-modtime"),
            f":s3:{self.bucket.bucket}/{self.bucket.prefix}",
        ]


class GatewayStore(Store):
    """mefpub goes through the SFTP gateway, and the test straight to the bucket behind it."""

    def __init__(self, server):
        self.server = server
        self.bucket = server.bucket
        self.url = server.url("/")
        self.options = dict(server.options)

    def all_names(self):
        return self.bucket.all_names()

    def get(self, name):
        return self.bucket.get(name)

    def put(self, name, data, mtime=None):
        self.bucket.put(name, data, mtime)

    def remove(self, name):
        self.bucket.remove(name)

    def mtime(self, name):
        return self.bucket.mtime(name)


class RcloneSftpFolder(Daemon, Account):
    """SFTP over the folder `home / "data"`. `login` is rclone's own flags for it."""

    user = "mef"

    def __init__(self, home, *login):
        super().__init__(home)
        self.port = free_port()
        self._login = login or ("--authorized-keys", self.authorized_keys)

    def command(self):
        (self.home / "data").mkdir(exist_ok=True)
        return [*_serve("sftp", self.port), "--key", self.home / "host_key", *self._login, "data"]
