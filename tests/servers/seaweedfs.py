"""A real SeaweedFS on loopback ports."""

import functools
import json
from contextlib import ExitStack
from pathlib import Path

from servers import free_port, require_program
from servers.daemon import Daemon
from servers.s3 import S3Store, s3_client


class _Weed(Daemon):
    def __init__(self, home, *parts):
        self.program = require_program("weed", "seaweedfs from conda-forge")
        self.home = home
        self.ports = {name: free_port() for part in parts for name in (f"{part}.port", f"{part}.port.grpc")}
        self.port = self.ports[f"{parts[-1]}.port"]

    def weed(self):
        (self.home / "data").mkdir(exist_ok=True)
        ports = [f"-{name}={port}" for name, port in self.ports.items()]
        private = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        return [self.program, "-logtostderr", "server", "-dir=data", *private, *ports]

    def stop(self):
        super().stop()
        # No option moves these out of /tmp.
        for name, port in self.ports.items():
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


class _Volumes(_Weed):
    def __init__(self, home):
        super().__init__(home, "master", "volume")

    def command(self):
        return [
            *self.weed(),
            "-master.peers=none",
            # Each bucket takes a volume of its own.
            *("-master.volumeSizeLimitMB=256", "-volume.max=2000", "-volume.minFreeSpace=0"),
        ]

    def environment(self):
        return {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}


class SeaweedFs(_Weed):
    """A restart is that of S3 and the filer, which keep the names and the unfinished uploads.

    The master and the volume server stay up, since a master takes no writes in its first 15 seconds.
    """

    def __init__(self, home):
        super().__init__(home, "filer", "s3")
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        with ExitStack() as started:
            self.volumes = started.enter_context(_Volumes(self.home / "volumes"))
            self.start()
            started.callback(self.stop)
            # The first write makes a volume, and the second waits until the master is ready.
            warm_up = self.store()
            for name in ("first", "second"):
                warm_up.put(name, b"content")
            self._started = started.pop_all()
        return self

    def __exit__(self, *exception):
        self._started.close()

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
        master = self.volumes.ports
        return [
            *self.weed(),
            f"-master.peers=127.0.0.1:{master['master.port']}.{master['master.port.grpc']}",
            *("-master=false", "-volume=false", "-filer", "-filer.localSocket=filer.sock"),
            *("-s3", "-s3.config=s3.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
            "-s3.localSocket=s3.sock",
        ]
