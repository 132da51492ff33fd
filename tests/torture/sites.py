"""Each server, with a new target on it and the way by which each publisher reaches that."""

from contextlib import ExitStack, closing, contextmanager

from servers import require_program
from servers.azurite import Azurite, connection_string
from servers.daemon import kill_tree
from servers.ftp_daemons import ProFtpdFtp, Pyftpdlib, Vsftpd
from servers.minio import MinioServer
from servers.openssh import OpenSsh
from servers.proftpd import ProFtpd
from servers.rclone import RcloneS3, RcloneSftp
from servers.seaweedfs import SeaweedFs
from servers.sftp_asyncssh import AsyncSsh
from servers.sftp_dropbear import Dropbear
from servers.store import FolderStore
from torture.partner import inbox_of
from torture.taps import DiskTap, FolderEvents, Tap

SERVERS = ("local", "openssh", "proftpd", "minio", "seaweedfs", "rclone-s3", "rclone-sftp")
SERVERS += ("dropbear", "asyncssh", "vsftpd", "azurite", "proftpd-ftp", "pyftpdlib")
# Here a commit is one step and a staged copy is never forgotten, so a kill or a pause leaves no doubt.
EXACT = ("local", "openssh", "minio")


class Site:
    """`open` sets `store`, which the consumer uses, and gives each publisher's table for the target."""

    kinds = ("kill", "pause", "drop", "restart")
    writes_in_place = has_modes = False

    def __init__(self, name, server=None):
        self.name, self.server = name, server

    def stop(self):
        self.server.stop()

    def start(self):
        self.server.start()


class Disk(Site):
    kinds = ("kill", "pause")
    has_modes = True

    def open(self, stack, folder, trigger, publishers, partner):
        self.store = FolderStore(folder / "target")
        for publisher in publishers:
            stack.enter_context(DiskTap(inbox_of(self.store, partner).folder, trigger, publisher))
        return [self.store.settings() for _ in publishers]


class FileServer(Site):
    """Of FTP, the tap sees only the control connection."""

    def open(self, stack, folder, trigger, publishers, partner):
        self.store = FolderStore(folder / "target")
        events = stack.enter_context(closing(FolderEvents(inbox_of(self.store, partner).folder)))
        taps = [stack.enter_context(Tap(self.server.port, trigger, each, events)) for each in publishers]
        options = self.server.options
        return [{"url": self.server.url(self.store.folder, tap.port), "options": options} for tap in taps]


class Sftp(FileServer):
    has_modes = True


class Sshd(Sftp):
    def stop(self):
        kill_tree(self.server.process)

    def start(self):
        # Its own `start` would choose another port.
        assert self.server._launch(), self.server.log.read_text()


class S3(Site):
    def open(self, stack, folder, trigger, publishers, partner):
        self.store = self.server.store()
        # rclone fails to list the uploads of a bucket that has had none. Each restart brings that state back.
        client, place = self.store.client, {"Bucket": self.store.bucket, "Key": "first"}
        client.abort_multipart_upload(**place, UploadId=client.create_multipart_upload(**place)["UploadId"])
        taps = [stack.enter_context(Tap(self.server.port, trigger, each)) for each in publishers]
        return [self.store.settings(options={**self.store.options, **_endpoint(tap)}) for tap in taps]


class S3Gateway(S3):
    """rclone writes an object under its own name, so a reader or a crash can meet a part of it.

    No publisher can prevent that. Such MEFs are counted, and each must still arrive whole and once.
    """

    writes_in_place = True

    def mefs_on_disk(self):
        return list((self.server.home / "data" / self.store.bucket / self.store.prefix).glob("mef_*"))


class Azure(Site):
    # A killed Azurite loses writes that it has answered, which Azure does not.
    kinds = ("kill", "pause", "drop")

    def open(self, stack, folder, trigger, publishers, partner):
        self.store = self.server.store(self.server.endpoint)
        taps = [stack.enter_context(Tap(self.server.port, trigger, each)) for each in publishers]
        logins = (connection_string(_endpoint(tap)["endpoint_url"]) for tap in taps)
        return [self.store.settings(options={"connection_string": login}) for login in logins]


class SftpGateway(Site):
    """The tap before the bucket sees the moment between a rename's copy and its delete."""

    def __init__(self, name, minio):
        super().__init__(name)
        self._minio = minio

    def open(self, stack, folder, trigger, publishers, partner):
        self.store = self._minio.store()
        self.store.options |= _endpoint(stack.enter_context(Tap(self._minio.port, trigger)))
        # With no cache at all, the gateway lists the whole bucket several times for each request.
        self.server = stack.enter_context(RcloneSftp(folder / "gateway", self.store, cache_time="2s"))
        taps = [stack.enter_context(Tap(self.server.port, trigger, each)) for each in publishers]
        return [{"url": self.server.url("/", tap.port), "options": self.server.options} for tap in taps]


def _endpoint(tap):
    return {"endpoint_url": f"http://127.0.0.1:{tap.port}"}


def _minio(home):
    return MinioServer(home, require_program("minio", "minio-server from conda-forge"))


@contextmanager
def running(name, home):
    """A server of its own, since it is going to be restarted."""
    kind, server = {
        "local": (Disk, None),
        "openssh": (Sshd, OpenSsh),
        "proftpd": (Sftp, ProFtpd),
        "minio": (S3, _minio),
        "seaweedfs": (S3, SeaweedFs),
        "rclone-s3": (S3Gateway, RcloneS3),
        "rclone-sftp": (SftpGateway, _minio),
        "dropbear": (Sftp, Dropbear),
        "asyncssh": (Sftp, AsyncSsh),
        "vsftpd": (FileServer, Vsftpd),
        "proftpd-ftp": (FileServer, ProFtpdFtp),
        "pyftpdlib": (FileServer, Pyftpdlib),
        "azurite": (Azure, Azurite),
    }[name]
    with ExitStack() as stack:
        yield kind(name, server and stack.enter_context(server(home)))
