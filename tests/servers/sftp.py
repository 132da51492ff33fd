"""Fixtures for the SFTP stores. Each store has its server as `store.server`."""

import pytest


@pytest.fixture
def sftp_server(tmp_path_factory):
    """A server in this process. Its `quirks` make it misbehave, and `requests` counts what it was asked."""
    from servers.sftp_server import SftpServer

    with SftpServer(tmp_path_factory.mktemp("sftp")) as server:
        yield server


@pytest.fixture
def sftp_store(sftp_server, tmp_path):
    return sftp_server.folder_store(tmp_path / "sftp-target")


@pytest.fixture(scope="session")
def openssh_server(tmp_path_factory):
    from servers.openssh import OpenSsh

    with OpenSsh(tmp_path_factory.mktemp("openssh")) as server:
        yield server


@pytest.fixture
def openssh_store(openssh_server, tmp_path):
    return openssh_server.folder_store(tmp_path / "openssh-target")
