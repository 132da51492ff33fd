"""Fixtures for ProFTPD, SeaweedFS and rclone's gateways. `store.server.restart()` keeps the port."""

import pytest

from servers.store import FolderStore


@pytest.fixture(scope="session")
def proftpd_server(tmp_path_factory):
    from servers.proftpd import ProFtpd

    with ProFtpd(tmp_path_factory.mktemp("proftpd")) as server:
        yield server


@pytest.fixture
def proftpd_store(proftpd_server, tmp_path):
    folder = tmp_path / "proftpd-target"
    store = FolderStore(folder, proftpd_server.url(folder), dict(proftpd_server.options))
    store.server = proftpd_server
    return store


@pytest.fixture(scope="session")
def seaweedfs_server(tmp_path_factory):
    from servers.seaweedfs import SeaweedFs

    with SeaweedFs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def seaweedfs_store(seaweedfs_server):
    return seaweedfs_server.store()


@pytest.fixture
def rclone_s3_store(tmp_path_factory):
    from servers.rclone import RcloneS3

    with RcloneS3(tmp_path_factory.mktemp("rclone-s3")) as server:
        yield server.store()


@pytest.fixture
def rclone_sftp_store(minio_front, tmp_path_factory):
    """Over a bucket of MinIO. `minio_front` stands between the gateway and the bucket."""
    from servers.rclone import RcloneSftp

    with RcloneSftp(tmp_path_factory.mktemp("rclone-sftp"), minio_front.store) as server:
        yield server.store()
