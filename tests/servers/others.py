"""Fixtures for the further servers. `store.server.restart()` keeps the port."""

import pytest


@pytest.fixture(scope="session")
def proftpd_server(tmp_path_factory):
    from servers.proftpd import ProFtpd

    with ProFtpd(tmp_path_factory.mktemp("proftpd")) as server:
        yield server


@pytest.fixture
def proftpd_store(proftpd_server, tmp_path):
    return proftpd_server.folder_store(tmp_path / "proftpd-target")


@pytest.fixture(scope="session")
def dropbear_server(tmp_path_factory):
    from servers.sftp_dropbear import Dropbear

    with Dropbear(tmp_path_factory.mktemp("dropbear")) as server:
        yield server


@pytest.fixture
def dropbear_store(dropbear_server, tmp_path):
    return dropbear_server.folder_store(tmp_path / "dropbear-target")


@pytest.fixture(scope="session")
def asyncssh_server(tmp_path_factory):
    from servers.sftp_asyncssh import AsyncSsh

    with AsyncSsh(tmp_path_factory.mktemp("asyncssh")) as server:
        yield server


@pytest.fixture
def asyncssh_store(asyncssh_server, tmp_path):
    return asyncssh_server.folder_store(tmp_path / "asyncssh-target")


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
