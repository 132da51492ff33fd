"""A real SeaweedFS on loopback ports: master, volume server, filer and S3 in one process."""

import functools
import http.client
import json
import socket
from contextlib import ExitStack, closing
from pathlib import Path

from servers import require_program
from servers.daemon import Daemon
from servers.s3 import S3Store, s3_client

_PARTS = ("master", "volume", "filer", "s3")
_PORTS = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]


class SeaweedFs(Daemon):
    def __init__(self, home):
        self.program = require_program("weed", "seaweedfs from conda-forge")
        self.home = home
        # All are held open together, so that no two are the same.
        with ExitStack() as held:
            self._ports = {
                name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for name in _PORTS
            }
        self.port = self._ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"

    @functools.cached_property
    def client(self):
        return s3_client(self.endpoint)

    def store(self, prefix="mef/"):
        """An empty target in a new bucket."""
        store = S3Store(self.client, prefix)
        store.server = self
        return store

    def command(self):
        keys = [{"accessKey": "testing", "secretKey": "testing-secret"}]
        identity = {"name": "testing", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self.home / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (self.home / "data").mkdir(exist_ok=True)
        return [
            *(self.program, "-logtostderr", "server", "-dir=data", "-s3", "-s3.config=s3.json"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"-{name}={port}" for name, port in self._ports.items()),
            *("-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            # Alone, the master need not wait for an election. Each bucket takes volumes of its own.
            *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=2000"),
            "-volume.minFreeSpace=0",
        ]

    def environment(self):
        # Before it adds a second volume, a master that has just started waits 15 seconds.
        return {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}

    def stop(self):
        super().stop()
        # No option moves these out of /tmp.
        for part in _PARTS:
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(
                missing_ok=True
            )

    def is_ready(self):
        """S3 answers before the volume server has joined, and then fails each write."""
        if not super().is_ready():
            return False
        with closing(
            http.client.HTTPConnection("127.0.0.1", self._ports["master.port"], timeout=10)
        ) as master:
            try:
                master.request("GET", "/dir/status")
                return f"127.0.0.1:{self._ports['volume.port']}".encode() in master.getresponse().read()
            except OSError:
                return False
